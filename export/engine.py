"""Builds TensorRT engines."""

import hashlib
from pathlib import Path
from typing import Any

import onnx

from vreid_infer.backends.cuda import driver
from vreid_infer.backends.cuda.plugin import load_plugin
from vreid_infer.backends.tensorrt_backend import load_tensorrt, logger, platform_of
from vreid_infer.models.engine_file import Engine
from vreid_infer.models.record import INPUT, ModelInfo
from vreid_infer.support.caches import cache_folder
from vreid_infer.support.errors import RunError
from vreid_infer.support.files import write_file

USUAL_BATCH = 12  # what the general profile is tuned for


def build_engine(model: onnx.ModelProto, info: ModelInfo, gpu: int, max_batch: int) -> Engine:
    """An engine for this GPU. Kernel timings are kept in the user's cache, which speeds up later builds."""
    device = driver.get_device(gpu)
    trt = load_tensorrt()
    platform = platform_of(device, trt)
    cache = cache_folder() / f"timing-{hashlib.sha256(str(platform).encode()).hexdigest()[:12]}.cache"
    with device.current():
        if info.plugin:
            load_plugin(trt)
        return Engine(build_plan(trt, model, max_batch, cache), info, platform, max_batch)


def build_plan(trt: Any, model: onnx.ModelProto, max_batch: int, timing_cache: Path | None = None) -> bytes:
    """A strongly typed plan for batches of 1 to `max_batch`, built by the TensorRT module `trt`."""
    builder = trt.Builder(logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger(trt))
    if not parser.parse(model.SerializeToString()):
        reasons = "; ".join(parser.get_error(n).desc() for n in range(parser.num_errors))
        raise RunError(f"TensorRT {trt.__version__} cannot read the graph: {reasons}")
    config = builder.create_builder_config()
    image = [side.dim_value for side in model.graph.input[0].type.tensor_type.shape.dim[1:]]
    for batches in batch_profiles(max_batch):
        profile = builder.create_optimization_profile()
        profile.set_shape(INPUT, *([batch, *image] for batch in batches))
        config.add_optimization_profile(profile)
    if timing_cache:
        timings = config.create_timing_cache(timing_cache.read_bytes() if timing_cache.is_file() else b"")
        if timings is None or not config.set_timing_cache(timings, False):  # damaged, or another device's
            timings = config.create_timing_cache(b"")
            config.set_timing_cache(timings, False)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise RunError("TensorRT could not build the engine; its message is above. Try a lower --max-batch.")
    if timing_cache:
        write_file(timing_cache, bytes(config.get_timing_cache().serialize()))
    return bytes(plan)


def batch_profiles(max_batch: int) -> list[tuple[int, int, int]]:
    """The least, the tuned and the largest batch of each profile. Other programs use the first alone."""
    general = 1, min(USUAL_BATCH, max_batch), max_batch
    one_image = 1, 1, 1
    large = general[1], max_batch, max_batch
    return list(
        dict.fromkeys([general, one_image, large] if max_batch > USUAL_BATCH else [general, one_image])
    )
