"""Stamps: what an item keeps of its file, to know it again when it has been moved, copied or overwritten."""

import hashlib
import os
import re
import stat
from typing import NamedTuple

DIGEST_LENGTH = 32
_STATUS = r"(\d+):(-?\d+)"
_IMAGE = re.compile(rf"(?:(\w+) )?{_STATUS}")
_TRACK = re.compile(rf"video (\w+) (\d+) {_STATUS} (\S+) (\w+)")
_TRACK_WITHOUT_DIGEST = re.compile(rf"{_STATUS} (\d+):-?\d+ .* (\S+) [01]", re.DOTALL)


class Status(NamedTuple):
    """What changes when a file does, and can be had without reading it."""

    size: int
    modified_ns: int

    def __str__(self) -> str:
        return f"{self.size}:{self.modified_ns}"

    @property
    def modified(self) -> float:
        """In POSIX seconds."""
        return self.modified_ns / 10**9


class ImageStamp(NamedTuple):
    """The stamp of an image file. Those of release 0.1 have no digest."""

    digest: str | None  # first, so that a gallery can look it up
    status: Status

    def __str__(self) -> str:
        return f"{self.digest} {self.status}" if self.digest else str(self.status)

    @classmethod
    def parse(cls, text: str | None) -> "ImageStamp | None":
        """None for any other text."""
        match = _IMAGE.fullmatch(text or "")
        return cls(match[1], Status(int(match[2]), int(match[3]))) if match else None

    @classmethod
    def of(cls, path: str) -> "ImageStamp | None":
        """Read a file for its stamp. None if that fails."""
        if not (status := status_of(path)):
            return None
        digest = hashlib.sha256()
        try:
            with open(path, "rb", buffering=0) as file:
                while part := file.read(2**18):
                    digest.update(part)
        except OSError:
            return None
        return cls(digest.hexdigest()[:DIGEST_LENGTH], status)

    def is_of_same_content(self, other: "ImageStamp") -> bool:
        """By the digests, or if either lacks one by the status."""
        return self.digest == other.digest if self.digest and other.digest else self.status == other.status


class TrackStamp(NamedTuple):
    """The stamp of one track in a video. Those of release 0.1 have no digests, and perhaps no start."""

    digest: str | None  # of the video's first packets
    packets: int  # how many
    status: Status
    start: float | None  # of the video, in POSIX seconds
    boxes: str  # a digest of those that were embedded; from release 0.1, the size of their file

    def __str__(self) -> str:
        return f"{self.prefix(self.digest)}{self.packets} {self.status} {self.start!r} {self.boxes}"

    @staticmethod
    def prefix(digest: str | None) -> str:
        """How the stamps of one video begin."""
        return f"video {digest} "

    @classmethod
    def parse(cls, text: str | None) -> "TrackStamp | None":
        """None for any other text."""
        try:
            if match := _TRACK.fullmatch(text or ""):
                digest, packets, size, modified, start, boxes = match.groups()
                return cls(digest, int(packets), Status(int(size), int(modified)), float(start), boxes)
            if match := _TRACK_WITHOUT_DIGEST.fullmatch(text or ""):
                size, modified, boxes, given = match.groups()
                known_start = None if given == "None" else float(given)
                return cls(None, 0, Status(int(size), int(modified)), known_start, boxes)
        except ValueError:
            pass
        return None


def digest_in(stamp: str | None) -> str | None:
    """The digest of the image or video that an item came from, if its stamp has one."""
    parsed = ImageStamp.parse(stamp) or TrackStamp.parse(stamp)
    return parsed.digest if parsed else None


def source_of(key: str, stamp: str | None) -> str | None:
    """The path of the image or video that an item was indexed from, if it was."""
    if ImageStamp.parse(stamp):
        return key
    return key.rpartition("#")[0] if TrackStamp.parse(stamp) else None


def status_of(path: str) -> Status | None:
    """None unless a file is there."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return Status(found.st_size, found.st_mtime_ns) if stat.S_ISREG(found.st_mode) else None
