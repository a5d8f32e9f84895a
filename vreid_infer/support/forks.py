"""Keeps a fork from cutting work in half.

A child inherits every lock as it stood, but none of the threads that would release it.
"""

import os
import threading
import weakref
from typing import Protocol

WAIT_SECONDS = 60  # only work that itself forks could outlast this


class Releasable(Protocol):
    """Holds something that a child must not inherit, and can take it again when it is next needed."""

    def release(self) -> None:
        """Let go of it."""


class ForkBarrier:
    """A fork waits until no thread is inside `with barrier:`, and keeps others out until it is done."""

    def __init__(self) -> None:
        self._holders: weakref.WeakSet[Releasable] = weakref.WeakSet()
        self._start()
        os.register_at_fork(before=self._before, after_in_parent=self._after, after_in_child=self._start)

    def release_before_forks(self, holder: Releasable) -> None:
        """Have `holder.release()` called before each fork, for as long as the holder lives."""
        with self._changed:
            self._holders.add(holder)

    def __enter__(self) -> None:
        with self._lock:
            while self._forks:
                self._changed.wait()
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._forks:
                self._changed.notify_all()

    def _start(self) -> None:
        self._lock = threading.RLock()  # quicker to take by itself than through the condition
        self._changed = threading.Condition(self._lock)
        self._inside = 0
        self._forks = 0

    def _before(self) -> None:
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: not self._inside, WAIT_SECONDS)
            for holder in list(self._holders):
                holder.release()

    def _after(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()


BARRIER = ForkBarrier()
