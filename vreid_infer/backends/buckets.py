"""What the GPU backends share: splitting batches, padding them to a few sizes, and taking turns.

CUDA graphs and tuned kernels each serve one shape, so a batch runs as the next power of two: its bucket.
The extra rows hold old pictures; no row depends on another, and their vectors are dropped.
"""

import queue
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from vreid_infer.backends.cuda.frames import DeviceImage
from vreid_infer.models.record import ModelInfo
from vreid_infer.support.arrays import Pixels, Vectors

BATCH_PIXELS = 2**22
LARGEST_DEFAULT_BATCH = 64
MAX_LANES = 4


class Slot(Protocol):
    """Buffers and a stream that serve one batch at a time."""

    def run(self, batch: Pixels, bucket: int) -> Vectors:
        """The vectors of `batch`, computed at the batch size `bucket`, in a new array."""


class BucketedBackend:
    """A `Backend` whose calls each take a free slot. With two, one copies while the other computes."""

    def __init__(
        self, info: ModelInfo, gpu: int, threads: int, batch_size: int, slots: Sequence[Slot]
    ) -> None:
        self.info = info
        self.device = f"cuda:{gpu}"
        self.batch_size = batch_size
        self.lanes = min(threads, MAX_LANES)
        self._free: queue.LifoQueue[Slot] = queue.LifoQueue()  # one caller keeps to one warm slot
        for slot in slots:
            self._free.put(slot)

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        """The (N, D) vectors of a prepared batch of any length."""
        return self._in_buckets(batch, lambda slot, part, bucket: slot.run(part, bucket))

    def _in_buckets(self, images: Any, run: Callable[[Any, Any, int], Vectors]) -> Vectors:
        results = []
        slot = self._free.get()
        try:
            for start in range(0, len(images), self.batch_size):
                part = images[start : start + self.batch_size]
                results.append(run(slot, part, self._bucket_for(len(part))))
        finally:
            self._free.put(slot)
        return results[0] if len(results) == 1 else np.vstack(results)

    def _bucket_for(self, count: int) -> int:
        next_power_of_two = 1 << (count - 1).bit_length()
        return self.info.fixed_batch or min(next_power_of_two, self.batch_size)


class CroppingBackend(BucketedBackend):
    """A backend whose slots also have `run_crops(crops, bucket)`, which resizes on the GPU."""

    def reads(self, frame: DeviceImage) -> bool:
        """Whether this frame is on the backend's GPU, and the crop kernel does all that the model needs."""
        height, width, _ = self.info.shape
        kernel_suffices = self.info.resize == "bilinear" and height == width and not self.info.host_retinex
        return kernel_suffices and self.device == f"cuda:{frame.gpu}"

    def run_crops(self, crops: Sequence[DeviceImage]) -> Vectors:
        """The (N, D) vectors of RGB crops of any size, from a frame that this backend `reads`."""
        return self._in_buckets(crops, lambda slot, part, bucket: slot.run_crops(part, bucket))


def default_batch_size(info: ModelInfo) -> int:
    """The largest batch on a GPU: 64, or the smaller power of two that keeps to 4 million pixels."""
    fitting = max(1, BATCH_PIXELS // info.size**2)
    previous_power_of_two = 1 << (fitting.bit_length() - 1)
    return info.fixed_batch or min(LARGEST_DEFAULT_BATCH, previous_power_of_two)
