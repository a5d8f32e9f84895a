"""The edits that turn a plain FP32 graph into the form of one target and precision."""

from collections.abc import Sequence

import onnx_ir as ir

from vreid_infer.export import half, rewrites
from vreid_infer.export.int8 import quantize
from vreid_infer.export.shapes import remove_shape_arithmetic
from vreid_infer.export.tokens import expose_products, regroup_gelus
from vreid_infer.models.conventions import FLOAT_TARGETS
from vreid_infer.models.record import ModelInfo
from vreid_infer.pixels.images import ImageInput
from vreid_infer.pixels.preprocess import prepare_batch


def lower(model: ir.Model, info: ModelInfo, source: ModelInfo, crops: Sequence[ImageInput]) -> None:
    """Turn the plain graph of `source` into the one that `info` describes."""
    may_meet_a_gpu = info.target != "onnxruntime"
    expose_products(model)
    regroup_gelus(model)
    if may_meet_a_gpu:
        remove_shape_arithmetic(model)
    _lower_precision(model, info, source, crops)
    if may_meet_a_gpu and info.precision == "int8":  # which may have added some
        remove_shape_arithmetic(model)
    _adapt_input(model, info)


def _lower_precision(
    model: ir.Model, info: ModelInfo, source: ModelInfo, crops: Sequence[ImageInput]
) -> None:
    """Bring an FP32 graph to the precision of `info`, in the sense that its target gives that word."""
    for_tensorrt = info.target == "tensorrt"
    if info.precision == "int8":
        method = quantize.quantize_for_tensorrt if for_tensorrt else quantize.quantize_for_cpu
        method(model, prepare_batch(crops, source))
    elif info.precision == "fp16" and for_tensorrt:
        half.compute_in_half(model, prepare_batch(crops, source))
    elif info.precision == "fp16":
        half.store_weights_as_half(model)


def _adapt_input(model: ir.Model, info: ModelInfo) -> None:
    """Put in front of the graph whatever its target does not do before feeding it."""
    if info.retinex and info.retinex_in_graph:
        rewrites.add_retinex(model, info.retinex, info.size)
    if info.target in FLOAT_TARGETS:
        rewrites.take_planar_floats(model, FLOAT_TARGETS[info.target])
