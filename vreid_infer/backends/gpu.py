"""What the GPU backends share: calls take turns at a few slots, each with its own stream and buffers."""

import queue
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from vreid_infer.backends.cuda import driver, kernels
from vreid_infer.backends.cuda.slot import Slot
from vreid_infer.backends.cuda.vectors import GpuVectors
from vreid_infer.backends.protocol import Cropper
from vreid_infer.models.conventions import FLOAT_TARGETS
from vreid_infer.pixels.crops import Crops
from vreid_infer.support.arrays import Pixels, Vectors

MAX_LANES = 4
Result = TypeVar("Result")


class GpuBackend:
    """A `Backend` whose calls each take a free slot. With two, one copies while the other computes."""

    def __init__(self, device: driver.Device, threads: int, slots: Sequence[Slot]) -> None:
        self.info = slots[0].info
        self.gpu = device.index
        self.device = f"cuda:{device.index}"
        self.batch_size = slots[0].batch_size
        self.lanes = min(threads, MAX_LANES)
        self.slots = slots
        self._device = device
        self._free: queue.SimpleQueue[Slot] = queue.SimpleQueue()
        for slot in slots:
            self._free.put(slot)

        takes_plain_pixels = not self.info.host_retinex and self.info.target not in FLOAT_TARGETS
        self._can_crop = takes_plain_pixels and self.info.resize == "bilinear" and kernels.can_load(device)

    @property
    def cropper(self) -> Cropper | None:
        """This backend, if the crop kernel does all that its model needs."""
        return self if self._can_crop else None

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        """The (N, D) vectors of a prepared batch of any length."""
        return self._in_a_slot(Slot.run, batch)

    def run_crops(self, crops: Crops) -> Vectors:
        """The (N, D) vectors of any number of crops, on the host or on this GPU."""
        return self._in_a_slot(Slot.run_crops, crops)

    def run_crops_on_gpu(self, crops: Crops, failed_rows: Iterable[int]) -> GpuVectors:
        """The same in GPU memory, with NaN in `failed_rows`. It does not wait for the network."""
        return self._in_a_slot(Slot.run_crops_on_gpu, crops, failed_rows)

    def _in_a_slot(self, method: Callable[..., Result], *arguments: Any) -> Result:
        slot = self._free.get()
        try:
            with self._device.current():
                return method(slot, *arguments)
        finally:
            self._free.put(slot)
