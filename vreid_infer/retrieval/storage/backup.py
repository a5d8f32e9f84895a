"""Copies one state of a gallery into a file of its own."""

import sqlite3
from contextlib import closing
from pathlib import Path

from vreid_infer.retrieval.storage.checkpoint import wipe_gaps
from vreid_infer.retrieval.storage.schema import Db, connect


def copy_state(db: Db, target: Path) -> None:
    """Fill an empty file with what a transaction sees."""
    try:
        with closing(connect(str(target.absolute()), 0)) as copy, target.open("rb+") as file:
            copy.execute("PRAGMA journal_mode = OFF")  # the file is thrown away if this fails
            db.backup(copy)
            copy.execute("PRAGMA journal_mode = OFF")
            # Or a log that the original leaves behind would be taken to continue the restored copy.
            copy.execute("DROP VIEW IF EXISTS lineage")
            wipe_gaps(copy, file.fileno())
    except sqlite3.OperationalError as error:
        raise OSError(f"the backup failed ({error}), and nothing was changed. Check free space.") from error
