"""Frames that are already in GPU memory, taken through DLPack or __cuda_array_interface__."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from vreid_infer.backends.cuda import driver
from vreid_infer.pixels.images import ImageError, colour_layout
from vreid_infer.support.arrays import Pixels

DLPACK_CUDA, DLPACK_CUDA_MANAGED, DLPACK_UNSIGNED = 2, 13, 1


class _DLPackArray(Protocol):
    def __dlpack_device__(self) -> Any: ...


class _CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


GpuArray = _DLPackArray | _CudaArray


@dataclass(frozen=True)
class DeviceImage:
    """An HxWx3 uint8 view of GPU memory. Slicing its rows and columns gives another."""

    address: int
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]
    gpu: int
    owner: object  # keeps the memory alive

    def __getitem__(self, where: tuple[slice, slice]) -> "DeviceImage":
        rows, columns = where
        address = self.address + rows.start * self.strides[0] + columns.start * self.strides[1]
        return replace(self, address=address, shape=(rows.stop - rows.start, columns.stop - columns.start, 3))

    def download(self) -> Pixels:
        """A host copy, for backends that cannot read GPU memory."""
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        lowest = sum(min(reach, 0) for reach in reaches)
        span = np.empty(sum(map(abs, reaches)) + 1, np.uint8)
        with driver.get_device(self.gpu).current():
            driver.call("cuMemcpyDtoH", span.ctypes.data, self.address + lowest, span.nbytes)
        return np.ndarray(self.shape, np.uint8, span, -lowest, self.strides)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def device_image(frame: Any) -> DeviceImage | None:
    """A view of `frame` once its producer has finished writing it, or None if it is not on a GPU."""
    kind, gpu = frame.__dlpack_device__() if hasattr(frame, "__dlpack_device__") else (0, 0)
    stream = driver.LEGACY_STREAM
    if kind in (DLPACK_CUDA, DLPACK_CUDA_MANAGED):
        owner = frame.__dlpack__(stream=stream)  # makes that stream wait for the producer's
        tensor = _DLTensor.from_address(_capsule_pointer(owner, b"dltensor"))
        is_uint8 = (tensor.code, tensor.bits, tensor.lanes) == (DLPACK_UNSIGNED, 8, 1)
        address, shape = (tensor.data or 0) + tensor.byte_offset, tensor.shape[: tensor.ndim]
        strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    elif interface := getattr(frame, "__cuda_array_interface__", None):
        owner, gpu, stream = frame, None, interface.get("stream") or stream
        is_uint8 = np.dtype(interface["typestr"]) == np.uint8
        address, shape, strides = interface["data"][0], interface["shape"], interface.get("strides")
    else:
        return None
    if not is_uint8:
        raise ImageError(
            "expected a uint8 frame on the GPU, got another type. Scale it to 0..255 and convert it."
        )
    layout = colour_layout(shape, strides or [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))])
    if gpu is None:
        ordinal = driver.api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        gpu = driver.call("cuPointerGetAttribute", ordinal, address)
    with driver.get_device(gpu).current():
        driver.call("cuStreamSynchronize", stream)
    return DeviceImage(address, *layout, gpu, owner)
