"""Copies the crops of a host's frame to the GPU at their own size, since resizing them there is faster."""

from collections.abc import Sequence

import numpy as np

from vreid_infer.backends.cuda import driver
from vreid_infer.backends.cuda.frames import DeviceImage
from vreid_infer.support.arrays import Pixels

STAGING_BYTES = 2**25  # over five 1080p frames


def fit_in_staging(crops: Sequence[Pixels]) -> bool:
    """Whether these crops can be uploaded together."""
    return sum(crop.size for crop in crops) <= STAGING_BYTES


class Uploader:
    """Pinned memory and its twin on the GPU, for one caller at a time. Both are taken on first use."""

    def __init__(self, gpu: int) -> None:
        self._resources = driver.Resources(driver.get_device(gpu), owner=self)
        self._pinned: Pixels | None = None

    def upload(self, crops: Sequence[Pixels]) -> list[DeviceImage]:
        """Copies of (H, W, 3) RGB crops that `fit_in_staging`. They last until the next call."""
        device = self._resources.device
        with device.current():
            pinned = self._allocate() if self._pinned is None else self._pinned
            copies = []
            used = 0
            for crop in crops:
                height, width, _ = crop.shape
                # A view of BGR is copied as it lies, which is many times faster, and is read backwards.
                step = -1 if crop.strides[2] < 0 else 1
                pinned[used : used + crop.size].reshape(crop.shape)[:] = crop[:, :, ::step]
                red = self._address + used + (2 if step < 0 else 0)
                copies.append(DeviceImage(red, (height, width, 3), (3 * width, 3, step), device.index, self))
                used += crop.size
            driver.call("cuMemcpyHtoDAsync", self._address, pinned.ctypes.data, used, self._stream)
            driver.call("cuStreamSynchronize", self._stream)
        return copies

    def _allocate(self) -> Pixels:
        self._stream = self._resources.stream()
        self._address = self._resources.memory(STAGING_BYTES)
        self._pinned = self._resources.pinned((STAGING_BYTES,), np.uint8)
        return self._pinned
