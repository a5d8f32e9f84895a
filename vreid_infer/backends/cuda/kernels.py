"""Compiles csrc/gpu_kernels.cu with NVRTC on first use, and launches its kernels."""

import ctypes
import functools
import math
from collections.abc import Sequence
from ctypes import c_bool, c_int, c_longlong, c_void_p
from pathlib import Path
from typing import Any

from vreid_infer import _native
from vreid_infer.backends.cuda import driver
from vreid_infer.backends.cuda.frames import DeviceImage
from vreid_infer.support.errors import InputError, RunError
from vreid_infer.support.extras import import_extra

SOURCES = Path(_native.__file__).with_name("csrc")
CROPS_PER_LAUNCH = 64


class _WarpJob(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("maps", "homographies", "out")),
        *((name, c_int) for name in ("channels", "height", "width", "half", "channels_last")),
    )


class _Image(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_int * 2), ("strides", c_longlong * 3), ("bgr", c_bool))


class _CropJob(ctypes.Structure):
    _fields_ = (("out", c_void_p), ("size", c_int), ("crops", _Image * CROPS_PER_LAUNCH))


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
    _launch(device, stream, b"vreid_warp", job, items, images)


def resize_crops(
    device: driver.Device, stream: int, crops: Sequence[DeviceImage], out: int, size: int
) -> None:
    """Enqueue the resizing of crops into an (N, size, size, 3) RGB batch at the address `out`."""
    for start in range(0, len(crops), CROPS_PER_LAUNCH):
        chunk = crops[start : start + CROPS_PER_LAUNCH]
        job = _CropJob(out + start * size * size * 3, size)
        for n, crop in enumerate(chunk):
            job.crops[n] = _Image(crop.address, crop.shape[:2], crop.strides, bgr=False)
        _launch(device, stream, b"vreid_crop", job, size * size, len(chunk))


@functools.cache
def compile_kernels(architecture: str) -> bytes:
    """The cubin for an architecture such as "sm_87"."""
    nvrtc = import_extra("cuda.bindings.nvrtc", "gpu")
    source = (SOURCES / "gpu_kernels.cu").read_bytes()
    options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17", b"-I" + bytes(SOURCES)]
    program = nvrtc.nvrtcCreateProgram(source, b"gpu_kernels.cu", 0, [], [])[1]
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
def _function(device: driver.Device, name: bytes) -> Any:
    module = driver.call("cuModuleLoadData", compile_kernels(device.architecture))
    return driver.call("cuModuleGetFunction", module, name)


def _launch(
    device: driver.Device, stream: int, name: bytes, job: ctypes.Structure, items: int, images: int
) -> None:
    arguments = (c_void_p * 1)(ctypes.addressof(job))
    grid = math.ceil(items / _native.THREADS_PER_BLOCK), images, 1
    block = _native.THREADS_PER_BLOCK, 1, 1
    with device.current():
        driver.call(
            "cuLaunchKernel",
            _function(device, name),
            *grid,
            *block,
            0,
            stream,
            ctypes.addressof(arguments),
            0,
        )
