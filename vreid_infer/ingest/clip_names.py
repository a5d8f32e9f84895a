"""Finds videos, and reads a camera and a start from the names that recorders give them."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

from vreid_infer.datasets.manifest import Capture
from vreid_infer.pixels.folders import find_files
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike

_CONTAINERS = ".mp4 .avi .mkv .mov .m4v .mpg .mpeg .ts .mts .m2ts .webm .wmv .asf .flv .dav .3gp"
VIDEO_SUFFIXES = frozenset(f"{_CONTAINERS} .h264 .h265 .hevc .mjpg .mjpeg".split())
_DATE = r"(20\d\d)[-_.]?(\d\d)[-_.]?(\d\d)"
_TIME_IN_NAME = re.compile(
    r"(?<!\d)(?:(?P<epoch>1\d{9})(?P<milli>\d{3})?"
    rf"|{_DATE}[-_.T ]?(\d\d)[-_.:h]?(\d\d)(?:[-_.:m]?(\d\d))?(?P<utc>Z)?)(?!\d)"
)
# The end of a folder's path that only dates it: 2026/05/01, 2026-05-01/08, 1_5_2026 or 20260501.
_DATED_FOLDERS = re.compile(rf"/(20\d\d([-_./]\d\d?)+|(\d\d?[-_.]){{2}}20\d\d|{_DATE}(\d\d)?)(/\d\d?)*$")


def find_videos(sources: PathLike | Iterable[PathLike]) -> list[Path]:
    """The files that are named, and the videos below the folders that are named, each once."""
    videos = []
    for source in map(Path, [sources] if isinstance(sources, (str, os.PathLike)) else sources):
        if not source.exists():
            raise FileNotFoundError(f"{source}: no such file or folder")
        found = find_files(source, _is_video) if source.is_dir() else [source]
        if not found:
            raise InputError(f"{source}: expected a folder with videos, but found none")
        videos += found
    return list({os.path.abspath(video): video for video in videos}.values())


def capture_in_name(video: Path) -> Capture:
    """For a name with a date and a time: that start, and as the camera the rest of it, or else its folder."""
    found = _TIME_IN_NAME.search(video.stem)
    start = _seconds_of(found) if found else None
    if start is None:
        return Capture()
    rest = _TIME_IN_NAME.sub("", video.stem).strip("-_. ")
    if any(map(str.isalpha, rest)):
        return Capture(rest, start)
    folder = _DATED_FOLDERS.sub("", os.path.dirname(os.path.abspath(video)))
    return Capture(os.path.basename(folder) or None, start)


def _seconds_of(found: re.Match[str]) -> float | None:
    if found["epoch"]:
        return int(found["epoch"]) + int(found["milli"] or 0) / 1000
    year, month, day, hour, minute, second = (int(part or 0) for part in found.groups()[2:8])
    with suppress(ValueError):  # a number that only looks like a date
        zone = timezone.utc if found["utc"] else None
        return datetime(year, month, day, hour, minute, second, tzinfo=zone).timestamp()
    return None


def _is_video(folder: str, name: str) -> bool:
    return os.path.splitext(name)[1].lower() in VIDEO_SUFFIXES
