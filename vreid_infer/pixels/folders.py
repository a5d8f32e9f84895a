"""Finds the pictures in a folder, also those that cannot be read, so that none goes unmentioned."""

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vreid_infer.pixels.images import why_unreadable
from vreid_infer.support.cores import thread_count

_READABLE = ".jpg .jpeg .jpe .jfif .mpo .png .bmp .gif .tif .tiff .webp .avif .ppm .pgm .pbm .pnm"
_HEIC = ".heic .heif .hif"
_ONLY_REPORTED = ".jxl .jp2 .j2k .tga .exr .psd .cr2 .cr3 .raf .orf .rw2"
IMAGE_SUFFIXES = frozenset(f"{_READABLE} {_HEIC} {_ONLY_REPORTED}".split())
# Files with any other name are opened, to see whether they start as a picture does.
NO_PICTURE_SUFFIXES = frozenset({".txt", ".csv", ".json", ".xml", ".npy", ".mjpg", ".mjpeg"})
PICTURE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|....ftyp(hei[cx]|mif1|avif)", re.DOTALL
)
CHECKED_AT_ONCE = 256


def find_images(folder: Path) -> list[Path]:
    """The image files below a folder, as `find_files` lists them."""
    return find_files(folder, _is_picture)


def find_files(folder: Path, is_wanted: Callable[[str, str], bool]) -> list[Path]:
    """The files below a folder that are wanted by their parent and name, sorted. Links are followed.

    Hidden files and folders are left out.
    """

    def fail(error: OSError) -> None:
        raise error

    found = []
    visited = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link back to a folder that is listed already
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if not name.startswith(".") and is_wanted(parent, name):
                found.append(Path(parent, name))
    return found


def unreadable_among(files: Sequence[Path]) -> dict[Path, str]:
    """Decode these files on all cores, and give the error message of each that fails."""
    failures: dict[Path, str] = {}
    with ThreadPoolExecutor(thread_count(None)) as pool:
        for start in range(0, len(files), CHECKED_AT_ONCE):
            part = files[start : start + CHECKED_AT_ONCE]
            reasons = zip(part, pool.map(why_unreadable, part), strict=True)
            failures |= {file: reason for file, reason in reasons if reason}
    return failures


def _is_picture(folder: str, name: str) -> bool:
    suffix = os.path.splitext(name)[1].lower()
    if suffix in IMAGE_SUFFIXES:
        return True
    path = os.path.join(folder, name)
    if suffix in NO_PICTURE_SUFFIXES or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            return bool(PICTURE_START.match(file.read(12)))
    except OSError:
        return False
