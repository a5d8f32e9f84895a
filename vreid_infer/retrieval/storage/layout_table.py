"""The `layout` table: what takes long to learn for the approximate search. It can always be made again.

A centre may be made of a single item, so the table is emptied whenever an item is erased.
"""

import io
import zipfile
from typing import NamedTuple

import numpy as np

from vreid_infer.retrieval.storage.schema import Db
from vreid_infer.support.arrays import Indices, Vectors


class Layout(NamedTuple):
    """How a gallery's items are divided among lists."""

    centres: Vectors  # (lists, D)
    ids: Indices  # of the items, ascending
    homes: Indices  # each one's list
    visited: int  # how many lists a query needs


def read_layout(db: Db) -> Layout | None:
    """The stored layout; None if there is none, or if it fails its checksums."""
    row = db.execute("SELECT content FROM layout").fetchone() if _has_table(db) else None
    if row is None:
        return None
    try:
        with np.load(io.BytesIO(row[0]), allow_pickle=False) as stored:
            return Layout(stored["centres"], stored["ids"], stored["homes"], int(stored["visited"]))
    except (zipfile.BadZipFile, EOFError, KeyError, OSError, TypeError, ValueError):
        return None


def write_layout(db: Db, layout: Layout) -> None:
    """Replace the stored layout."""
    content = io.BytesIO()
    np.savez(content, **layout._asdict())
    db.execute("CREATE TABLE IF NOT EXISTS layout (content BLOB NOT NULL)")
    delete_layout(db)
    db.execute("INSERT INTO layout VALUES (?)", (content.getvalue(),))


def delete_layout(db: Db) -> None:
    """Delete the stored layout, if there is one."""
    if _has_table(db):
        db.execute("DELETE FROM layout")


def _has_table(db: Db) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = 'layout'").fetchall())
