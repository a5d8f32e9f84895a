"""A gallery's file that this process may not write, or whose folder it may not write in."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NoReturn

from vreid_infer.retrieval.storage.lineage import has_foreign_log
from vreid_infer.retrieval.storage.locks import IN_USE, Locks
from vreid_infer.retrieval.storage.log_file import log_size
from vreid_infer.retrieval.storage.schema import Db, connect, require_gallery


class ReadOnlyFile:
    """Connects anew for each read, since another user may begin or stop writing at any time."""

    def __init__(self, path: Path, wait_seconds: float) -> None:
        self._path = str(path)
        self._wait_seconds = wait_seconds
        self._anchor = os.open(path, os.O_RDONLY)  # so that no other file can get its identity

    def version(self) -> None:
        """Only a transaction can tell whether the gallery has changed."""

    @contextmanager
    def reading(self) -> Iterator[Db]:
        """Yield a connection that sees one state of the gallery."""
        with closing(Locks(self._path, writable=False)) as locks:
            if not os.path.sameopenfile(locks.descriptor, self._anchor):
                raise FileNotFoundError(f"{self._path} was replaced while it was open. Open it again.")
            locks.share(IN_USE, self._wait_seconds)
            locks.begin_reading()
            with closing(connect(self._path, self._wait_seconds, self._options(locks))) as db:
                db.execute("BEGIN")
                require_gallery(db, self._path)
                yield db

    def writing(self, erasing: bool) -> NoReturn:
        """Refuse."""
        raise PermissionError(
            f"{self._path}: the gallery or its folder is read-only, so it can only be searched. "
            "Change the permissions, or work on a copy."
        )

    def release(self) -> None:
        """Nothing is held between reads."""

    def close(self) -> None:
        """Let go of the file."""
        os.close(self._anchor)

    def _options(self, locks: Locks) -> str:
        if not log_size(self._path) or has_foreign_log(self._path, locks.descriptor):
            return "immutable=1"  # the file alone, which no writer changes until this reader has left
        if os.path.exists(f"{self._path}-shm"):
            return "mode=ro&readonly_shm=1"
        return "mode=ro&vfs=unix-none"
