"""Locks on a gallery that belong to an open file, where SQLite's belong to the process.

A process loses all of SQLite's locks on a file when it closes any handle on it, as copying the file does.
Other processes would then delete or overwrite what it is using. These locks stay, so they decide who writes
and when the log is emptied. They are advisory, and lie on bytes that hold no data.
"""

import fcntl
import os
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Span(NamedTuple):
    """The bytes of a file that stand for one lock."""

    start: int
    length: int = 1


# These two are SQLite's own, from its description of the file formats. Whoever finds the first free takes
# itself for the last user and deletes the log. Whoever finds the second free resets NAME-shm.
IN_USE = Span(0x4000_0002, 510)
INDEX_IN_USE = Span(128)

_OURS = IN_USE.start + IN_USE.length
DOOR = Span(_OURS)  # held while opening and closing
NEXT_WRITER = Span(_OURS + 1)  # held while waiting to write, so that a busy writer cannot go twice in a row
WRITER = Span(_OURS + 2)
ROOMS = Span(_OURS + 3, 2), Span(_OURS + 5, 2)  # for readers; the first byte of each is its entrance
ALL_ROOMS = Span(_OURS + 3, 4)

FIRST_PAUSE_SECONDS = 0.0001
LONGEST_PAUSE_SECONDS = 0.005


class Locks:
    """One open file and its locks, which exclude those of every other, in this process too."""

    def __init__(self, path: str, writable: bool) -> None:
        self.descriptor = os.open(path, os.O_RDWR if writable else os.O_RDONLY)

    def share(self, span: Span, seconds: float) -> None:
        """Take a lock that others may hold as well, or after `seconds` raise `TimeoutError`."""
        _wait_until(lambda: self._try(fcntl.F_RDLCK, span), seconds)

    @contextmanager
    def alone(self, span: Span, seconds: float) -> Iterator[None]:
        """Hold a lock against all others, or after `seconds` raise `TimeoutError`."""
        try:
            _wait_until(lambda: self._try(fcntl.F_WRLCK, span), seconds)
            yield
        finally:
            self.unlock(span)

    @contextmanager
    def writing(self, seconds: float) -> Iterator[None]:
        """Be the only writer, or after `seconds` raise `TimeoutError`."""
        try:
            with self.alone(NEXT_WRITER, seconds):
                _wait_until(lambda: self._try(fcntl.F_WRLCK, WRITER), seconds)
            yield
        finally:
            self.unlock(WRITER)

    def begin_reading(self) -> None:
        """Enter whichever room is open. At most one is shut at a time, so a reader never has to wait."""
        while True:
            for room in ROOMS:
                if self._try(fcntl.F_RDLCK, room):
                    self.unlock(Span(room.start))
                    return

    def end_reading(self) -> None:
        """Leave the room."""
        self.unlock(ALL_ROOMS)

    def outwait_readers(self, seconds: float) -> None:
        """Return once all who are reading now have finished. One that takes `seconds` raises `TimeoutError`.

        Each room is shut in turn until it is empty, while newcomers use the other. Only the writer may call.
        """
        for room in ROOMS:
            if self.is_taken(room):
                with self.alone(Span(room.start), seconds), self.alone(Span(room.start + 1), seconds):
                    pass

    def is_taken(self, span: Span) -> bool:
        """Whether anyone else holds this lock, be it one of ours or of SQLite's."""
        answer = fcntl.fcntl(self.descriptor, fcntl.F_OFD_GETLK, _request(fcntl.F_WRLCK, span))
        return bool(_KIND.unpack_from(answer, _KIND_OFFSET)[0] != fcntl.F_UNLCK)

    def unlock(self, span: Span) -> None:
        """Give up a lock, if it is held."""
        self._try(fcntl.F_UNLCK, span)

    def close(self) -> None:
        """Close the file. Its locks go with it, unless another process has inherited it."""
        os.close(self.descriptor)

    def _try(self, kind: int, span: Span) -> bool:
        try:
            fcntl.fcntl(self.descriptor, fcntl.F_OFD_SETLK, _request(kind, span))
        except BlockingIOError:
            return False
        return True


# The fields of C's `struct flock` come in another order on macOS.
_IS_MACOS = sys.platform == "darwin"
_KIND = struct.Struct("h")
_KIND_OFFSET = 20 if _IS_MACOS else 0


def _request(kind: int, span: Span) -> bytes:
    if _IS_MACOS:
        return struct.pack("qqihh", *span, 0, kind, os.SEEK_SET)
    return struct.pack("hhqqi4x", kind, os.SEEK_SET, *span, 0)


def _wait_until(succeeds: Callable[[], bool], seconds: float) -> None:
    """Polls, because the system's own wait for a lock has no time limit."""
    deadline = time.monotonic() + seconds
    pause = FIRST_PAUSE_SECONDS
    while not succeeds():
        if time.monotonic() >= deadline:
            raise TimeoutError
        time.sleep(pause)
        pause = min(1.5 * pause, LONGEST_PAUSE_SECONDS)
