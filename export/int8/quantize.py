"""INT8 as Q/DQ nodes, in the two forms that ONNX Runtime's CPU kernels and TensorRT need.

ONNX Runtime's own quantiser rounds weights to nearest and corrects no bias. At the seven bits
that processors without VNNI need, that leaves a ResNet-50 well short of our parity bar.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from vreid_infer.export.graph import (
    SELECTING_OPS,
    add_constant,
    add_node,
    array_of,
    data_inputs,
    dims_of,
    inputs_of,
    prune,
    take_over,
    works_on_maps,
)
from vreid_infer.export.half import compute_in_half, heavy_nodes
from vreid_infer.export.int8.equalize import equalize
from vreid_infer.export.int8.products import Spreads, measure_spreads, quantize_products
from vreid_infer.export.int8.ranges import Floats, Grid, Observed, observe
from vreid_infer.export.int8.rounding import mean_response, round_weights
from vreid_infer.support.arrays import Pixels

# Without VNNI, x86 adds two uint8 x int8 products in 16 bits: 2 * 255 * 64 is the most that fits.
CPU_WEIGHT_LIMIT = 64
TENSORRT_WEIGHT_LIMIT = 127
EQUALIZING_CROPS = 32
HALF_SCALES_OPSET = 19  # the first whose Q/DQ nodes take FP16
HALF_SCALES_IR_VERSION = 9


def quantize_for_cpu(model: ir.Model, crops: Pixels) -> None:
    """Quantise for ONNX Runtime. `crops` are typical inputs, prepared as (N, H, W, 3) RGB."""
    spreads = measure_spreads(model, crops)
    if _convolutions_in(model.graph):
        _quantize_maps_for_cpu(model, crops)
    quantize_products_for_cpu(model, spreads)


def quantize_products_for_cpu(model: ir.Model, spreads: Spreads) -> None:
    """Quantise only a transformer's products for ONNX Runtime, from what `measure_spreads` found."""
    quantize_products(model, spreads, CPU_WEIGHT_LIMIT, np.uint8(128))


def quantize_for_tensorrt(model: ir.Model, crops: Pixels) -> None:
    """Quantise for TensorRT, with the rest of the heavy work in FP16. `crops` are as for the CPU."""
    graph = model.graph
    spreads = measure_spreads(model, crops)
    has_maps = bool(_convolutions_in(graph))
    if has_maps:
        equalize(model, crops[:EQUALIZING_CROPS])
    light = set(graph) - heavy_nodes(graph)
    if has_maps:
        _quantize_maps_for_tensorrt(model, crops)
    quantize_products(model, spreads, TENSORRT_WEIGHT_LIMIT, np.int8(0))
    model.opset_imports[""] = max(model.opset_imports[""], HALF_SCALES_OPSET)
    model.ir_version = max(model.ir_version, HALF_SCALES_IR_VERSION)
    compute_in_half(model, crops, {node for node in graph if node not in light and node.op_type != "Shape"})


def _quantize_maps_for_cpu(model: ir.Model, crops: Pixels) -> None:
    """Put uint8 on both sides of all work on feature maps, so that the maps never return to floats."""
    _replace_means(model.graph)
    prune(model)
    equalize(model, crops[:EQUALIZING_CROPS])
    integer = _integer_nodes(model.graph)
    around = dict.fromkeys(tensor for node in integer for tensor in (*data_inputs(node), *node.outputs))
    # What only a ReLU reads gets no grid, so that the ReLU fuses with the node before it.
    gridded = [tensor for tensor in around if {node.op_type for node in tensor.consumers()} != {"Relu"}]
    seen = observe(model, gridded, crops)
    grids = {tensor: observed.unsigned_grid() for tensor, observed in seen.items()}

    (image,) = data_inputs(_convolutions_in(model.graph)[0])
    black_and_white = np.stack([np.zeros_like(crops[0]), np.full_like(crops[0], 255)])
    grids[image] = observe(model, [image], black_and_white)[image].unsigned_grid()  # one step a grey level
    for node in integer:
        if node.op_type in SELECTING_OPS:
            grids[node.outputs[0]] = grids[data_inputs(node)[0]]

    for tensor, grid in grids.items():
        is_integer = tensor.producer() in integer
        readers = [node for node in tensor.consumers() if is_integer or node in integer]
        _round_for(readers, model.graph, tensor, grid, seen)


def _quantize_maps_for_tensorrt(model: ir.Model, crops: Pixels) -> None:
    """Put symmetric int8 at the inputs of convolutions and shortcuts; TensorRT fuses what lies between.

    The stem is left out, because a symmetric grid cannot hold the pixels' 256 levels.
    """
    integer = _integer_nodes(model.graph)
    integer.remove(_convolutions_in(model.graph)[0])
    convolutions = [node for node in integer if node.op_type == "Conv"]

    readers = defaultdict(list)  # of each tensor that is rounded
    for conv in convolutions:
        readers[data_inputs(conv)[0]].append(conv)
    for node in integer:
        for shortcut in _shortcuts(node, convolutions) if node.op_type == "Add" else ():
            readers[shortcut].append(node)

    seen = observe(model, list(readers), crops)
    for tensor, observed in seen.items():
        _round_for(readers[tensor], model.graph, tensor, observed.symmetric_grid(), seen)


def _shortcuts(total: ir.Node, convolutions: list[ir.Node]) -> list[ir.Value]:
    """A sum's computed inputs, but for one convolution's result, in whose kernel TensorRT adds the rest."""
    inputs = [tensor for tensor in inputs_of(total) if not tensor.is_initializer()]
    fused = next((tensor for tensor in inputs if tensor.producer() in convolutions), None)
    return [tensor for tensor in inputs if tensor is not fused]


def _round_for(
    readers: list[ir.Node], graph: ir.Graph, tensor: ir.Value, grid: Grid, seen: dict[ir.Value, Observed]
) -> None:
    """Have these nodes read a tensor through a Q/DQ pair, and give the convolutions among them integers."""
    scale = add_constant(graph, grid.scale)
    zero = add_constant(graph, grid.zero)
    integers = add_node(graph, "QuantizeLinear", tensor, scale, zero, result=f"{tensor.name}.q")
    rounded = add_node(graph, "DequantizeLinear", integers, scale, zero, result=f"{tensor.name}.rounded")
    for node, place in tensor.uses():
        if node in readers:
            node.replace_input_with(place, rounded)
            if node.op_type == "Conv":
                _quantize_weights(graph, node, grid, seen[tensor])


def _quantize_weights(graph: ir.Graph, conv: ir.Node, grid: Grid, seen: Observed) -> None:
    """Round a convolution's weights, and take the mean error that this causes out of its bias."""

    def dequantized(integers: NDArray[Any], scales: Floats) -> ir.Value:
        zeros = np.zeros(len(scales), integers.dtype)
        return add_node(graph, "DequantizeLinear", integers, scales, zeros, axis=0)

    for_cpu = grid.zero.dtype == np.uint8
    exact, *biases = map(array_of, inputs_of(conv)[1:])
    bias: NDArray[Any] = biases[0] if biases else np.zeros(len(exact), np.float32)

    min_scales = np.abs(bias) / grid.scale / 2**30  # keeps a bias in 32 bits where the weights vanish
    integers, scales = round_weights(
        exact, CPU_WEIGHT_LIMIT if for_cpu else TENSORRT_WEIGHT_LIMIT, min_scales
    )
    weight_error = integers * scales[:, None, None, None] - exact
    bias = bias - mean_response(weight_error, seen.mean, conv)

    conv.resize_inputs(3)
    conv.replace_input_with(1, dequantized(integers, scales))
    if for_cpu:
        bias_scales = scales * grid.scale
        conv.replace_input_with(2, dequantized(np.round(bias / bias_scales).astype(np.int32), bias_scales))
    else:
        conv.replace_input_with(2, add_constant(graph, bias))


def _convolutions_in(graph: ir.Graph) -> list[ir.Node]:
    """Those that work on maps, the stem first."""
    return [node for node in graph if node.op_type == "Conv" and works_on_maps(node)]


def _integer_nodes(graph: ir.Graph) -> list[ir.Node]:
    """All work on maps but LFASM's join, which is so near the identity that rounding loses the rest."""
    joining = set()
    for concat in (node for node in graph if node.op_type == "Concat"):
        makers = [tensor.producer() for tensor in inputs_of(concat)]
        if makers[0] and makers[0].op_type == "Mul":  # the masked features
            masking = [maker for maker in makers if maker and maker.op_type == "Mul"]
            joining |= {*masking, concat, *concat.successors()}
    return [node for node in graph if works_on_maps(node) and node not in joining]


def _replace_means(graph: ir.Graph) -> None:
    """ReduceMean has no integer kernel, and would turn a whole map back into floats."""
    for mean in [node for node in graph if node.op_type == "ReduceMean"]:
        maps = inputs_of(mean)[0]
        if len(dims_of(maps)) != 4:
            continue
        batch, channels, height, width = dims_of(maps)
        (result,) = mean.outputs
        if dims_of(result) == [batch, channels, 1, 1]:
            take_over(result, add_node(graph, "GlobalAveragePool", maps))
        elif dims_of(result) == [batch, 1, height, width]:
            take_over(result, add_node(graph, "Conv", maps, np.full((1, channels, 1, 1), 1 / channels, "f4")))
