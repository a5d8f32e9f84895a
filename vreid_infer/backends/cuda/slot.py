"""A stream with its buffers and a CUDA graph for each bucket, around any runtime that can enqueue work."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from vreid_infer import _native
from vreid_infer.backends.cuda import driver, graphs, kernels
from vreid_infer.backends.cuda.buckets import Part, bucket_sizes, fastest_parts
from vreid_infer.backends.cuda.graphs import Enqueue
from vreid_infer.backends.cuda.leases import Lease
from vreid_infer.backends.cuda.replays import Ready, ready_buckets
from vreid_infer.backends.cuda.vectors import GpuVectors
from vreid_infer.models.record import ModelInfo
from vreid_infer.pixels.crops import Crops, Picture
from vreid_infer.pixels.preprocess import as_input, empty_batch, resized
from vreid_infer.support.arrays import Pixels, Vectors

STAGING_BYTES = 2**25  # holds a 4K frame
NAN_BYTE = 0xFF

Table = NDArray[np.void]


class Slot:
    """Serves one call at a time. Its runtime reads the GPU address `input` and writes `output`, on `stream`.

    The device must be current for every method.
    """

    def __init__(self, resources: driver.Resources, stream: int, info: ModelInfo, batch_size: int) -> None:
        example = as_input(empty_batch(0, info), info)
        self.info = info
        self.batch_size = batch_size
        self.stream = stream
        self.input_type = example.dtype
        self.image_shape = example.shape[1:]
        self.buckets: dict[int, Ready] = {}
        self._resources = resources
        self._image_bytes = int(np.prod(self.image_shape)) * example.itemsize
        self._vectors = resources.pinned((batch_size, info.dim), np.float32)
        self._vectors_address = self._vectors.ctypes.data
        self._row_bytes = self._vectors[0].nbytes
        self.input = resources.memory(batch_size * self._image_bytes)
        self.output = resources.memory(self._vectors.nbytes)
        self._pinned = resources.pinned((max(STAGING_BYTES, batch_size * self._image_bytes),), np.uint8)
        self._staged = resources.memory(self._pinned.size)
        self._event = resources.event()

    def prepare(
        self, runner: Callable[[int], Enqueue], record: Callable[[Enqueue], Enqueue | None] | None = None
    ) -> None:
        """Record what `runner` gives for each bucket, by the driver or else by the runtime's own `record`.

        All are recorded before serving starts, since another thread's wait for the device breaks a recording.
        """
        noise = np.random.default_rng(0).integers(0, 256, (self.batch_size, *self.info.shape), np.uint8)
        self._pin(noise)
        self._upload(Part(0, self.batch_size, self.batch_size))
        record = record or partial(graphs.record, self._resources, self.stream)
        self.buckets = ready_buckets(
            bucket_sizes(self.info, self.batch_size), runner, record, self._run_as_it_is
        )
        self._plans = fastest_parts({size: ready.seconds for size, ready in self.buckets.items()})
        self._resources.on_close(self.buckets.clear)
        self._resources.on_close(partial(driver.call, "cuStreamSynchronize", self.stream))

    def run(self, batch: Pixels) -> Vectors:
        """The (N, D) vectors of a prepared batch of any length."""
        vectors = np.empty((len(batch), self.info.dim), np.float32)
        for start in range(0, len(batch), self.batch_size):
            images = batch[start : start + self.batch_size]
            self._pin(images)
            for part in self._plans[len(images)]:
                self._upload(part)
                self._infer(part, self._vectors_address)
            vectors[start : start + len(images)] = self._fetched(len(images))
        return vectors

    def run_crops(self, crops: Crops) -> Vectors:
        """The (N, D) vectors of crops on the host or on this GPU, which it resizes there."""
        vectors = np.empty((len(crops), self.info.dim), np.float32)
        for start, table in self._on_the_gpu(crops):
            for part in self._plans[len(table)]:
                self._resize(table, part)
                self._infer(part, self._vectors_address)
            vectors[start : start + len(table)] = self._fetched(len(table))
        return vectors

    def run_crops_on_gpu(self, crops: Crops, failed_rows: Iterable[int]) -> GpuVectors:
        """The same in GPU memory, with NaN in `failed_rows`. It waits until the crops are read, no longer."""
        lease = Lease(self._resources.device, len(crops) * self._row_bytes, self.stream)
        for start, table in self._on_the_gpu(crops):
            for part in self._plans[len(table)]:
                self._resize(table, part)
                driver.call("cuEventRecord", self._event, self.stream)
                self._infer(part, lease.address + start * self._row_bytes)
            driver.call("cuEventSynchronize", self._event)
        for row in failed_rows:
            address = lease.address + row * self._row_bytes
            driver.call("cuMemsetD8Async", address, NAN_BYTE, self._row_bytes, self.stream)
        lease.written()
        return GpuVectors(lease, (len(crops), self.info.dim))

    def _on_the_gpu(self, crops: Crops) -> Iterator[tuple[int, Table]]:
        """Yield batches of crops, and their first rows, uploading those of the host.

        The caller waits until a batch has been read before it takes the next, which may overwrite it.
        """
        for producer in {stream for picture in crops.pictures for stream in picture.streams}:
            driver.follow(self.stream, producer, self._event)
        needs_uploads = any(picture.gpu is None for picture in crops.pictures)
        first = 0
        while first < len(crops):
            staged = self._stage(crops.table[first:].copy()) if needs_uploads else crops.table
            for start in range(0, len(staged), self.batch_size):
                yield first + start, staged[start : start + self.batch_size]
            first += len(staged)

    def _stage(self, table: Table) -> Table:
        """The leading crops, and at least one, with the pixels of those on the host sent in one upload."""
        ready, size = _native.stage_crops(table, self._pinned, self._staged)
        if not ready:  # the first is larger than the buffer
            height, width, _ = self.info.shape
            smaller = Crops.whole([Picture.of(resized(_native.read_crops(table[:1])[0], width, height))])
            return self._stage(smaller.table)
        if size:
            driver.call("cuMemcpyHtoDAsync", self._staged, self._pinned.ctypes.data, size, self.stream)
        return table[:ready]

    def _resize(self, table: Table, part: Part) -> None:
        rows = table[part.start : part.start + part.size]
        kernels.resize_crops(self._resources.device, self.stream, rows, self.input, self.info.shape)

    def _pin(self, batch: Pixels) -> None:
        pinned = self._pinned[: len(batch) * self._image_bytes].view(self.input_type)
        pinned.reshape(-1, *self.image_shape)[:] = as_input(batch, self.info)

    def _upload(self, part: Part) -> None:
        source = self._pinned.ctypes.data + part.start * self._image_bytes
        driver.call("cuMemcpyHtoDAsync", self.input, source, part.size * self._image_bytes, self.stream)

    def _infer(self, part: Part, results: int) -> None:
        """Enqueue the network, and the copy of its vectors into their rows of `results`."""
        self.buckets[part.bucket].enqueue()
        rows = results + part.start * self._row_bytes
        driver.call("cuMemcpyAsync", rows, self.output, part.size * self._row_bytes, self.stream)

    def _fetched(self, count: int) -> Vectors:
        driver.call("cuStreamSynchronize", self.stream)
        return self._vectors[:count]

    def _run_as_it_is(self, enqueue: Enqueue, count: int) -> Vectors:
        driver.call("cuMemsetD8Async", self.output, 0, self._vectors.nbytes, self.stream)
        enqueue()
        driver.call("cuMemcpyAsync", self._vectors_address, self.output, count * self._row_bytes, self.stream)
        return self._fetched(count).copy()
