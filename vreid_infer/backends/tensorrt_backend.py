"""Runs TensorRT engines through cuda-bindings, without torch."""

import functools
import math
from typing import Any

from vreid_infer.backends.cuda import driver
from vreid_infer.backends.cuda.graphs import Enqueue
from vreid_infer.backends.cuda.plugin import load_plugin
from vreid_infer.backends.cuda.slot import Slot
from vreid_infer.backends.gpu import GpuBackend
from vreid_infer.models.engine_file import REBUILD, Engine, Platform
from vreid_infer.models.record import INPUT, OUTPUT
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


class TensorRTBackend(GpuBackend):
    """A `Backend` for an engine on one GPU. An engine that was built for another platform is refused."""

    def __init__(self, engine: Engine, gpu: int, threads: int) -> None:
        device = driver.get_device(gpu)
        trt = load_tensorrt()
        if engine.platform != (here := platform_of(device, trt)):
            raise RunError(f"the engine was built for {engine.platform}, but this is {here}. {REBUILD}")
        resources = driver.Resources(device, owner=self)
        with device.current():
            if engine.info.plugin:
                load_plugin(trt)
            runtime = trt.Runtime(logger(trt))
            loaded = [runtime, runtime.deserialize_cuda_engine(engine.plan)]
            resources.on_close(loaded.clear)  # which drops the engine before its runtime
            if loaded[1] is None:
                raise RunError(f"TensorRT cannot load the engine. {REBUILD}")
            slots = [_slot(trt, loaded[1], engine, resources) for _ in range(SLOTS)]
        super().__init__(device, threads, slots)


def _slot(trt: Any, loaded: Any, engine: Engine, resources: driver.Resources) -> Slot:
    """Each bucket gets its own context. They run in turn, so they share one workspace."""
    slot = Slot(resources, resources.stream(), engine.info, engine.max_batch)
    workspace_bytes = loaded.device_memory_size_v2
    workspace = resources.memory(workspace_bytes)

    def prepare(bucket: int) -> Enqueue:
        context = loaded.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        if not (
            context is not None
            and context.set_optimization_profile_async(_profile_for(loaded, bucket), slot.stream)
            and context.set_input_shape(INPUT, (bucket, *slot.image_shape))
        ):
            raise RunError(f"TensorRT cannot prepare a batch of {bucket}. Rebuild with a lower --max-batch.")
        context.set_device_memory(workspace, workspace_bytes)
        context.set_tensor_address(INPUT, slot.input)
        context.set_tensor_address(OUTPUT, slot.output)
        return functools.partial(_enqueue, context, slot.stream)

    slot.prepare(prepare)
    return slot


def _profile_for(loaded: Any, bucket: int) -> int:
    """Of the engine's profiles that take this batch size, the one that was tuned nearest to it."""
    distances = {}
    for profile in range(loaded.num_optimization_profiles):
        least, tuned, most = (shape[0] for shape in loaded.get_tensor_profile_shape(INPUT, profile))
        if least <= bucket <= most:
            distances[profile] = abs(math.log(tuned / bucket))
    return min(distances, key=distances.__getitem__)


def _enqueue(context: Any, stream: int) -> None:
    if not context.execute_async_v3(stream):
        raise RunError("TensorRT failed to run the engine; its message is above. Run `vreid doctor`.")
