"""The index command."""

import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from vreid_infer.bulk import index_parquet, open_parquet
from vreid_infer.cli.common import (
    MANIFEST_SUFFIXES,
    AddCommand,
    command,
    image_files,
    moment,
    open_embedder,
    printable,
    progress_bar,
    with_model,
)
from vreid_infer.datasets.layouts import read_listed
from vreid_infer.embedder import Embedder
from vreid_infer.ingest.indexing import Outcome, index_files, prune
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.support.errors import InputError


def add_commands(add: AddCommand) -> None:
    parser = with_model(command(add, "index", index))
    parser.add_argument("source", type=Path, help="a folder of crops, a manifest, a video or Parquet")
    parser.add_argument("--tracks", type=Path, metavar="FILE", help="a video's tracks, as MOTChallenge text")
    parser.add_argument(
        "--start", type=moment, metavar="TIME", help="of a video (default: from the file's date)"
    )
    parser.add_argument(
        "--first-frame", type=int, choices=(0, 1), default=1, help="as the tracks count (default: 1)"
    )
    parser.add_argument("-o", "--out", required=True, type=Path, metavar="GALLERY", help="created or updated")
    parser.add_argument("--camera", help="default: a manifest's cameras, or a video's name")
    parser.add_argument(
        "--prune", action="store_true", help="also remove this folder's items whose files are gone"
    )


def index(args: Namespace) -> None:
    """Add images, a video's tracks or Parquet to a gallery. Run it again to resume or update."""
    if not args.source.exists():
        raise FileNotFoundError(f"{args.source}: no such file or folder")
    embedder = open_embedder(args)
    work = _indexing(args, embedder)
    with Gallery(args.out, embedder.info) as gallery:
        outcome = work(gallery)
        for path in outcome.unreadable:
            print(f"skipped, unreadable: {printable(str(path))}", file=sys.stderr)
        removed = prune(gallery, args.source) if args.prune else 0
        print(
            f"{outcome.added} added, {outcome.replaced} replaced, {outcome.unchanged} unchanged, "
            f"{len(outcome.unreadable)} unreadable, {removed} removed; the gallery holds {len(gallery)}"
        )


def _indexing(args: Namespace, embedder: Embedder) -> Callable[[Gallery], Outcome]:
    """The work for this kind of source. A bad source fails here, before a gallery is made."""
    source, suffix = args.source, args.source.suffix.lower()
    if suffix == ".parquet":
        table = open_parquet(source, embedder.info)
        return lambda gallery: index_parquet(gallery, table, args.camera)
    if args.tracks:
        from vreid_infer.ingest.video import Footage, index_video

        footage = Footage(
            source, args.tracks, args.camera, args.start and args.start.timestamp(), args.first_frame
        )

        def tracks(gallery: Gallery) -> Outcome:
            with progress_bar("index", "frame") as advance:
                return index_video(gallery, embedder, footage, advance)

        return tracks
    if source.is_file() and suffix not in MANIFEST_SUFFIXES:
        raise InputError(f"{source}: expected a folder, a manifest or Parquet. For a video, pass --tracks.")
    data = read_listed(source)
    files = {sample.path: args.camera or sample.camera for sample in data.samples()} if data else {}
    if source.is_dir():
        files = dict.fromkeys(image_files([source]), args.camera) | files

    def images(gallery: Gallery) -> Outcome:
        with progress_bar("index", "image", len(files)) as advance:
            return index_files(gallery, embedder, files, advance)

    return images
