"""INT8 as Q/DQ nodes, in the two forms that ONNX Runtime's CPU kernels and TensorRT need.

ONNX Runtime's own quantiser rounds weights to nearest and corrects no bias. At the seven bits
that processors without VNNI need, that leaves a ResNet-50 well short of our parity bar.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from vreid_infer.export.graph import (
    SELECTING_OPS,
    add_constant,
    attributes,
    data_inputs,
    replace_nodes,
    shapes,
    works_on_maps,
)
from vreid_infer.export.int8.equalize import equalize
from vreid_infer.export.int8.ranges import Grid, Observed, observe
from vreid_infer.export.int8.rounding import mean_response, round_weights
from vreid_infer.support.arrays import Pixels

# Without VNNI, x86 adds two uint8 x int8 products in 16 bits: 2 * 255 * 64 is the most that fits.
CPU_WEIGHT_LIMIT = 64
TENSORRT_WEIGHT_LIMIT = 127
EQUALIZING_CROPS = 32


def quantize_for_cpu(model: onnx.ModelProto, crops: Pixels) -> None:
    """uint8 on both sides of all work on feature maps, so that the maps never return to floats."""
    _replace_means(model)
    equalize(model, crops[:EQUALIZING_CROPS])
    integer = _integer_nodes(model)
    readers = defaultdict(set)
    for node in model.graph.node:
        for name in node.input:
            readers[name].add(node.op_type)
    around = (name for node in integer.values() for name in (*data_inputs(node), *node.output))
    # What only a ReLU reads gets no grid, so that the ReLU fuses with the node before it.
    seen = observe(model, [name for name in dict.fromkeys(around) if readers[name] != {"Relu"}], crops)
    grids = {name: observed.unsigned_grid() for name, observed in seen.items()}
    image = _stem(model).input[0]
    extremes = np.stack([np.zeros_like(crops[0]), np.full_like(crops[0], 255)])
    grids[image] = observe(model, [image], extremes)[image].unsigned_grid()  # one step a grey level
    for node in integer.values():
        if node.op_type in SELECTING_OPS:
            grids[node.output[0]] = grids[node.input[0]]
    made = {name for node in integer.values() for name in node.output}
    _write(model, seen, grids, lambda node, name: node.name in integer or name in made)


def quantize_for_tensorrt(model: onnx.ModelProto, crops: Pixels) -> None:
    """Symmetric int8 at the inputs of convolutions and shortcuts; TensorRT fuses what lies between.

    The stem stays in floats, because a symmetric grid cannot hold the pixels' 256 levels.
    """
    equalize(model, crops[:EQUALIZING_CROPS])
    integer = _integer_nodes(model)
    del integer[_stem(model).name]
    convolved = {node.output[0] for node in integer.values() if node.op_type == "Conv"}
    reads = [(node.name, node.input[0]) for node in integer.values() if node.op_type == "Conv"]
    sums = (node for node in integer.values() if node.op_type == "Add" and convolved.intersection(node.input))
    reads += [(node.name, name) for node in sums for name in node.input if name not in convolved]
    seen = observe(model, list(dict.fromkeys(name for _, name in reads)), crops)
    grids = {name: observed.symmetric_grid() for name, observed in seen.items()}
    _write(model, seen, grids, lambda node, name: (node.name, name) in reads)


def _write(
    model: onnx.ModelProto,
    seen: dict[str, Observed],
    grids: dict[str, Grid],
    rounds: Callable[[NodeProto, str], bool],
) -> None:
    """Put a Q/DQ pair after each tensor that has a grid, for the nodes that `rounds` it."""
    graph = model.graph
    nodes = []
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        for index, name in enumerate(node.input):
            if name in grids and rounds(node, name):
                node.input[index] = f"{name}.rounded"
                if node.op_type == "Conv":
                    nodes += _quantize_weights(graph, node, weights, grids[name], seen[name])
                    break
        nodes.append(node)
        for name in filter(grids.__contains__, node.output):
            grid = _constants(graph, name, scale=grids[name].scale, zero=grids[name].zero)
            nodes.append(helper.make_node("QuantizeLinear", [name, *grid], [f"{name}.q"]))
            nodes.append(helper.make_node("DequantizeLinear", [f"{name}.q", *grid], [f"{name}.rounded"]))
    replace_nodes(model, nodes)


def _quantize_weights(
    graph: onnx.GraphProto, conv: NodeProto, weights: dict[str, Any], grid: Grid, seen: Observed
) -> list[NodeProto]:
    """Round a convolution's weights, and take the mean error that this causes out of its bias."""

    def dequantized(role: str, values: Any, scales: Any) -> NodeProto:
        name = f"{conv.name}.{role}"
        inputs = _constants(graph, name, q=values, scale=scales, zero=np.zeros(len(scales), values.dtype))
        return helper.make_node("DequantizeLinear", inputs, [f"{name}.rounded"], axis=0)

    for_cpu = grid.zero.dtype == np.uint8
    exact = weights[conv.input[1]]
    bias = weights[conv.input[2]] if len(conv.input) > 2 else np.zeros(len(exact), np.float32)
    floor = np.abs(bias) / grid.scale / 2**30  # keeps the bias of a channel with vanishing weights in 32 bits
    integers, scales = round_weights(exact, CPU_WEIGHT_LIMIT if for_cpu else TENSORRT_WEIGHT_LIMIT, floor)
    bias = bias - mean_response(integers * scales[:, None, None, None] - exact, seen.mean, attributes(conv))
    nodes = [dequantized("weight", integers, scales)]
    if for_cpu:
        nodes.append(
            dequantized("bias", np.round(bias / (scales * grid.scale)).astype(np.int32), scales * grid.scale)
        )
    conv.input[1:] = [node.output[0] for node in nodes]
    if not for_cpu:
        conv.input.extend(_constants(graph, conv.name, bias=bias))
    return nodes


def _constants(graph: onnx.GraphProto, owner: str, **values: Any) -> list[str]:
    return [add_constant(graph, f"{owner}.{key}", value) for key, value in values.items()]


def _stem(model: onnx.ModelProto) -> NodeProto:
    stem: NodeProto = next(node for node in model.graph.node if node.op_type == "Conv")
    return stem


def _integer_nodes(model: onnx.ModelProto) -> dict[str, NodeProto]:
    """All work on maps but LFASM's join, which is so near the identity that rounding loses the rest."""
    shape = shapes(model)
    nodes = model.graph.node
    masked = {node.output[0] for node in nodes if node.op_type == "Mul"}
    joins = [node for node in nodes if node.op_type == "Concat" and node.input[0] in masked]
    joined = {join.output[0] for join in joins}
    parts = {name for join in joins for name in join.input}

    def joining(node: NodeProto) -> bool:
        return bool(joined & {*node.input, *node.output}) or (
            node.op_type == "Mul" and node.output[0] in parts
        )

    return {node.name: node for node in nodes if works_on_maps(node, shape) and not joining(node)}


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
            weights = _constants(
                model.graph, node.name, mean=np.full((1, before[1], 1, 1), 1 / before[1], "f4")
            )
            node.CopyFrom(helper.make_node("Conv", [node.input[0], *weights], node.output, node.name))
