"""Merges the small batches of concurrent callers into full ones.

There is no thread of its own: the caller that opens a batch waits for others, runs it and
hands out the rows. Images are prepared before they arrive, so a bad one fails only its caller.
"""

import math
import queue
import threading
from concurrent.futures import Future
from typing import Any

import numpy as np

from vreid_infer.backends.protocol import Backend, Cropper
from vreid_infer.pixels.crops import Crops
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.support.checks import require_number
from vreid_infer.support.devices import parse_device

MAX_WAIT_SECONDS = 10


class _Group:
    """The callers' batches that will run as one."""

    def __init__(self) -> None:
        self.parts: list[Any] = []  # prepared batches, or else all `Crops`
        self.size = 0
        self.ready = threading.Event()  # set once there is nobody left to wait for
        self.result: Future[Vectors] = Future()


class MergingBackend:
    """A `Backend` around another, whose calls wait up to `wait` seconds for others to share their batch.

    They wait only while fewer calls are under way than were at once during the last batch. So a lone caller
    waits only once. Once `capacity` images are waiting, further calls raise `queue.Full`.
    """

    def __init__(self, backend: Backend, wait: float, capacity: int) -> None:
        require_number("merge_wait, in seconds,", wait, 0, MAX_WAIT_SECONDS)
        require_number("merge_queue", capacity, 1, math.inf)
        self.info = backend.info
        self.device = backend.device
        self.gpu = parse_device(backend.device).gpu
        self.batch_size = backend.batch_size
        # One call runs no more batches at once than the queue holds, or it would refuse itself.
        self.lanes = max(1, int(min(backend.lanes, capacity / backend.batch_size)))
        self._backend = backend
        self._wait = wait
        self._capacity = capacity
        self._free_lanes = threading.Semaphore(backend.lanes)
        self._lock = threading.Lock()  # guards the fields below, and the open group
        self._open: _Group | None = None
        self._queued = 0  # images
        self._calls = 0  # under way now
        self._most_calls = 0  # under way at once, since a batch last ended
        self._expected_calls = math.inf

    @property
    def cropper(self) -> Cropper | None:
        """This backend, if the other takes crops. Then callers give it nothing else."""
        return self if self._backend.cropper else None

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        """The (N, D) vectors of a prepared batch, computed together with those of concurrent calls."""
        return self._share(batch)

    def run_crops(self, crops: Crops) -> Vectors:
        """The same for crops."""
        return self._share(crops)

    def _share(self, batch: Pixels | Crops) -> Vectors:
        group, first_row = self._join(batch)
        if first_row == 0:
            self._lead(group)
        vectors = group.result.result()
        return vectors[first_row : first_row + len(batch)].copy()

    def _join(self, batch: Pixels | Crops) -> tuple[_Group, int]:
        """Put the batch in the open group, or in a new one. Returns that group, and the batch's first row."""
        with self._lock:
            if self._queued and self._queued + len(batch) > self._capacity:
                raise queue.Full(
                    f"{self._queued} images are waiting already. Try later, or raise merge_queue."
                )
            if self._open and self._open.size + len(batch) > self.batch_size:
                self._close(self._open)
            if self._open is None:
                self._open = _Group()
            group = self._open
            first_row = group.size
            group.parts.append(batch)
            group.size += len(batch)
            self._queued += len(batch)
            self._calls += 1
            self._most_calls = max(self._most_calls, self._calls)
            if group.size >= self.batch_size:
                self._close(group)
            elif self._calls >= self._expected_calls:
                group.ready.set()
        return group, first_row

    def _lead(self, group: _Group) -> None:
        try:
            try:
                group.ready.wait(self._wait)
                with self._free_lanes:  # while every lane is busy, the group stays open and fills
                    with self._lock:
                        self._close(group)
                        alone = self._queued == group.size
                    vectors = self._run_as_one(group.parts, alone)
            finally:  # before anyone wakes, or its next batch would find this one still counted
                with self._lock:
                    self._close(group)
                    self._queued -= group.size
                    self._calls -= len(group.parts)
                    self._expected_calls = self._most_calls
                    self._most_calls = self._calls
            group.result.set_result(vectors)
        except BaseException as error:  # the others must not wait for ever, even after an interrupt
            group.result.set_exception(error)

    def _run_as_one(self, parts: list[Any], alone: bool) -> Vectors:
        if cropper := self._backend.cropper:
            return cropper.run_crops(Crops.join(parts))
        return self._backend.run(np.concatenate(parts), alone)

    def _close(self, group: _Group) -> None:
        group.ready.set()
        if self._open is group:
            self._open = None
