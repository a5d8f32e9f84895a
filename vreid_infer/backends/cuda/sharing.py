"""Reads what other libraries say of their arrays in GPU memory, by DLPack or __cuda_array_interface__."""

import ctypes
import math
from collections.abc import Sequence
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, NamedTuple, Protocol

import numpy as np

from vreid_infer.backends.cuda import driver

DLPACK_CUDA = 2
DLPACK_CUDA_MANAGED = 13
DLPACK_UINT8 = 1, 8, 1  # type code, bits and lanes


class _DLPackArray(Protocol):
    def __dlpack_device__(self) -> Any: ...


class _CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


GpuArray = _DLPackArray | _CudaArray


class Shared(NamedTuple):
    """Where an array's elements lie."""

    address: int
    shape: Sequence[int]
    strides: Sequence[int]  # in bytes, if it `is_uint8`
    is_uint8: bool
    owner: object  # keeps the memory alive
    gpu: int | None = None  # None on the host
    streams: tuple[int, ...] = ()  # it is written once the work now on these streams is done


class DLTensor(ctypes.Structure):
    """The start of what a DLPack capsule holds."""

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


def tensor_in(capsule: object) -> DLTensor:
    """The description inside a DLPack capsule, which lasts as long as the capsule."""
    return DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))


def on_gpu(array: Any) -> Shared | None:
    """An array's description, or None if it is not in GPU memory. Call it on the thread that made it."""
    return _through_dlpack(array) or _through_cuda_array_interface(array)


def _through_dlpack(array: Any) -> Shared | None:
    if not hasattr(array, "__dlpack_device__"):
        return None
    kind, gpu = array.__dlpack_device__()
    if kind not in (DLPACK_CUDA, DLPACK_CUDA_MANAGED):
        return None
    with driver.get_device(gpu).current():  # PyTorch shares a tensor only while its GPU is current
        capsule = array.__dlpack__(stream=driver.LEGACY_STREAM)  # makes that stream wait for the producer's
    tensor = tensor_in(capsule)
    shape = tensor.shape[: tensor.ndim]
    return Shared(
        address=(tensor.data or 0) + tensor.byte_offset,
        shape=shape,
        strides=tensor.strides[: tensor.ndim] if tensor.strides else _packed_strides(shape),
        is_uint8=(tensor.code, tensor.bits, tensor.lanes) == DLPACK_UINT8,
        owner=capsule,
        gpu=gpu,
        streams=(driver.LEGACY_STREAM,),
    )


def _through_cuda_array_interface(array: Any) -> Shared | None:
    interface = getattr(array, "__cuda_array_interface__", None)
    if not interface:
        return None
    address = interface["data"][0]
    gpu = _gpu_holding(address) if address else 0  # an empty array has no memory
    stream = interface.get("stream") or driver.LEGACY_STREAM
    if stream == driver.PER_THREAD_STREAM:  # which means another stream on the thread that runs the batch
        with driver.get_device(gpu).current():
            driver.call("cuStreamSynchronize", stream)
    return Shared(
        address=address,
        shape=interface["shape"],
        strides=interface.get("strides") or _packed_strides(interface["shape"]),
        is_uint8=np.dtype(interface["typestr"]) == np.uint8,
        owner=array,
        gpu=gpu,
        streams=(stream,),
    )


def _packed_strides(shape: Sequence[int]) -> list[int]:
    return [int(math.prod(shape[axis + 1 :])) for axis in range(len(shape))]


def _gpu_holding(address: int) -> int:
    ordinal = driver.api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    gpu: int = driver.call("cuPointerGetAttribute", ordinal, address)
    return gpu
