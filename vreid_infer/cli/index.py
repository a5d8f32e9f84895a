"""`vreid index`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from vreid_infer.cli.options import (
    add_detector_options,
    add_model_options,
    add_rate_option,
    add_track_options,
    moment,
    open_embedder,
    open_tracker,
)
from vreid_infer.cli.printing import list_unreadable, progress_bar, tell
from vreid_infer.datasets.layouts import MANIFEST_SUFFIXES, list_captures
from vreid_infer.embedder import Embedder
from vreid_infer.ingest.clip_names import find_videos
from vreid_infer.ingest.counts import IndexCounts
from vreid_infer.ingest.indexing import index_files
from vreid_infer.ingest.keys import key_of_file
from vreid_infer.ingest.parquet import index_parquet, open_parquet
from vreid_infer.ingest.pruning import prune
from vreid_infer.ingest.watch_list import name_files, read_names
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.labels import cameras_of, seconds_of
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import check_output

Work = Callable[[Gallery], IndexCounts]
DOUBTS_SHOWN = 3


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument(
        "sources",
        nargs="+",
        type=Path,
        metavar="SOURCE",
        help="a folder of crops, a manifest, Parquet or videos",
    )
    parser.add_argument("-o", "--out", required=True, type=Path, metavar="GALLERY", help="created or updated")
    parser.add_argument("--camera", help="default: a manifest's cameras, the stored ones, or a video's name")
    parser.add_argument(
        "--prune", action="store_true", help="also remove this folder's items whose files are gone"
    )
    parser.add_argument("--force", action="store_true", help="prune even where a disk may only be away")
    parser.add_argument("--names", action="store_true", help="a watch list: name crops by folder or id")
    add_detector_options(parser, tracking=True)
    add_track_options(parser)
    parser.add_argument(
        "--start", type=moment, metavar="TIME", help="of a video (default: from its name or date)"
    )
    add_rate_option(parser)


def run(args: Namespace) -> None:
    """Add images, the vehicles in videos or Parquet to a gallery. Run it again to resume or update."""
    for source in args.sources:
        if not source.exists():
            raise FileNotFoundError(f"{source}: no such file or folder")
    args.source = args.sources[0]
    is_parquet = args.source.suffix.lower() == ".parquet"
    _require_fitting_options(args, is_parquet)
    check_output(args.out, inputs=filter(None, [*args.sources, args.tracks, args.detector]))
    embedder = open_embedder(args, args.source if is_parquet else args.out)

    # Each of these reads its source first, so that a bad one fails before a gallery is made.
    if is_parquet:
        work = _parquet_work(args, embedder)
    elif args.detector:
        work = _detector_work(args, embedder)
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
            removed, doubts = prune(gallery, folder, args.force)
            counts.removed += removed
        print(f"{counts}; the gallery holds {len(gallery)}")
    if doubts:
        more = "; and more" if len(doubts) > DOUBTS_SHOWN else ""
        raise InputError(
            f"{'; '.join(doubts[:DOUBTS_SHOWN])}{more}. If a disk is away, bring it back. "
            "If the files were deleted, add --force."
        )


def _require_fitting_options(args: Namespace, is_parquet: bool) -> None:
    is_video = args.tracks or args.detector
    if len(args.sources) > 1 and not args.detector:
        raise InputError("expected one source, or videos with --detector. Index others one at a time.")
    if args.tracks and args.detector:
        raise InputError("expected either --tracks or --detector, got both")
    if not args.detector and (args.classes or args.detect_every is not None):
        raise InputError("--classes and --detect-every apply to --detector only. Leave them out.")
    if args.names and (is_video or is_parquet):
        raise InputError("--names applies to a folder or a manifest of crops. Leave it out.")
    if args.prune and (is_parquet or len(args.sources) > 1 or (is_video and not args.source.is_dir())):
        raise InputError("--prune takes a folder or a manifest. Run it on the folder that held the files.")
    if args.force and not args.prune:
        raise InputError("--force applies to --prune only. Leave it out.")
    if is_parquet and is_video:
        raise InputError("--tracks and --detector apply to a video only. Leave them out.")
    if not is_video and (args.start or args.fps):
        raise InputError(
            "--start and --fps apply to a video with --tracks or --detector. "
            "Give images' times in a manifest."
        )
    cameras_of(args.camera, 1)  # refuses a name past the limit, since indexing does not go through `add`


def _parquet_work(args: Namespace, embedder: Embedder) -> Work:
    table = open_parquet(args.source, embedder.info)
    return lambda gallery: index_parquet(gallery, table, args.camera)


def _detector_work(args: Namespace, embedder: Embedder) -> Work:
    from vreid_infer.ingest.raw_video import index_videos
    from vreid_infer.ingest.recording import Recording

    videos = find_videos(args.sources)
    if len(videos) == 1:
        Recording(key_of_file(videos[0]), args.fps)  # a lone bad video fails before a gallery is made
    tracker = open_tracker(args)

    def work(gallery: Gallery) -> IndexCounts:
        with progress_bar("index", "frame") as advance:
            options = {"camera": args.camera, "start": args.start, "fps": args.fps}
            return index_videos(gallery, embedder, videos, tracker, **options, progress=advance)

    return work


def _video_work(args: Namespace, embedder: Embedder) -> Work:
    from vreid_infer.ingest.footage import Footage
    from vreid_infer.ingest.video import index_footage

    start = seconds_of(args.start) if args.start else None
    footage = Footage(args.source, args.tracks, args.first_frame, args.fps)

    def work(gallery: Gallery) -> IndexCounts:
        with progress_bar("index", "frame") as advance:
            return index_footage(gallery, embedder, footage, args.camera, start, advance)

    return work


def _image_work(args: Namespace, embedder: Embedder) -> Work:
    source = args.source
    if source.is_file() and source.suffix.lower() not in MANIFEST_SUFFIXES:
        raise InputError(
            f"{source}: expected a folder, a manifest or Parquet. For a video, pass --detector or --tracks."
        )
    captures = list_captures(source)
    if not captures and not (args.prune and args.out.exists()):
        raise InputError(
            f"{source}: expected a folder with images, but found none. For videos, pass --detector."
        )
    if args.camera:
        captures = {path: capture._replace(camera=args.camera) for path, capture in captures.items()}
    names = read_names(source) if args.names else {}

    def work(gallery: Gallery) -> IndexCounts:
        with progress_bar("index", "image", len(captures)) as advance:
            counts = index_files(gallery, embedder, captures, advance)
        name_files(gallery, names)
        return counts

    return work
