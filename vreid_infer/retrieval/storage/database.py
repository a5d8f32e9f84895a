"""Transactions on a gallery, wherever it is kept, with SQLite's failures in plain words."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, TypeVar, cast

from vreid_infer.retrieval.storage.backup import copy_state
from vreid_infer.retrieval.storage.read_only_file import ReadOnlyFile
from vreid_infer.retrieval.storage.schema import IN_MEMORY, Db, connect, create_if_blank
from vreid_infer.retrieval.storage.shared_file import SharedFile
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import atomic_path, check_output
from vreid_infer.support.forks import BARRIER

T = TypeVar("T")
WAIT_SECONDS = 60.0


class Database:
    """A gallery's file, created if it is new; or for no path, a gallery in memory."""

    def __init__(self, path: Path | None) -> None:
        self.name = str(path or "the gallery")
        self.path = path and path.resolve()
        self._home = _InMemory() if path is None else _file_at(path)
        self.is_writable = not isinstance(self._home, ReadOnlyFile)
        self._closing = weakref.finalize(self, self._home.close)
        BARRIER.release_before_forks(self._home)
        try:
            with self.transaction():  # so that a file that is no gallery is refused now
                pass
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self, write: bool = False, erasing: bool = False) -> Iterator[Db]:
        """Yield a connection that sees one state of the gallery. Transactions must not be nested.

        With `write`, its changes are on the disk when the block ends, or if it raises, none is.
        With `erasing` too, what it deletes is then wiped from every file.
        """
        if not self._closing.alive:
            raise InputError(f"{self.name} is closed")
        try:
            with BARRIER, self._home.writing(erasing) if write else self._home.reading() as db:
                yield db
        except (sqlite3.DatabaseError, UnicodeDecodeError, TimeoutError) as error:
            raise self._explained(error) from error  # the second comes when a message quotes damage

    def version(self) -> Hashable:
        """A value that any later commit changes, or None if there is no telling."""
        with BARRIER:
            return self._home.version()

    def if_unchanged(self, version: Hashable, work: Callable[[Db], T]) -> T | None:
        """Do work that may need no reading, without the cost of a transaction.

        The result is None if the gallery no longer has this `version`, or if the work does read.
        """
        with BARRIER:
            if version is None or not self._closing.alive or version != self._home.version():
                return None
            try:
                return work(_NO_CONNECTION)
            except _WouldReadError:
                return None

    def back_up(self, target: Path, overwrite: bool) -> None:
        """Write the gallery's present state to a file, atomically. Readers and writers go on meanwhile."""
        own_files = [f"{self.path}{suffix}" for suffix in ("", "-wal", "-shm")] if self.path else []
        check_output(target, inputs=own_files)
        if target.is_file() and not overwrite:
            raise FileExistsError(f"{target} exists. Choose another name, or allow it to be overwritten.")
        with atomic_path(target) as temporary:
            if self.path:  # so that a private gallery's copy is private too
                temporary.chmod(self.path.stat().st_mode & 0o777 | 0o600)
            with self.transaction() as db:
                copy_state(db, temporary)

    def damaged(self, detail: object) -> InputError:
        """The error to raise for damage, of which `detail` is the sign."""
        return InputError(f"{self.name}: damaged, or no gallery ({detail}). Restore a copy, or index again.")

    def close(self) -> None:
        """Let go of the gallery, as also happens when nothing refers to it any more."""
        with BARRIER:
            self._closing()

    def _explained(self, error: Exception) -> Exception:
        text = str(error)  # Python 3.10 has no error codes
        if isinstance(error, TimeoutError) or "locked" in text:
            return TimeoutError(
                f"{self.name}: another process has been writing for {WAIT_SECONDS:g} s. Try again later."
            )
        if any(words in text for words in ("is full", "I/O error", "readonly", "unable to open")):
            return OSError(
                f"{self.name}: {text}. Earlier items are safe. Check free space and folder permissions."
            )
        return self.damaged(text)


class _WouldReadError(Exception):
    """Work that was given no connection needs one."""


class _NoConnection:
    def execute(self, *statement: object) -> NoReturn:
        raise _WouldReadError


_NO_CONNECTION = cast(Db, _NoConnection())


class _InMemory:
    """One connection, at which all take turns. After a fork, each process has its own copy."""

    def __init__(self) -> None:
        self._db = connect(IN_MEMORY, WAIT_SECONDS)
        self._turn = threading.Lock()
        self._writes = 0
        create_if_blank(self._db)

    @contextmanager
    def reading(self) -> Iterator[Db]:
        with self._turn, self._db as db:
            db.execute("BEGIN")
            yield db

    @contextmanager
    def writing(self, erasing: bool) -> Iterator[Db]:
        with self.reading() as db:
            self._writes += 1
            yield db

    def version(self) -> Hashable:
        return self._writes

    def release(self) -> None:
        pass

    def close(self) -> None:
        with self._turn:
            self._db.close()


def _file_at(path: Path) -> SharedFile | ReadOnlyFile:
    if path.is_dir():
        raise IsADirectoryError(f"{path}: expected a gallery file, got a folder. Name a file in it.")
    real = path.resolve()
    if real.exists() and not (os.access(real, os.W_OK) and os.access(real.parent, os.W_OK)):
        return ReadOnlyFile(real, WAIT_SECONDS)
    check_output(real)
    return SharedFile(real, WAIT_SECONDS)
