"""Turns the arguments of an export into what will be made, and refuses what cannot be."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from vreid_infer.export.parity import drawn_crops
from vreid_infer.export.targets import FORMS, TARGETS
from vreid_infer.models.formats import ENGINE, ONNX, format_named_by
from vreid_infer.models.record import ModelInfo
from vreid_infer.pixels.images import ImageInput
from vreid_infer.support.checks import require_choice
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import check_output

MIN_CROPS = 8
CALIBRATION_CROPS = 128
CHECK_CROPS = 32


class Crops(NamedTuple):
    """Two sets of crops that share none."""

    to_check: list[ImageInput]
    to_calibrate: list[ImageInput]  # INT8's ranges


def choose_target(target: str | None, source: Path, out: Path) -> str:
    """The key in `FORMS` that `target` and the output's name ask for, once that name is known to suit it."""
    check_output(out, inputs=[source])
    out_format = format_named_by(out)
    if out_format is ENGINE and target in (None, "tensorrt"):
        return "engine"
    target = target or "onnxruntime"
    require_choice("the target", target, TARGETS)
    if not FORMS[target].host:
        check_output(out, ONNX.suffix)
    elif out_format in (ONNX, ENGINE) or out.is_file():
        raise InputError(f"{out}: expected a folder as the output for {target}")
    return target


def exported_info(
    source: ModelInfo, target: str, precision: str | None, graph_retinex: bool | None
) -> ModelInfo:
    """The export's record. None stands for the target's default, or for what a finished export has."""
    form = FORMS[target]
    if source.fixed_batch:
        raise InputError(
            "this imported graph has a fixed batch size. Export it from its project with a free one."
        )

    if not precision:
        precision = form.precisions[0] if source.convertible else source.precision
    if precision not in form.precisions:
        raise InputError(
            f"expected a precision of {' or '.join(form.precisions)} for {target}, got {precision}"
        )

    if graph_retinex is None:
        graph_retinex = form.graph != "onnxruntime" if source.convertible else source.retinex_in_graph
    if source.retinex and not graph_retinex and not form.host_retinex:
        raise InputError(f"{target} cannot apply Retinex itself, so it must be part of the graph")

    info = replace(
        source,
        target=form.graph,
        precision=precision,
        retinex_in_graph=bool(source.retinex and graph_retinex),
    )
    if not source.convertible and info != source:
        raise InputError(
            f"the source is a finished {source.precision} export for {source.target}, and cannot be "
            "converted again. Start from the checkpoint, or from a plain FP32 export."
        )
    return info


def divide_crops(crops: Sequence[ImageInput], quantizing: bool) -> Crops:
    """A fixed choice among the user's crops. Without any, drawn vehicles are checked."""
    if quantizing and len(crops) < MIN_CROPS:
        raise InputError(
            f"INT8 needs at least {MIN_CROPS} typical crops to calibrate on, got {len(crops)}. "
            "Pass --calibration with a folder or manifest."
        )
    chosen = random.Random(0).sample(list(crops), min(len(crops), CALIBRATION_CROPS + CHECK_CROPS))
    checks = min(CHECK_CROPS, len(chosen) // 2) if quantizing else CHECK_CROPS
    return Crops(to_check=chosen[:checks] or drawn_crops(), to_calibrate=chosen[checks:])
