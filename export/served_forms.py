"""Makes the form in which a model is served on a device, where no file holds it ready."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from vreid_infer.backends.onnx_cpu import OnnxBackend
from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.backends.protocol import Backend
from vreid_infer.export.graph import serialise
from vreid_infer.export.half import restore_weights
from vreid_infer.export.int8.quantize import quantize_products_for_cpu
from vreid_infer.export.lowering import lower
from vreid_infer.export.parity import check_parity, drawn_crops, required_cosine
from vreid_infer.models.assembly import assemble
from vreid_infer.models.named import SMALL, WEIGHTS, NamedModel
from vreid_infer.models.record import ModelInfo
from vreid_infer.support.cores import thread_count

LARGE_SPREADS = WEIGHTS / "large-spreads.npz"  # measured on its training crops

log = logging.getLogger(__name__)


def write_for_cpu(named: NamedModel, out: Path) -> None:
    """Write `large` with its transformer in INT8."""
    model, info = _in_floats(named)
    with np.load(LARGE_SPREADS) as spreads:
        quantize_products_for_cpu(model, dict(spreads))
    out.write_bytes(serialise(model, replace(info, precision="int8")))


def write_for_gpu(named: NamedModel, out: Path) -> None:
    """Write a named model that computes in FP16, and applies Retinex itself."""
    out.write_bytes(_for_gpu(*_in_floats(named)))


def open_in_half(file: OnnxFile, open_file: Callable[[OnnxFile], Backend]) -> Backend | None:
    """A plain export, opened in the form that suits a GPU. None if that fails, or gives other vectors."""
    reference = OnnxBackend(file, thread_count(None))
    try:
        model = ir.serde.deserialize_model(onnx.load_from_string(file.content))
        restore_weights(model)
        backend = open_file(OnnxFile(_for_gpu(model, reference.info), file.name))
        check_parity(reference, backend, drawn_crops(), required_cosine("fp16"))
    except Exception as error:  # an imported graph may hold anything, and ONNX's errors share no other base
        log.info("%s runs as it is, and not in FP16: %s", file.name, error)
        return None
    return backend


def _for_gpu(model: ir.Model, info: ModelInfo) -> bytes:
    on_gpu = replace(info, precision="fp16", target="tensorrt", retinex_in_graph=bool(info.retinex))
    lower(model, on_gpu, info, drawn_crops())
    return serialise(model, on_gpu)


def _in_floats(named: NamedModel) -> tuple[ir.Model, ModelInfo]:
    proto = assemble(named.file, SMALL.file) if named.needs_trunk else onnx.load(named.file)
    model = ir.serde.deserialize_model(proto)
    restore_weights(model)
    return model, ModelInfo.from_metadata(model.metadata_props, named.name)
