"""One request, from encoded crops to matches, and where its time goes."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from vreid_infer.backends.cuda import driver
from vreid_infer.backends.pipeline import embed_all
from vreid_infer.backends.protocol import Backend, Cropper
from vreid_infer.bench.timing import Latency, time_in_turns
from vreid_infer.models.record import ModelInfo
from vreid_infer.pixels.crops import Crops
from vreid_infer.pixels.images import load
from vreid_infer.pixels.preprocess import as_input, empty_batch, prepare
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.support.devices import parse_device

MATCHES = 10


@dataclass(frozen=True)
class Split:
    """Milliseconds of a median request. Work that cores share counts once."""

    decoding: float
    preprocessing: float  # on the host; what a GPU does counts as its network
    transfer: float
    network: float
    ranking: float
    other: float  # Python, and cores that wait for each other


class Stopwatch:
    """A backend that notes how long each thread spends in another."""

    def __init__(self, backend: Backend) -> None:
        self.info = backend.info
        self.device = backend.device
        self.batch_size = backend.batch_size
        self.lanes = backend.lanes
        self.gpu = parse_device(backend.device).gpu
        self.cropper: Cropper | None = self if backend.cropper else None
        self._backend: Any = backend
        self._runs = list[tuple[int, float]]()

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        """Run the other backend, and note the time."""
        return self._timed(self._backend.run, batch, alone)

    def run_crops(self, crops: Crops) -> Vectors:
        """The same for crops."""
        return self._timed(self._backend.cropper.run_crops, crops)

    def read(self) -> tuple[float, int]:
        """The mean seconds of the threads that ran since the last reading, and their number."""
        runs, self._runs = self._runs, []
        threads = len({thread for thread, _ in runs})
        return sum(seconds for _, seconds in runs) / threads, threads

    def _timed(self, run: Callable[..., Vectors], *arguments: object) -> Vectors:
        start = time.perf_counter()
        vectors = run(*arguments)
        self._runs.append((threading.get_ident(), time.perf_counter() - start))
        return vectors


class Requests:
    """The timed call: call n embeds the nth `batch` of the encoded files, and searches for each."""

    def __init__(self, backend: Backend, files: Sequence[bytes], batch: int, gallery: Gallery) -> None:
        self._watch = Stopwatch(backend)
        self._files = files
        self._batch = batch
        self._gallery = gallery
        self._records: list[tuple[float, int, float]] = []

    def __call__(self, number: int) -> None:
        """Make request `number`. A negative one warms up, and is not recorded."""
        first = number * self._batch
        vectors = embed_all(
            self._watch, [self._files[n % len(self._files)] for n in range(first, first + self._batch)]
        )
        start = time.perf_counter()
        self._gallery.search(vectors, MATCHES)
        record = (*self._watch.read(), time.perf_counter() - start)
        if number >= 0:
            self._records.append(record)

    def split(self, latency: Latency, per_image: tuple[float, float], transfer: float) -> Split:
        """Divide a median request, given the results of `time_preparation` and `time_transfer`."""
        backend, lanes, ranking = map(median, zip(*self._records, strict=True))
        decoding = per_image[0] * self._batch / lanes
        preprocessing = 0.0 if self._watch.cropper else per_image[1] * self._batch / lanes
        transfer = min(transfer, 1000 * backend)
        parts = decoding, preprocessing, transfer, 1000 * backend - transfer, 1000 * ranking
        return Split(*parts, max(0.0, latency.p50 - sum(parts)))


def time_preparation(files: Sequence[bytes], info: ModelInfo) -> tuple[float, float]:
    """One core's mean milliseconds to decode a file, and to resize and enhance it."""
    decoding = []
    preprocessing = []
    slot = empty_batch(1, info)[0]
    for file in files:
        start = time.perf_counter()
        pixels = load(file)
        middle = time.perf_counter()
        prepare(pixels, info, slot)
        decoding.append(middle - start)
        preprocessing.append(time.perf_counter() - middle)
    return Latency.of(decoding).mean, Latency.of(preprocessing).mean


def time_transfer(gpu: int, info: ModelInfo, batch: int) -> float:
    """Median milliseconds to copy a batch to the GPU and its vectors back, through pinned memory."""
    device = driver.get_device(gpu)
    example = as_input(empty_batch(batch, info), info)
    with device.current(), closing(driver.Resources(device)) as resources:
        stream = resources.stream()
        pixels = resources.pinned(example.shape, example.dtype)
        vectors = resources.pinned((batch, info.dim), np.float32)
        memory = resources.memory(max(pixels.nbytes, vectors.nbytes))

        def copy(number: int) -> None:
            pixels[:] = example
            driver.call("cuMemcpyHtoDAsync", memory, pixels.ctypes.data, pixels.nbytes, stream)
            driver.call("cuMemcpyDtoHAsync", vectors.ctypes.data, memory, vectors.nbytes, stream)
            driver.call("cuStreamSynchronize", stream)

        return time_in_turns({"copy": copy}, rounds=1, burst=20)["copy"].p50
