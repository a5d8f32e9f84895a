"""One model to one deployable form, checked against its source before anything is written."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from vreid_infer.backends.buckets import default_batch_size
from vreid_infer.backends.cuda import driver
from vreid_infer.backends.loading import Backend, model_file, parse_device
from vreid_infer.backends.onnx_cpu import OnnxBackend, OnnxFile
from vreid_infer.backends.tensorrt_backend import TensorRTBackend, load_tensorrt
from vreid_infer.export import half, hosts, rewrites
from vreid_infer.export.engine import build_engine
from vreid_infer.export.graph import serialise
from vreid_infer.export.int8 import quantize
from vreid_infer.export.parity import Parity, check_parity, drawn_crops, required_cosine
from vreid_infer.export.source import open_source
from vreid_infer.export.targets import FORMS, TARGETS
from vreid_infer.models.conventions import FLOAT_TARGETS
from vreid_infer.models.engine_file import write_engine
from vreid_infer.models.record import MAX_BATCH, ModelInfo
from vreid_infer.pixels.images import ImageInput
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.support.checks import require_choice, require_number
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike, check_output, write_file
from vreid_infer.support.system import thread_count

MIN_CROPS, CALIBRATION_CROPS, CHECK_CROPS = 8, 128, 32


def export(
    source: PathLike,
    out: PathLike,
    *,
    target: str | None = None,
    precision: str | None = None,
    crops: Sequence[ImageInput] = (),
    plugin: bool = False,
    graph_retinex: bool | None = None,
    max_batch: int | None = None,
    device: str = "auto",
) -> Parity:
    """Convert a checkpoint or one of our ONNX files; docs/export.md describes each argument.

    INT8 needs typical `crops`: some calibrate it and others check it. Without any, the check
    uses drawn vehicles.
    """
    source, out, gpu = model_file(source), Path(out), parse_device(device)[1]
    target = _choose_target(target, source, out)
    form = FORMS[target]
    if form.engine:  # before the slow work, so that a missing GPU or package shows at once
        driver.get_device(gpu)
        load_tensorrt()
    reference, read_graph = open_source(source)
    info = _exported_info(reference.info, target, precision, graph_retinex)
    max_batch = default_batch_size(info) if max_batch is None else max_batch
    require_number("the largest batch", max_batch, 1, MAX_BATCH, whole=True)
    if plugin and target not in ("tensorrt", "engine", "triton-tensorrt"):
        raise InputError(f"the plugin runs only in TensorRT, not in {target}. Leave out --plugin.")
    converting = reference.info.convertible
    checks, calibration = _divide(crops, calibrating=converting and info.precision == "int8")

    model = read_graph()
    if converting:
        _convert(model, info, reference, calibration)
    converted = OnnxBackend(OnnxFile(serialise(model, info), "the export"), thread_count(None))
    parity = check_parity(reference, converted, checks, required_cosine(info.precision))
    if plugin:
        rewrites.use_plugin(model)
        info = replace(info, plugin=True)
    if form.engine:
        engine = build_engine(model, info, gpu, max_batch)
        required = required_cosine(info.precision, on_gpu=True)
        parity = check_parity(reference, TensorRTBackend(engine, gpu, 1), checks, required)

    if target == "engine":
        write_engine(engine, out)
    elif target.startswith("triton"):
        hosts.write_triton(
            out, engine.plan if form.engine else serialise(model, info), form.engine, info, max_batch
        )
    elif target == "deepstream":
        hosts.write_deepstream(out, serialise(model, info), info, max_batch)
    else:
        write_file(out, serialise(model, info))
    return parity


def _choose_target(target: str | None, source: Path, out: Path) -> str:
    check_output(out, source=source)
    if out.suffix.lower() == ".engine" and target in (None, "tensorrt"):
        return "engine"
    target = target or "onnxruntime"
    require_choice("the target", target, TARGETS)
    if not target.startswith(("triton", "deepstream")):
        check_output(out, ".onnx")
    elif out.suffix.lower() in (".onnx", ".engine") or out.is_file():
        raise InputError(f"{out}: expected a folder as the output for {target}")
    return target


def _exported_info(
    source: ModelInfo, target: str, precision: str | None, graph_retinex: bool | None
) -> ModelInfo:
    form, convertible = FORMS[target], source.convertible
    if source.fixed_batch:
        raise InputError(
            "this imported graph has a fixed batch size. Export it from its project with a free one."
        )
    precision = precision or (form.precisions[0] if convertible else source.precision)
    if precision not in form.precisions:
        raise InputError(
            f"expected a precision of {' or '.join(form.precisions)} for {target}, got {precision}"
        )
    if graph_retinex is None:
        graph_retinex = form.graph != "onnxruntime" if convertible else source.retinex_in_graph
    if source.retinex and not graph_retinex and target not in ("onnxruntime", "tensorrt", "engine"):
        raise InputError(f"{target} cannot apply Retinex itself, so it must be part of the graph")
    info = replace(
        source,
        target=form.graph,
        precision=precision,
        retinex_in_graph=bool(source.retinex and graph_retinex),
    )
    if not convertible and info != source:
        raise InputError(
            f"the source is a finished {source.precision} export for {source.target}, and cannot be "
            "converted again. Start from the checkpoint, or from a plain FP32 export."
        )
    return info


def _divide(crops: Sequence[ImageInput], calibrating: bool) -> tuple[list[ImageInput], list[ImageInput]]:
    """A fixed choice of crops to check with, and of others to calibrate on."""
    if calibrating and len(crops) < MIN_CROPS:
        raise InputError(
            f"INT8 needs at least {MIN_CROPS} typical crops to calibrate on, got {len(crops)}. "
            "Pass --calibration with a folder or manifest."
        )
    chosen = random.Random(0).sample(list(crops), min(len(crops), CALIBRATION_CROPS + CHECK_CROPS))
    checks = min(CHECK_CROPS, len(chosen) // 2) if calibrating else CHECK_CROPS
    return chosen[:checks] or drawn_crops(), chosen[checks:]


def _convert(
    model: onnx.ModelProto, info: ModelInfo, reference: Backend, calibration: list[ImageInput]
) -> None:
    for_cpu = info.target != "tensorrt"
    if info.precision == "int8":
        method = quantize.quantize_for_cpu if for_cpu else quantize.quantize_for_tensorrt
        method(model, prepare_batch(calibration, reference.info))
    elif info.precision == "fp16":
        (half.store_weights_as_half if for_cpu else half.compute_in_half)(model)
    if info.retinex and info.retinex_in_graph:
        rewrites.add_retinex(model, info.retinex, info.size)
    if info.target in FLOAT_TARGETS:
        rewrites.take_planar_floats(model, FLOAT_TARGETS[info.target])
