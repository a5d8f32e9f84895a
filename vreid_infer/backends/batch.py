"""One batch on its way through preprocessing and a backend."""

import time
from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from vreid_infer.backends.frames import host_pixels
from vreid_infer.backends.protocol import Backend
from vreid_infer.pixels.crops import Picture
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.images import ImageInput
from vreid_infer.pixels.preprocess import empty_batch, prepare
from vreid_infer.pixels.series import ImageOrError
from vreid_infer.support.arrays import Vectors

WORTH_A_POOL_SECONDS = 0.001  # images that each take longer to prepare are shared among threads


class Embedded(NamedTuple):
    """The result of one batch."""

    vectors: Vectors  # (N, D), with NaN in the rows that have an error
    errors: dict[int, ImageError]  # by row


class Batch(ABC):
    """Collects images, each prepared either at once or by the thread that embeds them."""

    def __init__(self, backend: Backend) -> None:
        self.size = 0
        self._backend = backend
        self._waiting: deque[tuple[int, ImageOrError]] = deque()
        self._errors: dict[int, ImageError] = {}

    def add(self, image: ImageOrError, may_wait: bool) -> None:
        """Give an image the next row. Unless it `may_wait`, it is read before this returns."""
        if may_wait:
            self._waiting.append((self.size, image))
        else:
            self._prepare(self.size, image, persists=False)
        self.size += 1

    @abstractmethod
    def embed(self, alone: bool) -> Embedded:
        """Prepare what is waiting, and run the network. A batch that is `alone` may use every core."""

    @abstractmethod
    def _take(self, row: int, image: ImageInput | Picture, persists: bool) -> None:
        """Prepare one image, or raise `ImageError`. Unless it `persists`, keep no view of it."""

    def _prepare_waiting(self, alone: bool) -> None:
        """On this thread, until the images prove large enough to be worth others."""
        threads = self._backend.lanes if alone else 1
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

    def _prepare(self, row: int, image: ImageOrError, persists: bool = True) -> None:
        if isinstance(image, ImageError):
            self._errors[row] = image
            return
        try:
            self._take(row, image, persists)
        except ImageError as error:
            self._errors[row] = error


class HostBatch(Batch):
    """A `Batch` of up to `capacity` images, which the host resizes and enhances."""

    def __init__(self, backend: Backend, capacity: int) -> None:
        super().__init__(backend)
        self._pixels = empty_batch(capacity, backend.info)

    def embed(self, alone: bool) -> Embedded:
        """Prepare what is waiting, and run the network. A batch that is `alone` may use every core."""
        self._prepare_waiting(alone)
        pixels = self._pixels[: self.size]
        if not self._errors:
            return Embedded(self._backend.run(pixels, alone), self._errors)
        vectors = np.full((self.size, self._backend.info.dim), np.nan, np.float32)
        usable = [row for row in range(self.size) if row not in self._errors]
        if usable:
            vectors[usable] = self._backend.run(pixels[usable], alone)
        return Embedded(vectors, self._errors)

    def _take(self, row: int, image: ImageInput | Picture, persists: bool) -> None:
        prepare(host_pixels(image), self._backend.info, self._pixels[row])
