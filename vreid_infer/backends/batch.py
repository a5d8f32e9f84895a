"""One batch on its way through preprocessing and a backend."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from vreid_infer.backends.protocol import Backend
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.preprocess import empty_batch, prepare
from vreid_infer.pixels.series import ImageOrError
from vreid_infer.support.arrays import Pixels, Vectors

WORTH_A_POOL_SECONDS = 0.001  # images that each take longer to prepare are shared among threads


class Embedded(NamedTuple):
    """The result of one batch."""

    vectors: Vectors  # (N, D), with NaN in the rows that have an error
    errors: dict[int, ImageError]  # by row


class Batch:
    """Collects up to `capacity` images, each prepared either at once or by the thread that embeds them."""

    def __init__(self, backend: Backend, capacity: int) -> None:
        self.size = 0
        self._backend = backend
        self._pixels = empty_batch(capacity, backend.info)
        self._waiting: deque[tuple[int, ImageOrError]] = deque()
        self._errors: dict[int, ImageError] = {}

    def add(self, image: ImageOrError, may_wait: bool) -> None:
        """Give an image the next row. Unless it `may_wait`, it is read before this returns."""
        if may_wait:
            self._waiting.append((self.size, image))
        else:
            self._prepare(self.size, image)
        self.size += 1

    def embed(self, alone: bool) -> Embedded:
        """Prepare what is waiting, and run the network. A batch that is `alone` may use every core."""
        self._prepare_waiting(self._backend.lanes if alone else 1)

        def run(images: Any) -> Vectors:
            return self._backend.run(np.asarray(images), alone)

        return embed_around_errors(run, self._pixels[: self.size], self._backend.info.dim, self._errors)

    def _prepare_waiting(self, threads: int) -> None:
        """On this thread, until the images prove large enough to be worth others."""
        started = time.perf_counter()
        done = 0
        while self._waiting:
            self._prepare(*self._waiting.popleft())
            done += 1
            seconds_each = (time.perf_counter() - started) / done
            useful_threads = min(threads, len(self._waiting))
            if useful_threads > 1 and seconds_each > WORTH_A_POOL_SECONDS:
                self._prepare_rest_in_pool(useful_threads)

    def _prepare_rest_in_pool(self, threads: int) -> None:
        rows, images = zip(*self._waiting, strict=True)
        self._waiting.clear()
        with ThreadPoolExecutor(threads, thread_name_prefix="vreid") as pool:
            list(pool.map(self._prepare, rows, images))

    def _prepare(self, row: int, image: ImageOrError) -> None:
        if isinstance(image, ImageError):
            self._errors[row] = image
            return
        try:
            prepare(image, self._backend.info, self._pixels[row])
        except ImageError as error:
            self._errors[row] = error


def embed_around_errors(
    run: Callable[[Any], Vectors], inputs: Pixels | Sequence[object], dim: int, errors: dict[int, ImageError]
) -> Embedded:
    """The (N, dim) result for N inputs. `run` gets them as they are, or a list of those without an error."""
    if not errors:
        return Embedded(run(inputs), errors)
    vectors = np.full((len(inputs), dim), np.nan, np.float32)
    usable = [row for row in range(len(inputs)) if row not in errors]
    if usable:
        vectors[usable] = run([inputs[row] for row in usable])
    return Embedded(vectors, errors)
