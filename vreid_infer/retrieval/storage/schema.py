"""A gallery's tables, how to connect to them, and the checks that every reader of them needs.

Damage is raised as `sqlite3.DatabaseError`, as SQLite's own is, and `Database` puts both in plain words.
"""

import sqlite3
from pathlib import Path

from vreid_infer import __version__
from vreid_infer.support.errors import InputError

Db = sqlite3.Connection

APPLICATION_ID = 0x56524944  # "VRID"
FORMAT_VERSION = 2
IN_MEMORY = ":memory:"
PAGE_SIZE = 16384
PRAGMAS = f"page_size = {PAGE_SIZE}", "synchronous = FULL", "secure_delete = ON", "wal_autocheckpoint = 0"
# A gallery that was made without one of these gets it when it is first needed.
BY_CAMERA = "CREATE INDEX IF NOT EXISTS items_by_camera ON items (camera) WHERE camera IS NOT NULL"
BY_STAMP = "CREATE INDEX IF NOT EXISTS items_by_stamp ON items (stamp) WHERE stamp IS NOT NULL"
ADDED_IN_FORMAT_2 = (
    "CREATE TABLE sightings (id INTEGER PRIMARY KEY, end REAL, duration REAL, name TEXT, frame INTEGER,"
    " box TEXT, is_still INTEGER)",
    "CREATE INDEX sightings_by_end ON sightings (end)",
    "CREATE INDEX sightings_by_duration ON sightings (duration)",
    "CREATE INDEX sightings_by_name ON sightings (name) WHERE name IS NOT NULL",
    "CREATE TABLE crops (id INTEGER NOT NULL, place INTEGER NOT NULL, jpeg BLOB NOT NULL,"
    " UNIQUE (id, place))",
    "CREATE TABLE marks (hash BLOB PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID",
    "PRAGMA user_version = 2",
)
SCHEMA = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value)",
    "CREATE TABLE cameras (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
    "CREATE TABLE items (id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, camera TEXT,"
    " time REAL, stamp TEXT, checksum INTEGER NOT NULL, vector BLOB NOT NULL)",
    "CREATE TABLE blocks (serial INTEGER PRIMARY KEY AUTOINCREMENT, first_id INTEGER NOT NULL,"
    " size INTEGER NOT NULL, checksum INTEGER NOT NULL, content BLOB NOT NULL)",
    "CREATE TABLE thumbnails (id INTEGER PRIMARY KEY, jpeg BLOB NOT NULL)",
    "CREATE UNIQUE INDEX blocks_in_order ON blocks (first_id, size)",
    BY_CAMERA,
    BY_STAMP,
    f"CREATE VIEW made_by AS SELECT '{__version__}' AS version",
    f"PRAGMA application_id = {APPLICATION_ID}",
    *ADDED_IN_FORMAT_2,
)


def connect(file: str, wait_seconds: float, options: str = "") -> Db:
    """A connection to an absolute path, or to `IN_MEMORY`. `options` are those of SQLite's URIs."""
    address = file if file == IN_MEMORY else f"{Path(file).as_uri()}?{options}"
    db = sqlite3.connect(
        address, timeout=wait_seconds, isolation_level=None, check_same_thread=False, uri=True
    )
    try:
        if "vfs=unix-none" in options:  # which has no shared memory, so the log is indexed in our own
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
        for setting in PRAGMAS:
            db.execute(f"PRAGMA {setting}")
    except BaseException:
        db.close()
        raise
    return db


def create_if_blank(db: Db) -> None:
    """Make a gallery of a database that has no tables. Nobody else may be doing the same."""
    if not db.execute("SELECT 1 FROM sqlite_master").fetchall():
        with db:
            db.execute("BEGIN IMMEDIATE")
            for statement in SCHEMA:
                db.execute(statement)


def require_gallery(db: Db, name: str) -> None:
    """Refuse a database that is no gallery, or one of a later format."""
    (application,) = db.execute("PRAGMA application_id").fetchone()
    if application != APPLICATION_ID:
        raise InputError(f"{name}: expected a gallery, got another program's database. Choose another name.")
    if not 1 <= (version := format_of(db)) <= FORMAT_VERSION:
        raise InputError(
            f"{name}: expected gallery format 1 to {FORMAT_VERSION}, got {version}. Upgrade vreid-infer."
        )


def format_of(db: Db) -> int:
    """The version of a gallery's format."""
    return stored_int(db.execute("PRAGMA user_version").fetchone()[0])


def is_current(db: Db) -> bool:
    """Whether a gallery has the tables of format 2. One of format 1 is read as it is, until it is written."""
    return format_of(db) > 1


def migrate(db: Db) -> bool:
    """In a write transaction, so wholly or not at all: bring a gallery up to format 2. False if it was."""
    if is_current(db):
        return False
    for statement in ADDED_IN_FORMAT_2:
        db.execute(statement)
    return True


def is_from_first_release(db: Db) -> bool:
    """Whether release 0.1 made this gallery. The later ones note their version."""
    return not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'made_by'").fetchall()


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
