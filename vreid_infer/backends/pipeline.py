"""Streams images through preprocessing and a backend, in order and in bounded memory.

Each lane decodes, prepares and embeds a whole batch, so one lane's preprocessing overlaps
another's inference, and no lane waits for the others between layers.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, count, islice

import numpy as np

from vreid_infer.backends.buckets import CroppingBackend
from vreid_infer.backends.cuda.frames import DeviceImage
from vreid_infer.backends.loading import MAX_THREADS_IN_A_BATCH, Backend
from vreid_infer.pixels.images import ImageError, ImageInput
from vreid_infer.pixels.preprocess import empty_batch, prepare
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.errors import RunError

SERIAL_SHARE = 0.09  # of the network, which threads that share one batch cannot divide
LANE_COST = 0.05  # of a full batch: starting a thread, which reads the weights for itself
WORTH_A_POOL_SECONDS = 0.001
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
        self._prepare_waiting(self.backend.lanes if alone else 1)
        return _checked(
            lambda: self.backend.run(self.pixels[: self.size], alone), self.errors, self.start, noun, tolerant
        )

    def _prepare_waiting(self, threads: int) -> None:
        """On this thread, until the images prove large enough to be worth others."""
        start = time.perf_counter()
        for done, (row, item) in enumerate(self.waiting, 1):
            self._prepare(row, item)
            left, each = len(self.waiting) - done, (time.perf_counter() - start) / done
            if min(threads, left) > 1 and each > WORTH_A_POOL_SECONDS:
                with ThreadPoolExecutor(min(threads, left), thread_name_prefix="vreid") as pool:
                    list(pool.map(self._prepare, *zip(*self.waiting[done:], strict=True)))
                return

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
    if len(head) < 2 or backend.lanes == 1 or _better_shared(backend, items):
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


def embed_on_device(
    backend: CroppingBackend,
    frame: DeviceImage,
    crops: list[DeviceImage | ImageError],
    bgr: bool,
    tolerant: bool,
) -> Iterator[Vectors]:
    """Yield the vectors of crops that the backend reads straight from GPU memory."""
    errors = {row: crop for row, crop in enumerate(crops) if isinstance(crop, ImageError)}
    usable = [frame[0:1, 0:1] if isinstance(crop, ImageError) else crop for crop in crops]
    if usable:
        yield _checked(lambda: backend.run_crops(usable, bgr), errors, 0, "box", tolerant)


def embed_all(backend: Backend, items: Iterable[Item]) -> Vectors:
    return collect(stream(backend, items), backend.info.dim)


def collect(blocks: Iterable[Vectors], dim: int) -> Vectors:
    """The blocks as one array."""
    rows = bytearray()  # grows in place; concatenating would hold every row twice
    for block in blocks:
        rows += block.data
    return np.frombuffer(rows, np.float32).reshape(-1, dim)


def _better_shared(backend: Backend, items: Iterable[Item]) -> bool:
    """Whether these are so few, or divide so unevenly, that sharing each batch among the cores is faster."""
    if not isinstance(items, Sized) or backend.device != "cpu":
        return False
    lanes = min(backend.lanes, MAX_THREADS_IN_A_BATCH)
    speed_up = lanes / (1 + SERIAL_SHARE * (lanes - 1))
    return len(items) / speed_up < -(-len(items) // backend.lanes) + LANE_COST * backend.batch_size


def _batches(backend: Backend, items: Iterable[Item], bgr: bool) -> Iterator[_Batch]:
    size = backend.batch_size
    if (
        isinstance(items, Sized)
        and len(items)
        and backend.device == "cpu"
        and not (backend.info.fixed_batch or _better_shared(backend, items))
    ):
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


def _checked(
    run: Callable[[], Vectors], errors: dict[int, ImageError], start: int, noun: str, tolerant: bool
) -> Vectors:
    """The result of `run`, given the rows whose input failed. Row 0 is item number `start`."""
    if errors and not tolerant:
        row = min(errors)
        raise ImageError(f"{noun} {start + row}: {errors[row]}") from errors[row].__cause__
    vectors = run()
    is_unit = np.abs(np.einsum("ij,ij->i", vectors, vectors) - 1) < 0.01  # false for NaN too
    if rows := [row for row, good in enumerate(is_unit.tolist()) if not good and row not in errors]:
        raise RunError(
            f"{noun} {start + rows[0]}: expected a unit vector, but the model's output is non-finite "
            "or of another length. The model is damaged or overflows: export it again, in FP32."
        )
    if errors:
        vectors[list(errors)] = np.nan
    return vectors
