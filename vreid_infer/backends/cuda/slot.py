"""A stream with its buffers and a CUDA graph for each bucket, around any runtime that can enqueue work."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from vreid_infer.backends.cuda import driver, kernels
from vreid_infer.backends.cuda.frames import DeviceImage
from vreid_infer.models.record import ModelInfo
from vreid_infer.pixels.preprocess import as_input, empty_batch
from vreid_infer.support.arrays import Pixels, Vectors

Enqueue = Callable[[], None]  # puts one run of the network on the stream, or raises RunError


class GraphSlot:
    """A `Slot`. Its runtime reads the GPU address `input` and writes `output`, on `stream`."""

    def __init__(self, resources: driver.Resources, stream: int, info: ModelInfo, batch_size: int) -> None:
        self._resources = resources
        self._info = info
        example = as_input(empty_batch(0, info), info)
        self.pixels = resources.pinned((batch_size, *example.shape[1:]), example.dtype)
        self.vectors = resources.pinned((batch_size, info.dim), np.float32)
        self.stream = stream
        self.input = resources.memory(self.pixels.nbytes)
        self.output = resources.memory(self.vectors.nbytes)
        driver.call("cuMemsetD8Async", self.input, 0, self.pixels.nbytes, stream)
        self._buckets: dict[int, tuple[Enqueue, int | None]] = {}

    def capture(self, buckets: Iterable[int], prepare: Callable[[int], Enqueue]) -> None:
        """Record what `prepare` gives for each batch size. One that cannot be recorded is run directly.

        All are recorded before serving starts, since another thread's wait for the device breaks a capture.
        """
        self._resources.on_close(self._buckets.clear)
        for bucket in buckets:
            enqueue = prepare(bucket)
            for _ in range(2):  # the first runs of a shape plan and allocate, which cannot be captured
                enqueue()
            driver.call("cuStreamSynchronize", self.stream)
            self._buckets[bucket] = enqueue, self._resources.graph(self.stream, enqueue)

    def run(self, batch: Pixels, bucket: int) -> Vectors:
        """The (N, D) vectors of a prepared batch, computed at the batch size `bucket`."""
        staged = self.pixels[: len(batch)]
        staged[:] = as_input(batch, self._info)
        with self._resources.device.current():
            driver.call("cuMemcpyHtoDAsync", self.input, staged.ctypes.data, staged.nbytes, self.stream)
            return self._finish(len(batch), bucket)

    def run_crops(self, crops: Sequence[DeviceImage], bucket: int) -> Vectors:
        """The (N, D) vectors of crops in GPU memory, computed at the batch size `bucket`."""
        device = self._resources.device
        with device.current():
            kernels.resize_crops(device, self.stream, crops, self.input, self._info.shape[1])
            return self._finish(len(crops), bucket)

    def _finish(self, count: int, bucket: int) -> Vectors:
        enqueue, graph = self._buckets[bucket]
        if graph:
            driver.call("cuGraphLaunch", graph, self.stream)
        else:
            enqueue()
        vectors = self.vectors[:count]
        driver.call("cuMemcpyDtoHAsync", vectors.ctypes.data, self.output, vectors.nbytes, self.stream)
        driver.call("cuStreamSynchronize", self.stream)
        return vectors.copy()
