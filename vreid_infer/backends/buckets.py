"""What the GPU backends share: splitting batches, padding them to a few sizes, and taking turns.

CUDA graphs and tuned kernels each serve one shape, so a batch runs as the next power of two: its bucket.
The extra rows hold old pictures; no row depends on another, and their vectors are dropped.
"""

import queue
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from vreid_infer.backends.cuda.frames import DeviceImage
from vreid_infer.models.conventions import FLOAT_TARGETS
from vreid_infer.models.record import ModelInfo
from vreid_infer.support.arrays import Pixels, Vectors

BATCH_PIXELS = 2**22
LARGEST_DEFAULT_BATCH = 64
MAX_LANES = 4


class Slot(Protocol):
    """Buffers and a stream that serve one batch at a time."""

    def run(self, batch: Pixels, bucket: int) -> Vectors:
        """The vectors of `batch`, computed at the batch size `bucket`, in a new array."""

    def run_crops(self, crops: Sequence[DeviceImage], bucket: int) -> Vectors:
        """The same for crops in GPU memory, which it resizes there."""


class GpuBackend:
    """A `Backend` whose calls each take a free slot. With two, one copies while the other computes."""

    def __init__(
        self, info: ModelInfo, gpu: int, threads: int, batch_size: int, slots: Sequence[Slot]
    ) -> None:
        self.info = info
        self.device = f"cuda:{gpu}"
        self.batch_size = batch_size
        self.lanes = min(threads, MAX_LANES)
        self._buckets = bucket_sizes(info, batch_size)
        self._free: queue.LifoQueue[Slot] = queue.LifoQueue()  # one caller keeps to one warm slot
        for slot in slots:
            self._free.put(slot)

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        """The (N, D) vectors of a prepared batch of any length."""
        return self._in_buckets(batch, lambda slot, part, bucket: slot.run(part, bucket))

    def reads(self, frame: DeviceImage) -> bool:
        """Whether this frame is on the backend's GPU, and the crop kernel does all that the model needs."""
        info = self.info
        height, width, _ = info.shape
        takes_plain_pixels = not info.host_retinex and info.target not in FLOAT_TARGETS
        kernel_suffices = takes_plain_pixels and info.resize == "bilinear" and height == width
        return kernel_suffices and self.device == f"cuda:{frame.gpu}"

    def run_crops(self, crops: Sequence[DeviceImage]) -> Vectors:
        """The (N, D) vectors of RGB crops of any size, from a frame that this backend `reads`."""
        return self._in_buckets(crops, lambda slot, part, bucket: slot.run_crops(part, bucket))

    def _in_buckets(self, images: Any, run: Callable[[Slot, Any, int], Vectors]) -> Vectors:
        results = []
        slot = self._free.get()
        try:
            for start in range(0, len(images), self.batch_size):
                part = images[start : start + self.batch_size]
                bucket = min(size for size in self._buckets if size >= len(part))
                results.append(run(slot, part, bucket))
        finally:
            self._free.put(slot)
        return results[0] if len(results) == 1 else np.vstack(results)


def bucket_sizes(info: ModelInfo, batch_size: int) -> list[int]:
    """`batch_size` and the powers of two below it. The largest is first, so that its memory serves all."""
    if info.fixed_batch:
        return [info.fixed_batch]
    return [batch_size, *(2**power for power in reversed(range((batch_size - 1).bit_length())))]


def default_batch_size(info: ModelInfo) -> int:
    """The largest batch on a GPU: 64, or the smaller power of two that keeps to 4 million pixels."""
    fitting = max(1, BATCH_PIXELS // info.size**2)
    previous_power_of_two = 1 << (fitting.bit_length() - 1)
    return info.fixed_batch or min(LARGEST_DEFAULT_BATCH, previous_power_of_two)
