"""A gallery's tables, and the checks that every reader of them needs.

Damage is raised as `sqlite3.DatabaseError`, as SQLite's own is, and `Database` puts both in plain words.
"""

import sqlite3

Db = sqlite3.Connection

APPLICATION_ID = 0x56524944  # "VRID"
FORMAT_VERSION = 1
SCHEMA = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value)",
    "CREATE TABLE cameras (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
    "CREATE TABLE items (id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, camera TEXT,"
    " time REAL, stamp TEXT, checksum INTEGER NOT NULL, vector BLOB NOT NULL)",
    "CREATE TABLE blocks (serial INTEGER PRIMARY KEY AUTOINCREMENT, first_id INTEGER NOT NULL,"
    " size INTEGER NOT NULL, checksum INTEGER NOT NULL, content BLOB NOT NULL)",
    "CREATE TABLE thumbnails (id INTEGER PRIMARY KEY, jpeg BLOB NOT NULL)",
    "CREATE UNIQUE INDEX blocks_in_order ON blocks (first_id, size)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


def stored_int(value: object) -> int:
    """A cell that must hold an integer. SQLite lets any column hold any type."""
    if not isinstance(value, int):
        raise sqlite3.DatabaseError(f"{value!r:.30} stands for a number")
    return value


def last_issued(db: Db, table: str) -> int:
    """The highest id that a table has ever given out.

    It is checked, because an id that was used again would make readers keep the wrong row.
    """
    query = f"SELECT total(seq), (SELECT max(rowid) FROM {table}) FROM sqlite_sequence WHERE name = ?"
    issued, highest_stored = db.execute(query, (table,)).fetchone()
    if not (highest_stored or 0) <= issued < 2**53:
        raise sqlite3.DatabaseError(f"its count of {table} is wrong")
    return int(issued)
