"""Reads SQLite's write-ahead log, NAME-wal, which holds the pages that have changed since it was emptied."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

_LOG_HEADER = struct.Struct(">8xI4x8s8x")  # the page size, and the salt that marks this log's frames
_FRAME_HEADER = struct.Struct(">I4x8s8x")  # the page's number, and the salt


class Frame(NamedTuple):
    """One version of one page."""

    page: int  # its number, from 1
    content: bytes  # as much of it as was asked for


def log_size(gallery: str) -> int:
    """The bytes in a gallery's log; 0 if it has none."""
    try:
        return os.stat(f"{gallery}-wal").st_size
    except FileNotFoundError:
        return 0


def log_reaches(gallery: str, size: int) -> bool:
    """Whether the log's own frames fill more than `size` bytes. Its file may go on with older ones."""
    return any(frames(gallery, length=1, after=size))


def frames(gallery: str, length: int | None = None, after: int = 0) -> Iterator[Frame]:
    """The frames that end past byte `after` of a gallery's log, with `length` bytes of each page or all."""
    size = log_size(gallery)
    if size < _LOG_HEADER.size + after:
        return
    with open(f"{gallery}-wal", "rb", buffering=0) as log:
        header = log.read(_LOG_HEADER.size).ljust(_LOG_HEADER.size)  # a writer may have emptied it since
        page_size, salt = _LOG_HEADER.unpack(header)
        frame_size = _FRAME_HEADER.size + page_size
        wanted = _FRAME_HEADER.size + (length or page_size)
        first = _LOG_HEADER.size + after // frame_size * frame_size
        for offset in range(first, size - frame_size + 1, frame_size):
            frame = os.pread(log.fileno(), wanted, offset).ljust(wanted)
            page, own_salt = _FRAME_HEADER.unpack_from(frame)
            if own_salt != salt:  # left from an earlier use of the file
                return
            yield Frame(page, frame[_FRAME_HEADER.size :])
