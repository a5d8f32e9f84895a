"""What the host spends on a GPU backend's call, against a driver and a network that take no time."""

import ctypes
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np

from benchmarks.options import Options
from benchmarks.timing import compare
from vreid_infer import NV12, Embedder, ModelInfo, _native, embedder
from vreid_infer.backends.cuda import driver
from vreid_infer.backends.cuda.slot import Slot
from vreid_infer.backends.gpu import GpuBackend


class IdleDriver:
    """Every call succeeds at once. Pinned memory holds unit vectors."""

    def __init__(self, dim: int) -> None:
        self._dim = dim
        self._memory: list[object] = []

    def __getattr__(self, name: str) -> object:
        from cuda.bindings import driver as real

        value = (lambda *arguments: (0, 1)) if name.startswith("cu") else getattr(real, name)
        setattr(self, name, value)
        return value

    def cuDeviceGetName(self, length: int, device: int) -> tuple[int, bytes]:
        return 0, b"idle"

    def cuDeviceGetAttribute(self, attribute: object, device: int) -> tuple[int, int]:
        return 0, 8 if "MAJOR" in attribute.name else 7

    def cuMemHostAlloc(self, size: int, flags: int) -> tuple[int, int]:
        self._memory.append(
            memory := np.full(size // ctypes.sizeof(ctypes.c_float), self._dim**-0.5, np.float32)
        )
        return 0, memory.ctypes.data


def idle_embedder(info: ModelInfo) -> Embedder:
    device = driver.get_device(0)
    slot = Slot(driver.Resources(device), 7, info, 64)
    slot.prepare(lambda bucket: partial(driver.call, "cuGraphLaunch", 1, 7), lambda enqueue: enqueue)
    with mock.patch.object(embedder, "open_backend", return_value=GpuBackend(device, 1, [slot])):
        return Embedder()


def run(options: Options) -> None:
    info = ModelInfo("sdlau", 256, 512, None)
    idle = IdleDriver(info.dim)
    frame, planes = np.full((1080, 1920, 3), 110, np.uint8), np.full((1620, 1920), 110, np.uint8)

    def on_gpu(array: np.ndarray) -> object:
        return SimpleNamespace(__dlpack_device__=lambda: (2, 0), __dlpack__=lambda stream: array.__dlpack__())

    frames = {
        "a frame on the GPU": on_gpu(frame),
        "NV12 on the GPU": NV12(on_gpu(planes), matrix="bt709", range="limited"),
        "a frame on the host": frame,
        "NV12 on the host": NV12(planes, matrix="bt709", range="limited"),
    }
    rng = np.random.default_rng(0)
    # Without `prepare`, any resizing on the host would fail.
    with (
        mock.patch.multiple(driver, api=lambda: idle, gpu_count=lambda: 1),
        mock.patch.object(_native, "prepare", None),
    ):
        served = idle_embedder(info)
        for count in 1, 64:
            corners = rng.uniform((0, 0), (1600, 800), (count, 2))
            boxes = np.hstack([corners, corners + rng.uniform(60, 280, (count, 2))]).astype(np.float32)
            calls = {name: lambda n, f=one, b=boxes: served.embed_boxes(f, b) for name, one in frames.items()}
            compare(f"{count} boxes of 1080p", calls, *options.turns(5, 1000))
