"""Runs TensorRT engines through cuda-bindings, without torch."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from vreid_infer.backends.buckets import CroppingBackend
from vreid_infer.backends.cuda import driver, kernels
from vreid_infer.backends.cuda.frames import DeviceImage
from vreid_infer.backends.cuda.plugin import load_plugin
from vreid_infer.models.engine_file import REBUILD, Engine, Platform
from vreid_infer.models.record import INPUT, OUTPUT
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.support.errors import RunError
from vreid_infer.support.extras import import_extra

SLOTS = 2
OLDEST_TENSORRT = 10, 3


def load_tensorrt() -> Any:
    """The `tensorrt` module, if it is installed and recent enough."""
    trt = import_extra("tensorrt", "tensorrt")
    if tuple(map(int, trt.__version__.split(".")[:2])) < OLDEST_TENSORRT:
        raise RunError(f"expected TensorRT 10.3 or later (JetPack 6.1), got {trt.__version__}. Upgrade it.")
    return trt


@functools.cache
def logger(trt: Any) -> Any:
    """The logger to give the module `trt`. It keeps the first, so this one lives as long as the process."""
    return trt.Logger(trt.Logger.ERROR)


def platform_of(device: driver.Device, trt: Any) -> Platform:
    """What an engine must have been built for, to run on this GPU with this TensorRT."""
    return Platform(device.name, device.architecture, trt.__version__)


class TensorRTBackend(CroppingBackend):
    """A `Backend` for an engine on one GPU. An engine that was built for another platform is refused."""

    def __init__(self, engine: Engine, gpu: int, threads: int) -> None:
        device = driver.get_device(gpu)
        trt = load_tensorrt()
        if engine.platform != (here := platform_of(device, trt)):
            raise RunError(f"the engine was built for {engine.platform}, but this is {here}. {REBUILD}")
        resources = driver.Resources(device)
        weakref.finalize(self, resources.close).atexit = False  # at exit, the driver may be gone already
        with device.current():
            if engine.info.plugin:
                load_plugin(trt)
            runtime = trt.Runtime(logger(trt))
            loaded = [runtime, runtime.deserialize_cuda_engine(engine.plan)]
            resources.on_close(loaded.clear)  # which drops the engine before its runtime
            if loaded[1] is None:
                raise RunError(f"TensorRT cannot load the engine. {REBUILD}")
            slots = [_Slot(trt, loaded, engine, device, resources) for _ in range(SLOTS)]
        super().__init__(engine.info, gpu, threads, engine.max_batch, slots)


class _Slot:
    """Each bucket gets its own context and CUDA graph. They run in turn, so they share one workspace."""

    def __init__(
        self, trt: Any, loaded: list[Any], engine: Engine, device: driver.Device, resources: driver.Resources
    ) -> None:
        self._trt = trt
        self._loaded = loaded
        self._device = device
        self._resources = resources
        self._shape = engine.info.shape
        self._stream = resources.stream()
        self._pixels = resources.pinned((engine.max_batch, *self._shape), np.uint8)
        self._vectors = resources.pinned((engine.max_batch, engine.info.dim), np.float32)
        self._input = resources.memory(self._pixels.nbytes)
        self._output = resources.memory(self._vectors.nbytes)
        workspace_bytes = loaded[1].device_memory_size_v2
        self._workspace = resources.memory(workspace_bytes), workspace_bytes
        driver.call("cuMemsetD8Async", self._input, 0, self._pixels.nbytes, self._stream)
        self._buckets: dict[int, tuple[Any, int | None]] = {}
        resources.on_close(self._buckets.clear)

    def run(self, batch: Pixels, bucket: int) -> Vectors:
        self._pixels[: len(batch)] = batch
        with self._device.current():
            driver.call(
                "cuMemcpyHtoDAsync", self._input, self._pixels.ctypes.data, batch.nbytes, self._stream
            )
            return self._finish(len(batch), bucket)

    def run_crops(self, crops: Sequence[DeviceImage], bucket: int) -> Vectors:
        with self._device.current():
            kernels.resize_crops(self._device, self._stream, crops, self._input, self._shape[1])
            return self._finish(len(crops), bucket)

    def _finish(self, count: int, bucket: int) -> Vectors:
        if bucket not in self._buckets:
            self._buckets[bucket] = self._capture(bucket)
        context, graph = self._buckets[bucket]
        if graph:
            driver.call("cuGraphLaunch", graph, self._stream)
        else:
            self._enqueue(context)
        vectors = self._vectors[:count]
        driver.call("cuMemcpyDtoHAsync", vectors.ctypes.data, self._output, vectors.nbytes, self._stream)
        driver.call("cuStreamSynchronize", self._stream)
        return vectors.copy()

    def _capture(self, bucket: int) -> tuple[Any, int | None]:
        context = self._loaded[1].create_execution_context(
            self._trt.ExecutionContextAllocationStrategy.USER_MANAGED
        )
        if context is None or not context.set_input_shape(INPUT, (bucket, *self._shape)):
            raise RunError(f"TensorRT cannot prepare a batch of {bucket}. Rebuild with a lower --max-batch.")
        context.set_device_memory(*self._workspace)
        context.set_tensor_address(INPUT, self._input)
        context.set_tensor_address(OUTPUT, self._output)
        self._enqueue(context)  # the first run of a shape does work that cannot be captured
        driver.call("cuStreamSynchronize", self._stream)
        return context, self._resources.graph(self._stream, lambda: context.execute_async_v3(self._stream))

    def _enqueue(self, context: Any) -> None:
        if not context.execute_async_v3(self._stream):
            raise RunError("TensorRT failed to run the engine; its message is above. Run `vreid doctor`.")
