"""INT8 for ONNX Runtime on CPUs: uint8 activations and per-channel weights, as Q/DQ nodes."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from vreid_infer.arrays import Pixels
from vreid_infer.export.graph import shapes
from vreid_infer.onnx_backend import INPUT

INTEGER_OPS = ["Conv", "Relu", "MaxPool", "Add", "Mul", "GlobalAveragePool", "ReduceMax"]


def quantize(model: onnx.ModelProto, crops: Pixels) -> onnx.ModelProto:
    """Quantise the work on feature maps, calibrated on prepared crops. The small head stays FP32."""
    _replace_means(model)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            target,
            _Crops(crops),
            op_types_to_quantize=INTEGER_OPS,
            nodes_to_exclude=_float_nodes(model),
            per_channel=True,
            # Without VNNI, x86 adds two uint8 x int8 products in 16 bits. 7-bit weights cannot overflow that.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        return onnx.load(target)


class _Crops(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, crops: Pixels) -> None:
        self._feeds = ({INPUT: crop[None]} for crop in crops)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


def _float_nodes(model: onnx.ModelProto) -> list[str]:
    """The nodes that read no feature map: the head, the gates' insides and the input scaling."""
    shape = shapes(model)

    def is_map(name: str, channels: int) -> bool:
        dims = shape.get(name, [])
        return len(dims) == 4 and dims[0] == 0 and dims[1] >= channels and dims[2] * dims[3] > 1

    return [
        node.name
        for node in model.graph.node
        if not any(is_map(name, 3 if node.op_type == "Conv" else 8) for name in node.input)
    ]


def _replace_means(model: onnx.ModelProto) -> None:
    """ReduceMean has no integer kernel, and would turn a whole map back into floats."""
    shape = shapes(model)
    for node in model.graph.node:
        if node.op_type != "ReduceMean" or len(before := shape[node.input[0]]) != 4:
            continue
        after = shape[node.output[0]]
        if after == [*before[:2], 1, 1]:
            node.CopyFrom(helper.make_node("GlobalAveragePool", node.input[:1], node.output, node.name))
        elif after == [before[0], 1, *before[2:]]:
            weights = np.full((1, before[1], 1, 1), 1 / before[1], np.float32)
            model.graph.initializer.append(numpy_helper.from_array(weights, f"{node.name}.weight"))
            node.CopyFrom(helper.make_node("Conv", [node.input[0], f"{node.name}.weight"], node.output, node.name))
