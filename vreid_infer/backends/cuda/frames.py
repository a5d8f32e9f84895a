"""Frames that are already in GPU memory, taken through DLPack or __cuda_array_interface__."""

import ctypes
import math
from collections.abc import Sequence
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from vreid_infer.backends.cuda import driver
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.images import Color, colour_layout
from vreid_infer.support.arrays import Pixels

DLPACK_CUDA = 2
DLPACK_CUDA_MANAGED = 13
DLPACK_UINT8 = 1, 8, 1  # type code, bits and lanes


class _DLPackArray(Protocol):
    def __dlpack_device__(self) -> Any: ...


class _CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


GpuArray = _DLPackArray | _CudaArray


@dataclass(frozen=True)
class DeviceImage:
    """An (H, W, 3) uint8 RGB view of GPU memory. Slicing its rows and columns gives another."""

    address: int
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]  # in bytes
    gpu: int
    owner: object  # keeps the memory alive

    def __getitem__(self, where: tuple[slice, slice]) -> "DeviceImage":
        rows, columns = where
        address = self.address + rows.start * self.strides[0] + columns.start * self.strides[1]
        shape = rows.stop - rows.start, columns.stop - columns.start, 3
        return replace(self, address=address, shape=shape)

    def download(self) -> Pixels:
        """An (H, W, 3) RGB copy on the host, for backends that cannot read GPU memory."""
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        lowest = sum(min(reach, 0) for reach in reaches)
        span = np.empty(sum(map(abs, reaches)) + 1, np.uint8)
        with driver.get_device(self.gpu).current():
            driver.call("cuMemcpyDtoH", span.ctypes.data, self.address + lowest, span.nbytes)
        return np.ndarray(self.shape, np.uint8, span, -lowest, self.strides)


def device_image(frame: Any, color: Color) -> DeviceImage | None:
    """An RGB view of a frame in the order `color`, once its producer has written it. None if not on a GPU."""
    shared = _through_dlpack(frame) or _through_cuda_array_interface(frame)
    if shared is None:
        return None
    if not shared.is_uint8:
        raise ImageError(
            "expected a uint8 frame on the GPU, got another type. Scale it to 0..255 and convert it."
        )
    shape, strides = colour_layout(shared.shape, shared.strides or _packed_strides(shared.shape))
    gpu = _gpu_holding(shared.address) if shared.gpu is None else shared.gpu
    with driver.get_device(gpu).current():
        driver.call("cuStreamSynchronize", shared.stream)

    address = shared.address
    if color == "bgr":  # start at the third channel, and step backwards
        address += 2 * strides[2]
        strides = strides[0], strides[1], -strides[2]
    return DeviceImage(address, shape, strides, gpu, shared.owner)


class _Shared(NamedTuple):
    """What either protocol says about an array."""

    address: int
    shape: Sequence[int]
    strides: Sequence[int] | None  # None if packed
    is_uint8: bool
    gpu: int | None
    stream: int  # the array is ready when this stream is
    owner: object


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


def _through_dlpack(frame: Any) -> _Shared | None:
    if not hasattr(frame, "__dlpack_device__"):
        return None
    kind, gpu = frame.__dlpack_device__()
    if kind not in (DLPACK_CUDA, DLPACK_CUDA_MANAGED):
        return None
    capsule = frame.__dlpack__(stream=driver.LEGACY_STREAM)  # makes that stream wait for the producer's
    tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    return _Shared(
        address=(tensor.data or 0) + tensor.byte_offset,
        shape=tensor.shape[: tensor.ndim],
        strides=tensor.strides[: tensor.ndim] if tensor.strides else None,
        is_uint8=(tensor.code, tensor.bits, tensor.lanes) == DLPACK_UINT8,
        gpu=gpu,
        stream=driver.LEGACY_STREAM,
        owner=capsule,
    )


def _through_cuda_array_interface(frame: Any) -> _Shared | None:
    interface = getattr(frame, "__cuda_array_interface__", None)
    if not interface:
        return None
    return _Shared(
        address=interface["data"][0],
        shape=interface["shape"],
        strides=interface.get("strides"),
        is_uint8=np.dtype(interface["typestr"]) == np.uint8,
        gpu=None,
        stream=interface.get("stream") or driver.LEGACY_STREAM,
        owner=frame,
    )


def _packed_strides(shape: Sequence[int]) -> list[int]:
    return [int(math.prod(shape[axis + 1 :])) for axis in range(len(shape))]


def _gpu_holding(address: int) -> int:
    ordinal = driver.api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    gpu: int = driver.call("cuPointerGetAttribute", ordinal, address)
    return gpu
