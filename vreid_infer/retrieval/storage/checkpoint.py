"""Moves the log's pages into the gallery's file and empties it, so that removed items are in neither.

SQLite's automatic checkpoint never finishes beside readers that overlap, and trusts locks that can be lost.
"""

import logging
import os
import sqlite3
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from vreid_infer.retrieval.storage.locks import Locks
from vreid_infer.retrieval.storage.log_file import frames
from vreid_infer.retrieval.storage.schema import Db

# A page of a table or an index starts with its kind, which gives the length of its header.
HEADER_LENGTHS = {2: 12, 5: 12, 10: 8, 13: 8}
# Any other page starts with a page number, which below this cannot be taken for a kind. It is 512 GiB.
MAX_PAGES = 2**25
_PAGE_HEADER = struct.Struct(">B2xHH")  # its kind, its number of rows, and where they start

log = logging.getLogger(__name__)


def checkpoint(gallery: str, db: Db, locks: Locks, patience: float, truncate: bool, every_page: bool) -> bool:
    """As the only writer, empty the log. False if a reader outlasts `patience` seconds, or the disk fails.

    Readers are never held up. Whatever goes wrong, the log keeps all that the file does not have.
    Without `truncate`, its bytes stay to be written over, which is faster than growing a file again.
    With `every_page`, it wipes the gaps of all pages, and not only of those that it has copied.
    """
    try:
        with _waiting_at_most(db, patience):
            locks.outwait_readers(patience)  # those that still see an older state
            version = _data_version(db)
            busy, logged, copied = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            if busy or copied < logged:
                return False
            db.execute("BEGIN IMMEDIATE")  # keeps out other programs, which know only SQLite's locks
            with db:
                if _data_version(db) != version:
                    return False
                wipe_gaps(db, locks.descriptor, None if every_page else _pages_in_log(gallery))
            locks.outwait_readers(patience)  # those that still take their pages from the log
            mode = "TRUNCATE" if truncate else "RESTART"
            busy, _, _ = db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
            return not busy
    except (OSError, sqlite3.DatabaseError) as error:
        log.debug("the log of %s was not emptied: %r", gallery, error)
        return False


def wipe_gaps(db: Db, descriptor: int, pages: Iterable[int] | None = None) -> None:
    """Zero the unused middle of these pages of a file, or of all. SQLite never reads those bytes.

    When it moves rows between pages it leaves copies there, which `secure_delete` does not reach.
    """
    (count,) = db.execute("PRAGMA page_count").fetchone()
    (page_size,) = db.execute("PRAGMA page_size").fetchone()
    (has_pointer_maps,) = db.execute("PRAGMA auto_vacuum").fetchone()  # only if another program set it
    if count >= MAX_PAGES or has_pointer_maps:
        return
    pages = range(count + 1) if pages is None else pages
    wiped = [_wipe_gap(descriptor, page, page_size) for page in pages if 1 < page <= count]
    if any(wiped):
        os.fsync(descriptor)
        db.execute("PRAGMA shrink_memory")  # or its cached pages would bring the copies back


def _pages_in_log(gallery: str) -> list[int]:
    return sorted({frame.page for frame in frames(gallery, length=1) if frame.content[0] in HEADER_LENGTHS})


def _wipe_gap(descriptor: int, page: int, page_size: int) -> bool:
    page_start = (page - 1) * page_size
    header = os.pread(descriptor, _PAGE_HEADER.size, page_start).ljust(_PAGE_HEADER.size)
    kind, rows, rows_start = _PAGE_HEADER.unpack(header)
    if kind not in HEADER_LENGTHS or rows_start > page_size:  # a page of another use
        return False
    gap_start = HEADER_LENGTHS[kind] + 2 * rows
    zeros = bytes(max(0, rows_start - gap_start))
    if os.pread(descriptor, len(zeros), page_start + gap_start) == zeros:
        return False
    os.pwrite(descriptor, zeros, page_start + gap_start)
    return True


def _data_version(db: Db) -> object:
    """A value that changes when another connection commits."""
    return db.execute("PRAGMA data_version").fetchone()


@contextmanager
def _waiting_at_most(db: Db, seconds: float) -> Iterator[None]:
    (usual,) = db.execute("PRAGMA busy_timeout").fetchone()
    db.execute(f"PRAGMA busy_timeout = {round(1000 * seconds)}")
    try:
        yield
    finally:
        db.execute(f"PRAGMA busy_timeout = {usual}")
