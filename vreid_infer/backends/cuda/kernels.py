"""Compiles csrc/gpu_kernels.cu with NVRTC on first use, and launches its kernels."""

import ctypes
import functools
import math
import struct
import warnings
from collections.abc import Sequence
from ctypes import c_int, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vreid_infer import _native
from vreid_infer.backends.cuda import driver
from vreid_infer.support.errors import InputError, RunError
from vreid_infer.support.extras import import_extra

SOURCES = Path(_native.__file__).with_name("csrc")
_CROP_JOB_START = struct.Struct("Qii")  # `CropJob` of csrc/crop.h, up to its crops


class _WarpJob(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("maps", "homographies", "out")),
        *((name, c_int) for name in ("channels", "height", "width", "half", "channels_last")),
    )


def warp(
    device: driver.Device,
    stream: int,
    addresses: tuple[int, int, int],
    shape: Sequence[int],
    half: bool,
    channels_last: bool,
) -> None:
    """Enqueue the warp. `addresses` are the maps, the FP32 homographies and the result; `shape` is NCHW."""
    images, channels, height, width = shape
    maps, _, result = addresses
    pixel_bytes = channels * (2 if half else 4)
    if channels_last and any(offset % _native.VECTOR_BYTES for offset in (maps, result, pixel_bytes)):
        raise InputError(
            f"expected channels-last maps whose pixels start on multiples of {_native.VECTOR_BYTES} bytes, "
            f"got {channels} channels at {maps:#x}"
        )
    job = _WarpJob(*addresses, channels, height, width, half, channels_last)
    items = _native.warp_items(channels, height, width, half, channels_last)
    with device.current():
        _launch(device, stream, b"vreid_warp", bytes(job), items, images)


def resize_crops(
    device: driver.Device, stream: int, table: NDArray[np.void], out: int, shape: tuple[int, int, int]
) -> None:
    """Enqueue the resizing of a table's crops into an (N, *shape) RGB batch at the address `out`.

    The crops must be in the memory of `device`, which must be current.
    """
    height, width, channels = shape
    for start in range(0, len(table), _native.CROPS_PER_LAUNCH):
        rows = table[start : start + _native.CROPS_PER_LAUNCH]
        job = crop_job(rows, out + start * height * width * channels, height, width)
        _launch(device, stream, b"vreid_crop", job, height * width, len(rows))


def crop_job(table: NDArray[np.void], out: int, height: int, width: int) -> bytes:
    """The crop kernel's argument."""
    return (_CROP_JOB_START.pack(out, height, width) + table.tobytes()).ljust(_native.CROP_JOB_BYTES, b"\0")


def load_kernels(device: driver.Device) -> None:
    """Compile and load the kernels now, or raise `RunError` with the reason."""
    with device.current():
        _function(device, b"vreid_crop")


def can_load(device: driver.Device) -> bool:
    """Whether `load_kernels` works. If not, it warns that crops will be resized on the host."""
    try:
        load_kernels(device)
    except RunError as error:
        warnings.warn(f"resizing crops on the host, which is slower, because {error}", stacklevel=2)
        return False
    return True


@functools.cache
def compile_kernels(architecture: str) -> bytes:
    """The cubin for an architecture such as "sm_87"."""
    nvrtc = import_extra("cuda.bindings.nvrtc", "gpu")
    source = (SOURCES / "gpu_kernels.cu").read_bytes()
    options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17", b"-I" + bytes(SOURCES)]
    try:
        program = nvrtc.nvrtcCreateProgram(source, b"gpu_kernels.cu", 0, [], [])[1]
    except (OSError, RuntimeError) as error:  # only now is the library looked for
        raise RunError("NVRTC, which compiles our kernels, was not found. Run `vreid doctor`.") from error
    try:
        if int(nvrtc.nvrtcCompileProgram(program, len(options), options)[0]):
            log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RunError(f"NVRTC cannot compile for {architecture}: {log.decode()[:-1]}")
        cubin = b" " * int(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@functools.cache
def _module(device: driver.Device) -> Any:
    return driver.call("cuModuleLoadData", compile_kernels(device.architecture))


@functools.cache
def _function(device: driver.Device, name: bytes) -> Any:
    return driver.call("cuModuleGetFunction", _module(device), name)


def _launch(device: driver.Device, stream: int, name: bytes, job: bytes, items: int, images: int) -> None:
    argument = ctypes.c_char_p(job)
    grid = math.ceil(items / _native.THREADS_PER_BLOCK), images, 1
    block = _native.THREADS_PER_BLOCK, 1, 1
    shared_bytes = 0
    function = _function(device, name)
    driver.call(
        "cuLaunchKernel", function, *grid, *block, shared_bytes, stream, ctypes.addressof(argument), 0
    )
