"""Streams images through preprocessing and a backend, in order and in bounded memory.

Each lane decodes, prepares and embeds a whole batch, so one lane's preprocessing overlaps
another's inference, and no lane waits for the others between layers.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, count, islice

import numpy as np

from vreid_infer.arrays import Vectors
from vreid_infer.backend import Backend
from vreid_infer.images import ImageError, ImageInput
from vreid_infer.preprocess import empty_batch, prepare

Item = ImageInput | ImageError  # an error stands in for a box that gave no crop


class _Batch:
    def __init__(self, backend: Backend, start: int, capacity: int, bgr: bool) -> None:
        self.backend, self.start, self.bgr = backend, start, bgr
        self.pixels = empty_batch(capacity, backend.info)
        self.size = 0
        self.waiting: list[tuple[int, Item]] = []
        self.errors: dict[int, ImageError] = {}

    def add(self, item: Item, may_wait: bool) -> None:
        if may_wait:
            self.waiting.append((self.size, item))
        else:
            self._prepare(self.size, item)
        self.size += 1

    def embed(self, noun: str, tolerant: bool, alone: bool) -> Vectors:
        for row, item in self.waiting:
            self._prepare(row, item)
        if self.errors and not tolerant:
            row = min(self.errors)
            raise ImageError(f"{noun} {self.start + row}: {self.errors[row]}") from self.errors[row].__cause__
        vectors = self.backend.run(self.pixels[: self.size], alone)
        # Written so that NaN fails too.
        broken = np.flatnonzero(~(np.abs(np.einsum("ij,ij->i", vectors, vectors) - 1) < 0.01))
        if rows := [row for row in broken if row not in self.errors]:
            raise RuntimeError(
                f"{noun} {self.start + rows[0]}: expected a unit vector, but the model's output is "
                "non-finite or of another length. The model is damaged: export it again."
            )
        if self.errors:
            vectors[list(self.errors)] = np.nan
        return vectors

    def _prepare(self, row: int, item: Item) -> None:
        try:
            if isinstance(item, ImageError):
                raise item
            prepare(item, self.backend.info, self.pixels[row], self.bgr)
        except ImageError as error:
            self.errors[row] = error
            self.pixels[row] = 0


def stream(
    backend: Backend, items: Iterable[Item], bgr: bool = True, noun: str = "image", tolerant: bool = False
) -> Iterator[Vectors]:
    """Yield the vectors of consecutive batches. `noun` is what errors call an item."""
    batches = _batches(backend, items, bgr)
    head = list(islice(batches, 2))
    if len(head) < 2 or backend.lanes == 1:
        for batch in chain(head, batches):
            yield batch.embed(noun, tolerant, alone=True)
        return
    # A pool for each call costs microseconds, and leaves no threads behind to break a fork.
    pool = ThreadPoolExecutor(backend.lanes, thread_name_prefix="vreid")
    running: deque[Future[Vectors]] = deque()
    try:
        for batch in chain(head, batches):
            running.append(pool.submit(batch.embed, noun, tolerant, False))
            if len(running) > 2 * backend.lanes:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def collect(blocks: Iterable[Vectors], dim: int) -> Vectors:
    """The blocks as one array."""
    rows = bytearray()  # grows in place; concatenating would hold every row twice
    for block in blocks:
        rows += block.data
    return np.frombuffer(rows, np.float32).reshape(-1, dim)


def _batches(backend: Backend, items: Iterable[Item], bgr: bool) -> Iterator[_Batch]:
    size = backend.batch_size
    if isinstance(items, Sized) and len(items) and backend.device == "cpu":
        rounds = -(-len(items) // (size * backend.lanes))
        size = -(-len(items) // (rounds * backend.lanes))  # the same share for each lane
    # A generator may reuse its buffer or close its image, so those are prepared before it resumes.
    stable: tuple[type, ...] = (str, os.PathLike, bytes)
    if isinstance(items, (list, tuple, np.ndarray)):
        stable += (np.ndarray,)
    remaining = iter(items)
    for start in count(0, size):
        batch = _Batch(backend, start, size, bgr)
        for item in islice(remaining, size):
            batch.add(item, may_wait=isinstance(item, stable))
        if not batch.size:
            return
        yield batch
