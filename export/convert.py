"""Checkpoint to ONNX file, checked before it is kept."""

import random
from collections.abc import Sequence
from dataclasses import replace

import onnx

from vreid_infer.drawing import draw_vehicle
from vreid_infer.export.graph import store_weights_as_half, trace
from vreid_infer.export.parity import REQUIRED_COSINE, Parity, check_parity
from vreid_infer.export.quantize import quantize
from vreid_infer.images import ImageInput
from vreid_infer.onnx_backend import OnnxBackend
from vreid_infer.preprocess import prepare_batch
from vreid_infer.system import PathLike, atomic_path, require_suffix, thread_count
from vreid_infer.train.backend import TorchBackend
from vreid_infer.train.checkpoint import load_checkpoint

MIN_CROPS, CALIBRATION_CROPS, CHECK_CROPS = 8, 128, 32


def export_onnx(
    checkpoint: PathLike, out: PathLike, precision: str = "fp32", crops: Sequence[ImageInput] = ()
) -> Parity:
    """Write `checkpoint` as ONNX in "fp32", "fp16" (weights only) or "int8", if it still agrees with it.

    INT8 needs typical `crops`. Some calibrate it and others check it. Without any, the check
    uses drawn vehicles.
    """
    if precision not in REQUIRED_COSINE:
        raise ValueError(f"precision must be one of {', '.join(REQUIRED_COSINE)}, got {precision!r}")
    require_suffix(out, ".onnx")
    if precision == "int8" and len(crops) < MIN_CROPS:
        raise ValueError(
            f"INT8 needs at least {MIN_CROPS} typical crops to calibrate on, got {len(crops)}. "
            "Pass --calibration with a folder or manifest."
        )
    network = load_checkpoint(checkpoint)
    info = replace(network.info, precision=precision)
    chosen = random.Random(0).sample(list(crops), min(len(crops), CALIBRATION_CROPS + CHECK_CROPS))
    prepared = prepare_batch(chosen or [draw_vehicle(n, 23 * n) for n in range(16)], info)
    checks = min(CHECK_CROPS, len(prepared) // 2 if precision == "int8" else len(prepared))
    with atomic_path(out) as temporary:
        model = trace(network)
        if precision == "int8":
            quantize(model, prepared[checks:])
        elif precision == "fp16":
            store_weights_as_half(model)
        onnx.helper.set_model_props(model, info.to_metadata())
        onnx.checker.check_model(model)
        temporary.write_bytes(model.SerializeToString())
        converted = OnnxBackend(temporary, "cpu", thread_count(None))
        return check_parity(
            TorchBackend(network, "cpu"), converted, prepared[:checks], REQUIRED_COSINE[precision]
        )
