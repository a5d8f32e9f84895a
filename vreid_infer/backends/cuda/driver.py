"""The CUDA driver through cuda-bindings, with errors as exceptions and resources tied to an owner."""

import contextlib
import ctypes
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vreid_infer.support.errors import RunError
from vreid_infer.support.extras import import_extra

LEGACY_STREAM = 1
PER_THREAD_STREAM = 2


def gpu_count() -> int:
    """How many GPUs the NVIDIA driver shows. It needs no package, and takes no time without a driver."""
    return _ask_driver("cuDeviceGetCount")


def cuda_version() -> tuple[int, int]:
    """The latest CUDA that the driver runs, such as (12, 6). It needs no package."""
    version = _ask_driver("cuDriverGetVersion")
    return version // 1000, version % 1000 // 10


def _ask_driver(function: str) -> int:
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    answer = ctypes.c_int(0)
    return answer.value if not library.cuInit(0) and not library[function](ctypes.byref(answer)) else 0


@functools.cache
def api() -> Any:
    """The `cuda.bindings.driver` module."""
    return import_extra("cuda.bindings.driver", "gpu")


def call(name: str, *arguments: Any) -> Any:
    """Call a driver function, and return its result if it has one."""
    status, *results = getattr(api(), name)(*arguments)
    if status:
        raise RunError(f"CUDA's {name} failed with {status.name}. Run `vreid doctor`.")
    return results[0] if results else None


class Device:
    """A GPU's primary context, which TensorRT, PyTorch and ONNX Runtime all use too."""

    def __init__(self, index: int) -> None:
        if index >= (count := gpu_count()):
            raise RunError(
                f"this needs cuda:{index}, but the NVIDIA driver shows {count} GPUs. Check `nvidia-smi`."
            )
        call("cuInit", 0)
        self.index = index
        handle = call("cuDeviceGet", index)
        self.name: str = call("cuDeviceGetName", 128, handle).partition(b"\0")[0].decode()
        attributes = api().CUdevice_attribute
        major = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle)
        minor = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle)
        self.architecture = f"sm_{major}{minor}"
        self._context = call("cuDevicePrimaryCtxRetain", handle)

    def current(self) -> "Device":
        """For `with`: use this GPU on the calling thread, then give the thread back the one that it had."""
        return self

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self._context)

    def __exit__(self, *exception: object) -> None:
        call("cuCtxPopCurrent")


@functools.cache
def get_device(index: int) -> Device:
    """The one `Device` for a GPU's number."""
    return Device(index)


class Resources:
    """Hands out streams, memory and events, and frees them in reverse. Their device must be current.

    With an `owner`, they are freed when it is collected.
    """

    def __init__(self, device: Device, owner: object = None) -> None:
        self.device = device
        self._stack = contextlib.ExitStack()
        if owner is not None:
            weakref.finalize(owner, self.close).atexit = False  # at exit, the driver may be gone already

    def stream(self) -> int:
        """A new stream, which does not wait for the default one."""
        return self.own(
            "cuStreamDestroy", call("cuStreamCreate", int(api().CUstream_flags.CU_STREAM_NON_BLOCKING))
        )

    def memory(self, size: int) -> int:
        """The address of `size` new bytes on the GPU."""
        return self.own("cuMemFree", call("cuMemAlloc", max(size, 1)))

    def pinned(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Host memory that the GPU copies without the CPU's help. Let no view of it outlive `close`."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        address = self.own("cuMemFreeHost", call("cuMemHostAlloc", size, 0))
        return np.frombuffer(memoryview((ctypes.c_byte * size).from_address(address)), dtype).reshape(shape)

    def event(self) -> int:
        """A new event, for `follow`."""
        return self.own("cuEventDestroy", new_event())

    def on_close(self, action: Callable[[], object]) -> None:
        """Have `close` call `action`, before it frees what was handed out earlier."""
        self._stack.callback(action)

    def close(self) -> None:
        """Free everything, the newest first."""
        with self.device.current():
            self._stack.close()

    def own(self, release: str, handle: Any) -> int:
        """Have `close` pass a handle to the driver function `release`. Returns it as a number."""
        self._stack.callback(call, release, handle)
        return int(handle)


def new_event() -> int:
    """An event that keeps no time, on the current device."""
    return int(call("cuEventCreate", int(api().CUevent_flags.CU_EVENT_DISABLE_TIMING)))


def follow(stream: int, leader: int, event: int) -> None:
    """Have `stream` wait for the work that is now on `leader`, by way of `event`. The host does not wait."""
    call("cuEventRecord", event, leader)
    call("cuStreamWaitEvent", stream, event, 0)
