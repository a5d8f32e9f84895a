"""`vreid track`."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from vreid_infer.cli.options import add_detector_options, add_device_options, add_rate_option, open_tracker
from vreid_infer.cli.printing import list_unreadable, progress_bar, tell
from vreid_infer.ingest.clip_names import find_videos
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import check_output


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("videos", nargs="+", type=Path, metavar="VIDEO", help="a video or a folder of them")
    parser.add_argument(
        "-o", "--out", required=True, type=Path, metavar="TRACKS.txt", help="or for several videos, a folder"
    )
    parser.add_argument("--overwrite", action="store_true", help="in a folder, replace earlier track files")
    add_detector_options(parser, required=True, tracking=True)
    add_rate_option(parser)
    add_device_options(parser)


def run(args: Namespace) -> None:
    """Follow the vehicles in videos with your detector, and write MOTChallenge text."""
    from vreid_infer.ingest.recording import UnreadableVideo
    from vreid_infer.ingest.tracking.files import track_video

    videos = find_videos(args.videos)
    is_one_file = videos == args.videos[:1] and not args.out.is_dir()
    outs = {videos[0]: args.out} if is_one_file else _files_in_folder(videos, args.videos, args.out)
    for out in outs.values():
        check_output(out, inputs=[args.detector])
    to_do = {video: out for video, out in outs.items() if is_one_file or args.overwrite or not out.exists()}
    if len(to_do) < len(outs):
        tell(f"kept {len(outs) - len(to_do)} track files that exist; --overwrite replaces them")

    tracker = open_tracker(args)
    counts = []
    with progress_bar("track", "frame") as advance:
        for video, out in to_do.items():
            try:
                counts.append(track_video(video, tracker, out, fps=args.fps, progress=advance))
            except UnreadableVideo as error:
                if len(videos) == 1:
                    raise
                list_unreadable([str(error)])
    if to_do and not counts:
        raise InputError(f"none of the {len(to_do)} videos could be read")
    tell(f"wrote {sum(counts)} tracks of {len(counts)} videos to {args.out}")


def _files_in_folder(videos: list[Path], sources: list[Path], folder: Path) -> dict[Path, Path]:
    """Each video's track file, as far below the folder as the video is below what was named."""
    if folder.suffix.lower() == ".txt" and not folder.is_dir():
        raise InputError(f"{folder}: expected a folder for the tracks of several videos. Name one.")
    root = os.path.commonpath([os.path.abspath(one if one.is_dir() else one.parent) for one in sources])
    outs = {video: folder / Path(os.path.relpath(video, root)).with_suffix(".txt") for video in videos}
    if len(set(outs.values())) < len(outs):
        raise InputError("expected videos whose names differ before the suffix. Track the others separately.")
    return outs
