"""Connections and transactions on a gallery's SQLite file, with its failures in plain words."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from vreid_infer.support.errors import InputError, RunError
from vreid_infer.support.files import check_output

APPLICATION_ID, FORMAT_VERSION = 0x56524944, 1  # "VRID"
WAIT_SECONDS = 60.0
PRAGMAS = "page_size = 16384", "synchronous = FULL", "secure_delete = ON", "journal_size_limit = 67108864"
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


class Database:
    """On disk, each transaction has its own connection, so reads go on during a write."""

    def __init__(self, path: Path | None) -> None:
        self.name = str(path or "the gallery")
        self._file = str(path.resolve()) if path else ":memory:"
        self._idle: list[sqlite3.Connection] = []
        self._writing, self._process, self._closed = threading.Lock(), os.getpid(), False
        if path:
            if path.is_dir():
                raise IsADirectoryError(f"{path}: expected a gallery file, got a folder. Name a file in it.")
            check_output(path.resolve())  # searching needs it too: readers and writers meet in NAME-shm
            path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Sees one state of the gallery. What it writes is on the disk when the block ends, or not at all."""
        with self._writing if write or self._file == ":memory:" else nullcontext(), self._connection() as db:
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with db:
                yield db

    def damaged(self, detail: object) -> InputError:
        return InputError(f"{self.name}: damaged, or no gallery ({detail}). Restore a copy, or index again.")

    def close(self) -> None:
        with self._writing:
            self._closed = True
            while self._idle and self._process == os.getpid():
                self._idle.pop().close()

    def _prepare(self) -> None:
        def is_blank(db: sqlite3.Connection) -> bool:
            return not db.execute("SELECT 1 FROM sqlite_master").fetchall()

        with self.transaction() as db:
            blank = is_blank(db)
        with self.transaction(write=blank) as db:
            for statement in SCHEMA if is_blank(db) else ():
                db.execute(statement)
            kind, version = (
                db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
            )
        if kind != APPLICATION_ID:
            raise InputError(
                f"{self.name}: expected a gallery, got another program's database. Choose another name."
            )
        if version != FORMAT_VERSION:
            raise InputError(
                f"{self.name}: expected gallery format {FORMAT_VERSION}, got {version}. Upgrade vreid-infer."
            )
        with self._connection() as db:
            db.execute("PRAGMA journal_mode = WAL")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if self._closed:
            raise InputError(f"{self.name} is closed")
        if self._process != os.getpid() and self._file != ":memory:":
            raise RunError(
                f"{self.name}: SQLite cannot be used across a fork. Open the gallery after forking."
            )
        try:
            try:
                db = self._idle.pop()
            except IndexError:
                db = self._connect()
            try:
                yield db
            finally:
                db.close() if self._closed else self._idle.append(db)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # the second, if a message quotes damage
            raise self._explained(error) from error

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._file, WAIT_SECONDS, isolation_level=None, check_same_thread=False)
        for setting in PRAGMAS:
            db.execute(f"PRAGMA {setting}")
        return db

    def _explained(self, error: Exception) -> Exception:
        text = str(error)  # Python 3.10 has no error codes
        if "locked" in text:
            return TimeoutError(
                f"{self.name}: another process has been writing for {WAIT_SECONDS:g} s. Try again later."
            )
        if any(words in text for words in ("is full", "I/O error", "readonly", "unable to open")):
            return OSError(
                f"{self.name}: {text}. Earlier items are safe. Check free space and folder permissions."
            )
        return self.damaged(text)
