"""Connections and transactions on a gallery's SQLite file, with its failures in plain words."""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from vreid_infer.retrieval.storage.schema import APPLICATION_ID, FORMAT_VERSION, SCHEMA, Db
from vreid_infer.support.errors import InputError, RunError
from vreid_infer.support.files import check_output

WAIT_SECONDS = 60.0
PRAGMAS = "page_size = 16384", "synchronous = FULL", "secure_delete = ON", "journal_size_limit = 67108864"
IN_MEMORY = ":memory:"

log = logging.getLogger(__name__)


class Database:
    """A gallery's file, created if it is new; or for no path, a gallery in memory.

    On disk, each transaction has its own connection, so reads go on during a write.
    """

    def __init__(self, path: Path | None) -> None:
        self.name = str(path or "the gallery")
        self._file = str(path.resolve()) if path else IN_MEMORY
        self._idle: list[Db] = []
        self._writing = threading.Lock()
        self._process = os.getpid()
        self._closed = False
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
    def transaction(self, write: bool = False) -> Iterator[Db]:
        """Yield a connection that sees one state of the gallery.

        With `write`, its changes are on the disk when the block ends, or if it raises, none is.
        """
        takes_turns = write or self._file == IN_MEMORY  # where there is only one connection
        with self._writing if takes_turns else nullcontext(), self._connection() as db:
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with db:
                yield db

    def damaged(self, detail: object) -> InputError:
        """The error to raise for damage, of which `detail` is the sign."""
        return InputError(f"{self.name}: damaged, or no gallery ({detail}). Restore a copy, or index again.")

    def close(self) -> None:
        """Close the idle connections now, and each of the others when its transaction ends."""
        with self._writing:
            self._closed = True
            while self._idle and self._process == os.getpid():
                self._idle.pop().close()

    def _prepare(self) -> None:
        with self.transaction() as db:
            was_blank = _is_blank(db)
        with self.transaction(write=was_blank) as db:
            if _is_blank(db):  # asked again, since another process may have come first
                log.info("creating the tables of %s", self.name)
                for statement in SCHEMA:
                    db.execute(statement)
            application = db.execute("PRAGMA application_id").fetchone()[0]
            version = db.execute("PRAGMA user_version").fetchone()[0]
        if application != APPLICATION_ID:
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
    def _connection(self) -> Iterator[Db]:
        if self._closed:
            raise InputError(f"{self.name} is closed")
        if self._process != os.getpid() and self._file != IN_MEMORY:
            raise RunError(
                f"{self.name}: SQLite cannot be used across a fork. Open the gallery after forking."
            )
        try:
            db = self._idle_or_new()
            try:
                yield db
            finally:
                if self._closed:
                    db.close()
                else:
                    self._idle.append(db)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # the second, if a message quotes damage
            raise self._explained(error) from error

    def _idle_or_new(self) -> Db:
        with suppress(IndexError):
            return self._idle.pop()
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


def _is_blank(db: Db) -> bool:
    return not db.execute("SELECT 1 FROM sqlite_master").fetchall()
