"""What the GPU backends share: splitting batches, padding them to a few sizes, and taking turns.

CUDA graphs and tuned kernels each serve one shape, so a batch runs as the next power of two.
The extra rows hold old pictures; no row depends on another, and their vectors are dropped.
"""

import queue
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from vreid_infer.backends.cuda.frames import DeviceImage
from vreid_infer.models.record import ModelInfo
from vreid_infer.support.arrays import Pixels, Vectors

BATCH_PIXELS, MAX_BATCH, MAX_LANES = 2**22, 64, 4


class Slot(Protocol):
    """Buffers and a stream that serve one batch at a time."""

    def run(self, batch: Pixels, bucket: int) -> Vectors:
        """The vectors of `batch`, computed at the batch size `bucket`, in a new array."""


class BucketedBackend:
    """With two slots, one's copies overlap the other's computation."""

    def __init__(
        self, info: ModelInfo, gpu: int, threads: int, batch_size: int, slots: Sequence[Slot]
    ) -> None:
        self.info, self.device, self.batch_size = info, f"cuda:{gpu}", batch_size
        self.lanes = min(threads, MAX_LANES)
        self._free: queue.LifoQueue[Slot] = queue.LifoQueue()  # one caller keeps to one warm slot
        for slot in slots:
            self._free.put(slot)

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        return self._in_buckets(batch, lambda slot, part, bucket: slot.run(part, bucket))

    def _in_buckets(self, items: Any, work: Callable[[Any, Any, int], Vectors]) -> Vectors:
        results = []
        slot = self._free.get()
        try:
            for start in range(0, len(items), self.batch_size):
                part = items[start : start + self.batch_size]
                bucket = self.info.fixed_batch or min(1 << (len(part) - 1).bit_length(), self.batch_size)
                results.append(work(slot, part, bucket))
        finally:
            self._free.put(slot)
        return results[0] if len(results) == 1 else np.vstack(results)


class CroppingBackend(BucketedBackend):
    """Its slots also have `run_crops(crops, bgr, bucket)`, which resizes on the GPU."""

    def reads(self, frame: DeviceImage) -> bool:
        info = self.info
        plain = info.resize == "bilinear" and info.shape[0] == info.size and not info.host_retinex
        return plain and self.device == f"cuda:{frame.gpu}"

    def run_crops(self, crops: Sequence[DeviceImage], bgr: bool) -> Vectors:
        return self._in_buckets(crops, lambda slot, part, bucket: slot.run_crops(part, bgr, bucket))


def default_batch_size(info: ModelInfo) -> int:
    return info.fixed_batch or min(MAX_BATCH, 1 << (max(1, BATCH_PIXELS // info.size**2).bit_length() - 1))
