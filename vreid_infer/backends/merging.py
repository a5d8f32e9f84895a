"""Merges the small batches of concurrent callers into full ones.

There is no thread of its own: the caller that opens a batch waits for others, runs it and
hands out the rows. Images are prepared before they arrive, so a bad one fails only its caller.
"""

import queue
import threading
from concurrent.futures import Future

import numpy as np

from vreid_infer.backends.loading import Backend
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.support.errors import InputError

MAX_WAIT_SECONDS = 10


class _Group:
    def __init__(self) -> None:
        self.parts: list[Pixels] = []
        self.size = 0
        self.full = threading.Event()
        self.result: Future[Vectors] = Future()


class MergingBackend:
    def __init__(self, backend: Backend, wait: float, capacity: int) -> None:
        if not 0 <= wait <= MAX_WAIT_SECONDS or capacity < 1:
            raise InputError(
                f"expected merge_wait of 0 to 10 seconds and merge_queue from 1, got {wait} and {capacity}"
            )
        self.info, self.device = backend.info, backend.device
        self.batch_size, self.lanes = backend.batch_size, backend.lanes
        self._backend, self._wait, self._capacity = backend, wait, capacity
        self._lock, self._turns = threading.Lock(), threading.Semaphore(backend.lanes)
        self._open: _Group | None = None
        self._queued = 0

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        with self._lock:
            if self._queued and self._queued + len(batch) > self._capacity:
                raise queue.Full(
                    f"{self._queued} images are waiting already. Try later, or raise merge_queue."
                )
            if self._open and self._open.size + len(batch) > self.batch_size:
                self._close(self._open)
            group = self._open = self._open or _Group()
            start = group.size
            group.parts.append(batch)
            group.size += len(batch)
            self._queued += len(batch)
            if group.size >= self.batch_size:
                self._close(group)
        if not start:
            self._lead(group)
        return group.result.result()[start : start + len(batch)].copy()

    def _lead(self, group: _Group) -> None:
        try:
            group.full.wait(self._wait)
            with self._turns:  # while every lane is busy, the group stays open and fills
                with self._lock:
                    self._close(group)
                    alone = self._queued == group.size
                group.result.set_result(self._backend.run(np.concatenate(group.parts), alone))
        except BaseException as error:  # the others must not wait for ever, even after an interrupt
            group.result.set_exception(error)
        finally:
            with self._lock:
                self._close(group)
                self._queued -= group.size

    def _close(self, group: _Group) -> None:
        group.full.set()
        if self._open is group:
            self._open = None
