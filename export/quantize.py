"""INT8 for ONNX Runtime on CPUs: uint8 activations and per-channel weights, as Q/DQ nodes.

ONNX Runtime's own quantiser rounds weights to nearest and corrects no bias. At the seven bits
that processors without VNNI need, that leaves a ResNet-50 well short of our parity bar.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx
import torch
from onnx import NodeProto, helper, numpy_helper

from vreid_infer.arrays import Pixels
from vreid_infer.export.calibration import Floats, observe, round_weights
from vreid_infer.export.equalize import equalize
from vreid_infer.export.graph import attributes, drop_unused_weights, shapes

SELECTING_OPS = {"MaxPool", "ReduceMax", "Resize"}  # their outputs are among their inputs
INTEGER_OPS = {"Conv", "Relu", "Add", "Mul", "GlobalAveragePool", *SELECTING_OPS}
# Without VNNI, x86 adds two uint8 x int8 products in 16 bits: 2 * 255 * 64 is the most that fits.
WEIGHT_LIMIT = 64
EQUALIZING_CROPS = 32


def quantize(model: onnx.ModelProto, crops: Pixels) -> None:
    """Quantise the work on feature maps in place, calibrated on prepared crops. The small head stays FP32."""
    _replace_means(model)
    equalize(model, crops[:EQUALIZING_CROPS])
    graph, shape = model.graph, shapes(model)
    integer = {node.name for node in graph.node if _works_on_maps(node, shape)} - _around_joins(graph)
    seen = observe(model, _activations(graph, integer), crops)
    grids = {name: observed.scale_and_zero() for name, observed in seen.items()}
    image = next(node.input[0] for node in graph.node if node.op_type == "Conv")
    extremes = np.stack([np.zeros_like(crops[0]), np.full_like(crops[0], 255)])
    grids[image] = observe(model, [image], extremes)[image].scale_and_zero()  # one step a grey level
    writer = _Writer(graph)
    for node in graph.node:
        if node.name in integer and node.op_type in SELECTING_OPS:
            grids[node.output[0]] = grids[node.input[0]]
        if node.name in integer and node.op_type == "Conv":
            writer.quantize_weights(node, grids[node.input[0]][0], seen[node.input[0]].mean)
        writer.add(node, grids, node.name in integer)
    del graph.node[:]
    graph.node.extend(writer.nodes)
    drop_unused_weights(model)


class _Writer:
    """Collects the new node list."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.nodes: list[NodeProto] = []
        self._floats: set[str] = set()
        self.weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}

    def add(self, node: NodeProto, grids: dict[str, tuple[float, int]], integer: bool) -> None:
        """The node, with a Q/DQ pair after each output that has a grid. Float nodes pass floats to each other."""
        node.input[:] = [
            f"{name}.rounded" if name in grids and (integer or name not in self._floats) else name
            for name in node.input
        ]
        self._floats.update(() if integer else node.output)
        self.nodes.append(node)
        for name in filter(grids.__contains__, node.output):
            scale, zero = grids[name]
            grid = self._constants(name, scale=np.float32(scale), zero=np.uint8(zero))
            self.nodes.append(helper.make_node("QuantizeLinear", [name, *grid], [f"{name}.q"]))
            self.nodes.append(helper.make_node("DequantizeLinear", [f"{name}.q", *grid], [f"{name}.rounded"]))

    def quantize_weights(self, conv: NodeProto, input_scale: float, mean_input: Floats) -> None:
        """Round a convolution's weights, and move the mean error that this causes into its bias."""
        weights = self.weights[conv.input[1]]
        bias = self.weights[conv.input[2]] if len(conv.input) > 2 else np.zeros(len(weights), np.float32)
        # The floor keeps the bias of a channel with vanishing weights within 32 bits.
        integers, scales = round_weights(weights, WEIGHT_LIMIT, np.abs(bias) / input_scale / 2**30)
        given = attributes(conv)
        drift = torch.conv2d(
            torch.from_numpy(mean_input),
            torch.from_numpy(integers * scales[:, None, None, None] - weights),
            stride=given.get("strides", 1),
            padding=given.get("pads", [0, 0])[:2],
            dilation=given.get("dilations", 1),
            groups=given.get("group", 1),
        )
        bias_scales = (scales * input_scale).astype(np.float32)
        whole_bias = np.round((bias - drift.mean((0, 2, 3)).numpy()) / bias_scales).astype(np.int32)
        del conv.input[1:]
        for role, values, scale in ("weight", integers, scales), ("bias", whole_bias, bias_scales):
            name = f"{conv.name}.{role}"
            inputs = self._constants(name, q=values, scale=scale, zero=np.zeros(len(scale), values.dtype))
            self.nodes.append(helper.make_node("DequantizeLinear", inputs, [f"{name}.rounded"], axis=0))
            conv.input.append(f"{name}.rounded")

    def _constants(self, owner: str, **values: Any) -> list[str]:
        tensors = [numpy_helper.from_array(np.asarray(v), f"{owner}.{key}") for key, v in values.items()]
        self.graph.initializer.extend(tensors)
        return [tensor.name for tensor in tensors]


def _works_on_maps(node: NodeProto, shape: dict[str, list[int]]) -> bool:
    """False for the head, the insides of the gates and the input scaling."""
    fewest_channels = 3 if node.op_type == "Conv" else 8
    return node.op_type in INTEGER_OPS and any(
        len(dims) == 4 and dims[0] == 0 and dims[1] >= fewest_channels and dims[2] * dims[3] > 1
        for dims in (shape.get(name, []) for name in node.input)
    )


def _around_joins(graph: onnx.GraphProto) -> set[str]:
    """The nodes on either side of a Concat. LFASM's join is nearly the identity, and 7 bits lose the rest."""
    joins = [node for node in graph.node if node.op_type == "Concat"]
    joined, parts = {join.output[0] for join in joins}, {name for join in joins for name in join.input}
    names = set()
    for node in graph.node:
        if joined & set(node.input) or (node.op_type == "Mul" and node.output[0] in parts):
            names.add(node.name)
    return names


def _activations(graph: onnx.GraphProto, integer: set[str]) -> list[str]:
    """The tensors around the integer nodes. One that only a ReLU reads is left out, so the two fuse."""
    readers = defaultdict(set)
    for node in graph.node:
        for name in node.input:
            readers[name].add(node.op_type)
    names = []
    for node in graph.node:
        if node.name in integer:
            names += node.input[: 1 if node.op_type in ("Conv", *SELECTING_OPS) else None]
            names += node.output
    return [name for name in dict.fromkeys(names) if readers[name] != {"Relu"}]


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
            weights = numpy_helper.from_array(
                np.full((1, before[1], 1, 1), 1 / before[1], "f4"), f"{node.name}.mean"
            )
            model.graph.initializer.append(weights)
            node.CopyFrom(helper.make_node("Conv", [node.input[0], weights.name], node.output, node.name))
