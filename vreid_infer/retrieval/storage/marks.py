"""The `marks` table: what indexing must remember of footage, perhaps after all its items are gone.

A mark is a count under a one-way hash, so it tells nothing to someone who lacks the footage.
"""

import hashlib

from vreid_infer.retrieval.storage.schema import Db, is_current, stored_int

EXPIRED = "expired"  # the subject of the mark that counts a file's expired items


def read_mark(db: Db, subject: str, digest: str | None) -> int | None:
    """The count that is noted on a subject, for the file whose content has this digest."""
    if not digest or not is_current(db):
        return None
    row = db.execute("SELECT count FROM marks WHERE hash = ?", (_hash(subject, digest),)).fetchone()
    return stored_int(row[0]) if row else None


def write_mark(db: Db, subject: str, digest: str, count: int) -> None:
    """Note a count, in place of any earlier one."""
    db.execute("INSERT OR REPLACE INTO marks VALUES (?, ?)", (_hash(subject, digest), count))


def copy_marks(source: Db, target: Db) -> None:
    """Give one gallery all the marks of another."""
    if is_current(source):
        target.executemany(
            "INSERT OR REPLACE INTO marks VALUES (?, ?)", source.execute("SELECT * FROM marks")
        )


def _hash(subject: str, digest: str) -> bytes:
    return hashlib.blake2b(f"{subject} {digest}".encode(), digest_size=12).digest()
