"""`vreid index`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from vreid_infer.cli.options import add_model_options, add_track_options, moment, open_embedder
from vreid_infer.cli.printing import list_unreadable, progress_bar, tell
from vreid_infer.datasets.layouts import MANIFEST_SUFFIXES, list_captures
from vreid_infer.embedder import Embedder
from vreid_infer.ingest.counts import IndexCounts
from vreid_infer.ingest.indexing import index_files
from vreid_infer.ingest.parquet import index_parquet, open_parquet
from vreid_infer.ingest.pruning import prune
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.labels import cameras_of, seconds_of
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import check_output

Work = Callable[[Gallery], IndexCounts]
DOUBTS_SHOWN = 3


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("source", type=Path, help="a folder of crops, a manifest, a video or Parquet")
    parser.add_argument("-o", "--out", required=True, type=Path, metavar="GALLERY", help="created or updated")
    parser.add_argument("--camera", help="default: a manifest's cameras, the stored ones, or a video's name")
    parser.add_argument(
        "--prune", action="store_true", help="also remove this folder's items whose files are gone"
    )
    parser.add_argument("--force", action="store_true", help="prune even where a disk may only be away")
    add_track_options(parser)
    parser.add_argument(
        "--start", type=moment, metavar="TIME", help="of a video (default: from its file's date)"
    )
    parser.add_argument("--fps", type=float, metavar="RATE", help="for a video without times of its own")


def run(args: Namespace) -> None:
    """Add images, a video's tracks or Parquet to a gallery. Run it again to resume or update."""
    if not args.source.exists():
        raise FileNotFoundError(f"{args.source}: no such file or folder")
    is_parquet = args.source.suffix.lower() == ".parquet"
    _require_fitting_options(args, is_parquet)
    check_output(args.out, inputs=filter(None, [args.source, args.tracks]))
    embedder = open_embedder(args, args.source if is_parquet else args.out)

    # Each of these reads its source first, so that a bad one fails before a gallery is made.
    if is_parquet:
        work = _parquet_work(args, embedder)
    elif args.tracks:
        work = _video_work(args, embedder)
    else:
        work = _image_work(args, embedder)

    doubts: list[str] = []
    with Gallery(args.out, embedder.info) as gallery:
        counts = work(gallery)
        list_unreadable(counts.unreadable)
        for note in counts.notes:
            tell(note)
        if args.prune:
            folder = args.source if args.source.is_dir() else args.source.parent
            counts.removed, doubts = prune(gallery, folder, args.force)
        print(f"{counts}; the gallery holds {len(gallery)}")
    if doubts:
        more = "; and more" if len(doubts) > DOUBTS_SHOWN else ""
        raise InputError(
            f"{'; '.join(doubts[:DOUBTS_SHOWN])}{more}. If a disk is away, bring it back. "
            "If the files were deleted, add --force."
        )


def _require_fitting_options(args: Namespace, is_parquet: bool) -> None:
    if args.prune and (is_parquet or args.tracks):
        raise InputError("--prune takes a folder or a manifest. Run it on the folder that held the files.")
    if args.force and not args.prune:
        raise InputError("--force applies to --prune only. Leave it out.")
    if is_parquet and args.tracks:
        raise InputError("--tracks applies to a video only. Leave it out.")
    if not args.tracks and (args.start or args.fps):
        raise InputError(
            "--start and --fps apply to a video with --tracks. Give images' times in a manifest."
        )
    cameras_of(args.camera, 1)  # refuses a name past the limit, since indexing does not go through `add`


def _parquet_work(args: Namespace, embedder: Embedder) -> Work:
    table = open_parquet(args.source, embedder.info)
    return lambda gallery: index_parquet(gallery, table, args.camera)


def _video_work(args: Namespace, embedder: Embedder) -> Work:
    from vreid_infer.ingest.footage import Footage
    from vreid_infer.ingest.video import index_video

    start = seconds_of(args.start) if args.start else None
    footage = Footage(args.source, args.tracks, args.first_frame, args.fps)

    def work(gallery: Gallery) -> IndexCounts:
        with progress_bar("index", "frame") as advance:
            return index_video(gallery, embedder, footage, args.camera, start, advance)

    return work


def _image_work(args: Namespace, embedder: Embedder) -> Work:
    source = args.source
    if source.is_file() and source.suffix.lower() not in MANIFEST_SUFFIXES:
        raise InputError(f"{source}: expected a folder, a manifest or Parquet. For a video, pass --tracks.")
    captures = list_captures(source)
    if not captures and not (args.prune and args.out.exists()):
        raise InputError(f"{source}: expected a folder with images, but found none")
    if args.camera:
        captures = {path: capture._replace(camera=args.camera) for path, capture in captures.items()}

    def work(gallery: Gallery) -> IndexCounts:
        with progress_bar("index", "image", len(captures)) as advance:
            return index_files(gallery, embedder, captures, advance)

    return work
