"""Ties a log to the state of the gallery's file that it continues.

SQLite applies whatever log it finds. After a crash, that would ruin a copy that was restored beside the log.
So the first change in each log gives the gallery a new random mark, and names the one that it follows. Both
are in the text of a view, because that lies in the first page, which can be read without SQLite.
"""

import os
import re
import warnings
import zlib

from vreid_infer.retrieval.storage.log_file import frames
from vreid_infer.retrieval.storage.schema import PAGE_SIZE, Db

_VIEW = "CREATE VIEW lineage AS SELECT '{parent}' AS parent, '{mark}' AS mark"
_HEX = "([0-9a-f]{16})"
_MARKS = re.compile(_VIEW.format(parent=_HEX, mark=_HEX).encode())


def mark_change(db: Db, descriptor: int) -> None:
    """In a transaction that changes the gallery: set a new mark, unless the log already has one."""
    parent = _mark_in_file(descriptor)
    view = db.execute("SELECT sql FROM sqlite_master WHERE name = 'lineage'").fetchone()
    if not view or f"'{parent}' AS parent" not in str(view[0]):
        db.execute("DROP VIEW IF EXISTS lineage")
        db.execute(_VIEW.format(parent=parent, mark=os.urandom(8).hex()))


def has_foreign_log(gallery: str, descriptor: int) -> bool:
    """Whether the log beside a gallery continues another state than its file's. An unmarked log passes."""
    mark = _mark_in_file(descriptor).encode()
    is_marked = False
    for frame in frames(gallery):
        if frame.page == 1 and (marks := _MARKS.search(frame.content)):
            if mark in marks.groups():  # the second, if the log was being copied into the file
                return False
            is_marked = True
    return is_marked


def set_log_aside(gallery: str) -> None:
    """Rename a foreign log, so that SQLite does not apply it and it is not lost."""
    aside = f"{gallery}-wal.{os.urandom(4).hex()}.unused"
    if os.path.exists(f"{gallery}-shm"):
        os.remove(f"{gallery}-shm")  # only an index of the log
    os.rename(f"{gallery}-wal", aside)
    warnings.warn(
        f"{gallery} was restored or replaced, but the last changes to its predecessor still lay beside it. "
        f"They were moved to {aside}. Delete that, unless you mean to put the predecessor back.",
        stacklevel=1,
    )


def _mark_in_file(descriptor: int) -> str:
    """A file that has no mark yet goes by the checksum of its first page."""
    page = os.pread(descriptor, PAGE_SIZE, 0)
    marks = _MARKS.search(page, max(0, page.rfind(b"CREATE VIEW lineage")))
    return marks[2].decode() if marks else f"{zlib.crc32(page):016x}"
