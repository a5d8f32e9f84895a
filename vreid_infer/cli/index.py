"""`vreid index`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from vreid_infer.cli.inputs import MANIFEST_SUFFIXES, image_files
from vreid_infer.cli.options import add_model_options, moment, open_embedder
from vreid_infer.cli.printing import list_unreadable, progress_bar
from vreid_infer.datasets.layouts import read_listed
from vreid_infer.embedder import Embedder
from vreid_infer.ingest.indexing import index_files, prune
from vreid_infer.ingest.parquet import index_parquet, open_parquet
from vreid_infer.ingest.update import IndexCounts
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.labels import seconds_of
from vreid_infer.support.errors import InputError

Work = Callable[[Gallery], IndexCounts]


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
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


def run(args: Namespace) -> None:
    """Add images, a video's tracks or Parquet to a gallery. Run it again to resume or update."""
    if not args.source.exists():
        raise FileNotFoundError(f"{args.source}: no such file or folder")
    embedder = open_embedder(args)

    # Each of these reads its source first, so that a bad one fails before a gallery is made.
    if args.source.suffix.lower() == ".parquet":
        work = _parquet_work(args, embedder)
    elif args.tracks:
        work = _video_work(args, embedder)
    else:
        work = _image_work(args, embedder)

    with Gallery(args.out, embedder.info) as gallery:
        counts = work(gallery)
        list_unreadable(counts.unreadable)
        removed = prune(gallery, args.source) if args.prune else 0
        print(
            f"{counts.added} added, {counts.replaced} replaced, {counts.unchanged} unchanged, "
            f"{len(counts.unreadable)} unreadable, {removed} removed; the gallery holds {len(gallery)}"
        )


def _parquet_work(args: Namespace, embedder: Embedder) -> Work:
    table = open_parquet(args.source, embedder.info)
    return lambda gallery: index_parquet(gallery, table, args.camera)


def _video_work(args: Namespace, embedder: Embedder) -> Work:
    from vreid_infer.ingest.video import Footage, index_video

    start = seconds_of(args.start) if args.start else None
    footage = Footage(args.source, args.tracks, args.camera, start, args.first_frame)

    def work(gallery: Gallery) -> IndexCounts:
        with progress_bar("index", "frame") as advance:
            return index_video(gallery, embedder, footage, advance)

    return work


def _image_work(args: Namespace, embedder: Embedder) -> Work:
    source = args.source
    if source.is_file() and source.suffix.lower() not in MANIFEST_SUFFIXES:
        raise InputError(f"{source}: expected a folder, a manifest or Parquet. For a video, pass --tracks.")
    data = read_listed(source)
    cameras: dict[Path, str | None] = {}
    if source.is_dir():
        cameras |= dict.fromkeys(image_files([source]), args.camera)
    if data:
        cameras |= {sample.path: args.camera or sample.camera for sample in data.samples()}

    def work(gallery: Gallery) -> IndexCounts:
        with progress_bar("index", "image", len(cameras)) as advance:
            return index_files(gallery, embedder, cameras, advance)

    return work
