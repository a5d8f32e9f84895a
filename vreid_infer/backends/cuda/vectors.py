"""Vectors that stay in GPU memory, for other libraries to take through DLPack."""

from collections.abc import Iterable, Sequence

import numpy as np

from vreid_infer.backends.cuda import driver
from vreid_infer.backends.cuda.leases import Lease
from vreid_infer.backends.cuda.sharing import DLPACK_CUDA, tensor_in
from vreid_infer.support.arrays import Vectors

FLOAT_BYTES = 4
NO_SYNCHRONISATION = -1  # DLPack's stream for a consumer that orders the work itself


class GpuVectors:
    """(N, D) float32 vectors in GPU memory, as `on_gpu=True` gives them. They may still be in the making.

    `torch.from_dlpack(vectors)`, and its like in CuPy or JAX, takes them without a copy, and has the
    consumer's stream wait until they are ready. The memory is used again once they and all such tensors are
    dropped, so keep one until any work on a stream of your own is done.

    Attributes:
        shape: N and D.
    """

    def __init__(self, lease: Lease, shape: tuple[int, int], offset: int = 0) -> None:
        self.shape = shape
        self._lease = lease
        self._address = lease.address + offset

    @classmethod
    def upload(cls, vectors: Vectors, gpu: int) -> "GpuVectors":
        """For this library's own use: a copy of (N, D) vectors that are on the host."""
        device = driver.get_device(gpu)
        with device.current():
            lease = Lease(device, vectors.nbytes, driver.LEGACY_STREAM)
            if vectors.size:
                driver.call("cuMemcpyHtoD", lease.address, vectors.ctypes.data, vectors.nbytes)
            lease.written()
        return cls(lease, (len(vectors), vectors.shape[1]))

    @classmethod
    def join(cls, parts: Sequence["GpuVectors"]) -> "GpuVectors":
        """The rows of one or more parts on the same GPU, in order. The host waits for none.

        For this library's own use.
        """
        if len(parts) == 1:
            return parts[0]
        device, dim = parts[0]._lease.device, parts[0].shape[1]
        count = sum(map(len, parts))
        stream = driver.LEGACY_STREAM
        with device.current():
            joined = cls(Lease(device, count * dim * FLOAT_BYTES, stream), (count, dim))
            for part, place in zip(parts, joined.split(map(len, parts)), strict=True):
                driver.call("cuStreamWaitEvent", stream, part._lease.ready, 0)
                driver.call(
                    "cuMemcpyAsync", place._address, part._address, len(part) * dim * FLOAT_BYTES, stream
                )
            joined._lease.written()
        return joined

    def split(self, counts: Iterable[int]) -> list["GpuVectors"]:
        """For this library's own use: views of consecutive rows, so many in each."""
        views = []
        offset = self._address - self._lease.address
        for count in counts:
            views.append(GpuVectors(self._lease, (count, self.shape[1]), offset))
            offset += count * self.shape[1] * FLOAT_BYTES
        return views

    def numpy(self) -> Vectors:
        """Wait for the vectors, and return a copy on the host."""
        vectors = np.empty(self.shape, np.float32)
        if vectors.size:
            with self._lease.device.current():
                driver.call("cuEventSynchronize", self._lease.ready)
                driver.call("cuMemcpyDtoH", vectors.ctypes.data, self._address, vectors.nbytes)
        return vectors

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<GpuVectors {self.shape} on cuda:{self._lease.device.index}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._lease.device.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """A capsule of DLPack's first version, which the protocol allows for any `max_version`."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("these vectors are shared only where they are. Use .numpy() for a copy.")
        if stream != NO_SYNCHRONISATION:
            with self._lease.device.current():
                driver.call("cuStreamWaitEvent", stream or driver.LEGACY_STREAM, self._lease.ready, 0)
        # NumPy makes the capsule, and keeps the lease for as long as it is in use. It reads no element.
        capsule = np.asarray(_Unread(self._address, self.shape, self._lease)).__dlpack__()
        tensor_in(capsule).device[:] = self.__dlpack_device__()
        return capsule


class _Unread:
    def __init__(self, address: int, shape: tuple[int, int], owner: object) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, False), "shape": shape, "typestr": "<f4"}
        self._owner = owner
