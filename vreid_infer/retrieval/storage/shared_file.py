"""A gallery's file that may be written, shared among threads and processes."""

import os
import sqlite3
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from vreid_infer.retrieval.storage import lineage
from vreid_infer.retrieval.storage.checkpoint import checkpoint
from vreid_infer.retrieval.storage.locks import DOOR, IN_USE, INDEX_IN_USE, Locks
from vreid_infer.retrieval.storage.log_file import log_reaches, log_size
from vreid_infer.retrieval.storage.schema import Db, connect, create_if_blank, migrate, require_gallery
from vreid_infer.support.errors import InputError, RunError

EMPTY_LOG_FROM = 8 * 2**20  # bytes
INSIST_FROM = 40 * 2**20
USUAL_PATIENCE = 0.25  # seconds that emptying the log waits for a reader
INSISTENT_PATIENCE = 10.0
RETRY_PATIENCE = 0.01
CLOSING_PATIENCE = 2.0
INDEX_HEADER_BYTES = 96  # both of its copies


class _Session(NamedTuple):
    """What one transaction at a time uses."""

    db: Db
    locks: Locks  # on the gallery's file
    index_locks: Locks  # on NAME-shm


class SharedFile:
    """Runs transactions on a file, which is created if it is new. Reads go on during a write."""

    def __init__(self, path: Path, wait_seconds: float) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = str(path)
        self._wait_seconds = wait_seconds
        self._erasure_due = f"{path}-erase"  # there while removed items may still be found
        self._is_erasure_waiting = False  # as of the last read; the next one must then try to finish it
        self._idle: list[_Session] = []
        self._sessions_opened = 0
        self._writing = threading.Lock()
        self._process = os.getpid()
        self._failed_at = 0  # the log's size when it last could not be emptied
        self._closed = False
        # Kept open, so that no other file can get its identity.
        self._anchor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)
        self._identity = os.fstat(self._anchor)

    def version(self) -> Hashable:
        """A value that every commit changes, in any process; or None if only a transaction could tell.

        It is the header of NAME-shm, where SQLite counts commits. That file starts again once nobody has it
        open, so the number of our sessions is part of the value.
        """
        if self._process != os.getpid() or self._is_erasure_waiting or not (session := self._idle_session()):
            return None
        try:
            return self._sessions_opened, os.pread(session.index_locks.descriptor, INDEX_HEADER_BYTES, 0)
        finally:
            self._give_back(session)

    @contextmanager
    def reading(self) -> Iterator[Db]:
        """Yield a connection that sees one state of the gallery."""
        session = self._take_session()
        began = time.monotonic()
        try:
            try:
                session.locks.begin_reading()
                with session.db as db:
                    db.execute("BEGIN")
                    yield db
            finally:
                session.locks.end_reading()
            self._is_erasure_waiting = os.access(self._erasure_due, os.F_OK)
            if self._is_erasure_waiting:
                has_held_it_up = time.monotonic() - began >= USUAL_PATIENCE
                self._empty_log_unless_busy(session, USUAL_PATIENCE if has_held_it_up else 0)
        finally:
            self._give_back(session)

    @contextmanager
    def writing(self, erasing: bool) -> Iterator[Db]:
        """Yield a connection whose changes are committed. With `erasing`, what it deletes leaves no trace."""
        with self._writing:
            session = self._take_session()
            try:
                with session.locks.writing(self._wait_seconds):
                    with session.db as db:
                        db.execute("BEGIN IMMEDIATE")
                        self._require_same_file()
                        changes = db.total_changes
                        lineage.mark_change(db, session.locks.descriptor)
                        if migrate(db):  # release 0.1 left copies of rows in any page
                            Path(self._erasure_due).write_text("every page")
                        yield db
                        erased = erasing and db.total_changes != changes
                        if erased:
                            Path(self._erasure_due).touch()
                    self._after_write(session, erased)
            finally:
                self._give_back(session)

    def release(self) -> None:
        """Close the idle connections. The last user of a gallery leaves it as one file."""
        self._drop_inherited()
        while session := self._idle_session():
            try:
                if log_size(self._path) or os.path.exists(self._erasure_due):
                    self._empty_log_unless_busy(session, patience=0)
            finally:
                _close(session)

    def close(self) -> None:
        """Close the idle connections now, and each of the others when its transaction ends."""
        self._closed = True
        if not self._idle and log_size(self._path):  # as when a forked child has written, and just exited
            with suppress(OSError, sqlite3.DatabaseError, InputError, RunError):
                self._idle.append(self._take_session())
        self.release()
        os.close(self._anchor)

    def _take_session(self) -> _Session:
        self._drop_inherited()
        return self._idle_session() or self._open_session()

    def _idle_session(self) -> _Session | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _give_back(self, session: _Session) -> None:
        self._idle.append(session)
        if self._closed:
            self.release()

    def _open_session(self) -> _Session:
        self._require_same_file()
        with ExitStack() as undo:
            locks = undo.enter_context(closing(Locks(self._path, writable=True)))
            with locks.alone(DOOR, self._wait_seconds):
                if not locks.is_taken(IN_USE) and lineage.has_foreign_log(self._path, locks.descriptor):
                    lineage.set_log_aside(self._path)
                db = undo.enter_context(closing(connect(self._path, self._wait_seconds)))
                create_if_blank(db)
                require_gallery(db, self._path)
                db.execute("PRAGMA journal_mode = WAL")
                db.execute("SELECT 1 FROM sqlite_master").fetchall()  # the first read sets up NAME-shm
                index_locks = undo.enter_context(closing(Locks(f"{self._path}-shm", writable=False)))
                index_locks.share(INDEX_IN_USE, self._wait_seconds)
                locks.share(IN_USE, self._wait_seconds)
                self._sessions_opened += 1
            undo.pop_all()
        return _Session(db, locks, index_locks)

    def _drop_inherited(self) -> None:
        """After a fork that Python was not told of, as in some web servers: close the parent's sessions."""
        process = os.getpid()
        if self._process == process or not self._idle:
            self._process = process
            return
        with closing(Locks(self._path, writable=False)) as own:
            own.share(IN_USE, self._wait_seconds)  # so that closing them cannot delete the log
            while session := self._idle_session():
                session.db.close()
                session.index_locks.close()  # not unlocked, which would unlock them for the parent too
                session.locks.close()
        self._process = process

    def _is_same_file(self) -> bool:
        try:
            return os.path.samestat(os.stat(self._path), self._identity)
        except FileNotFoundError:
            return False

    def _require_same_file(self) -> None:
        if not self._is_same_file():
            raise RunError(
                f"{self._path} was moved, deleted or replaced while it was open, so changes to it would be "
                "lost. Put it back, or open the gallery again."
            )

    def _after_write(self, session: _Session, erased: bool) -> None:
        is_full = log_reaches(self._path, EMPTY_LOG_FROM)
        size = log_size(self._path)
        if not is_full:
            self._failed_at = 0
        if is_full and size >= 1.5 * self._failed_at:  # a stuck reader must not slow every write
            patience = INSISTENT_PATIENCE if size >= INSIST_FROM else USUAL_PATIENCE
            truncate = size > 2 * EMPTY_LOG_FROM or os.path.exists(self._erasure_due)
            self._failed_at = 0 if self._empty_log(session, patience, truncate) else size
        elif erased:
            self._empty_log(session, USUAL_PATIENCE)
        elif os.access(self._erasure_due, os.F_OK):
            self._empty_log(session, RETRY_PATIENCE)

    def _empty_log_unless_busy(self, session: _Session, patience: float) -> None:
        with suppress(TimeoutError), session.locks.writing(patience):
            if self._is_same_file():  # or the log by this name is another file's
                self._empty_log(session, patience)

    def _empty_log(self, session: _Session, patience: float, truncate: bool = True) -> bool:
        every_page = os.path.exists(self._erasure_due) and os.path.getsize(self._erasure_due) > 0
        emptied = checkpoint(self._path, session.db, session.locks, patience, truncate, every_page)
        if emptied:
            Path(self._erasure_due).unlink(missing_ok=True)
        return emptied


def _close(session: _Session) -> None:
    with ExitStack() as afterwards:
        afterwards.callback(session.locks.close)
        afterwards.callback(session.index_locks.close)
        with suppress(TimeoutError):  # without the door, two that close at once might both leave the log
            afterwards.enter_context(session.locks.alone(DOOR, CLOSING_PATIENCE))
        session.index_locks.unlock(INDEX_IN_USE)
        session.locks.unlock(IN_USE)
        session.db.close()
