"""Makes the forms in which named models are served, where the package does not hold them ready."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from vreid_infer.export.graph import serialise
from vreid_infer.export.half import compute_in_half, restore_weights
from vreid_infer.export.int8.quantize import quantize_products_for_cpu
from vreid_infer.export.rewrites import add_retinex
from vreid_infer.models.assembly import assemble
from vreid_infer.models.named import SMALL, WEIGHTS, NamedModel
from vreid_infer.models.record import ModelInfo
from vreid_infer.pixels.preprocess import prepare_batch

LARGE_SPREADS = WEIGHTS / "large-spreads.npz"  # measured on its training crops


def write_for_cpu(named: NamedModel, out: Path) -> None:
    """Write `large` with its transformer in INT8."""
    model, info = _in_floats(named)
    with np.load(LARGE_SPREADS) as spreads:
        quantize_products_for_cpu(model, dict(spreads))
    out.write_bytes(serialise(model, replace(info, precision="int8")))


def write_for_gpu(named: NamedModel, out: Path) -> None:
    """Write a named model that computes in FP16, and applies Retinex itself."""
    from vreid_infer.export.parity import drawn_crops

    model, info = _in_floats(named)
    compute_in_half(model, prepare_batch(drawn_crops(), info))
    if info.retinex:
        add_retinex(model, info.retinex, info.size)
        info = replace(info, retinex_in_graph=True)
    out.write_bytes(serialise(model, replace(info, precision="fp16", target="tensorrt")))


def _in_floats(named: NamedModel) -> tuple[ir.Model, ModelInfo]:
    proto = assemble(named.file, SMALL.file) if named.needs_trunk else onnx.load(named.file)
    model = ir.serde.deserialize_model(proto)
    restore_weights(model)
    return model, ModelInfo.from_metadata(model.metadata_props, named.name)
