"""INT8 for a transformer's products of tokens with weights.

One grid for a whole tensor ruins a transformer, because a few channels of a few tokens are hundreds of
times larger than the rest. Four steps remove that, and none changes the function in floats:

1. Each channel's mean is taken out, and its exact contribution is added to the result.
2. Wide channels are narrowed, and their rows of the weights are widened to match.
3. Inside an MLP, groups of channels are rotated, which spreads each large value over its group.
4. Each token is divided by its own largest value as the model runs, so nothing is ever clipped and no
   image's vector depends on the others in its batch.
"""

from functools import partial

import numpy as np
import onnx_ir as ir

from vreid_infer.export.graph import add_constant, add_node, array_of, dims_of, inputs_of, prune, take_over
from vreid_infer.export.int8.ranges import Floats
from vreid_infer.export.probing import tensors_on
from vreid_infer.export.tokens import weight_products
from vreid_infer.support.arrays import Pixels

CALIBRATION_CROPS = 32  # each has hundreds of tokens
MOVED_SHARE = 0.45  # of a channel's excess width, on a log scale, that moves into the weights
MIXED_CHANNELS = 16
TOKEN_LIMIT = 127
TINY = np.float32(1e-12)
TINY_IN_HALF = np.float32(2**-12)  # for TensorRT's signed form, which is scaled in FP16

Spreads = dict[str, Floats]  # by the name of a product's weights: (2, C), each input channel's mean and width


def measure_spreads(model: ir.Model, crops: Pixels) -> Spreads:
    """What the inputs of the products hold on prepared crops.

    A width is the fourth root of the fourth central moment, which heeds outliers without resting on one.
    """
    products = weight_products(model.graph)
    crops = crops[:CALIBRATION_CROPS]
    moments = [np.zeros((4, len(array_of(inputs_of(node)[1])))) for node in products]
    for arrays in tensors_on(model, [inputs_of(node)[0] for node in products], crops):
        for sums, tokens in zip(moments, arrays, strict=True):
            rows = tokens.reshape(-1, tokens.shape[-1]).astype(np.float64)
            squares = rows * rows
            powers = rows, squares, squares * rows, squares * squares
            sums += [power.mean(0) / len(crops) for power in powers]

    spreads = {}
    for node, (mean, second, third, fourth) in zip(products, moments, strict=True):
        central = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
        spreads[str(inputs_of(node)[1].name)] = np.array([mean, central.clip(0) ** 0.25], np.float32)
    return spreads


def quantize_products(model: ir.Model, spreads: Spreads, weight_limit: int, zero: np.uint8 | np.int8) -> None:
    """Compute every product in integers: weights within ±`weight_limit`, and tokens around `zero`."""
    for node in weight_products(model.graph):
        _quantize(model.graph, node, spreads[str(inputs_of(node)[1].name)], weight_limit, zero)
    prune(model)


def _quantize(
    graph: ir.Graph, node: ir.Node, spread: Floats, weight_limit: int, zero: np.uint8 | np.int8
) -> None:
    op = partial(add_node, graph)
    tokens, weights = inputs_of(node)
    matrix = array_of(weights)
    mean, width = spread
    narrowing = _narrowing(width, matrix)

    evened = op("Mul", op("Sub", tokens, mean), 1 / narrowing)
    widened = matrix * narrowing[:, None]
    if _is_worth_mixing(matrix):
        evened, widened = _mixed(graph, evened, widened)

    peak = op("Max", op("ReduceMax", op("Abs", evened), [-1]), TINY if zero else TINY_IN_HALF)
    step = add_constant(graph, np.float32(1 / TOKEN_LIMIT))
    origin = add_constant(graph, zero)
    integers = op("QuantizeLinear", op("Mul", evened, op("Reciprocal", peak)), step, origin)

    scales = np.maximum(np.abs(widened).max(0) / weight_limit, TINY)
    rounded = np.rint(widened / scales).astype(np.int8)
    product = op(
        "MatMul",
        op("DequantizeLinear", integers, step, origin),
        op("DequantizeLinear", rounded, scales, np.zeros(len(scales), np.int8), axis=1),
    )

    replaced, bias = _with_bias(node)
    take_over(replaced, op("Add", op("Mul", product, peak), mean @ matrix + bias))


def _narrowing(width: Floats, matrix: Floats) -> Floats:
    """What to divide each input channel by. A channel that was quiet on the crops may be loud elsewhere."""
    width = np.maximum(width, np.median(width) / 4) + TINY
    row_width = np.sqrt(np.square(matrix).mean(1))
    row_width = np.maximum(row_width, np.median(row_width) / 16) + TINY
    narrowing: Floats = width**MOVED_SHARE / row_width ** (1 - MOVED_SHARE)
    return narrowing


def _is_worth_mixing(matrix: Floats) -> bool:
    """True for an MLP's second product, whose input is sparse: a few large values among many near zero."""
    inputs, outputs = matrix.shape
    return bool(inputs > outputs and inputs % MIXED_CHANNELS == 0)


def _mixed(graph: ir.Graph, tokens: ir.Value, matrix: Floats) -> tuple[ir.Value, Floats]:
    """Rotate each group of channels by a Hadamard matrix, and the rows of the weights likewise."""
    from scipy.linalg import hadamard  # slow to import

    rotation = (hadamard(MIXED_CHANNELS) / np.sqrt(MIXED_CHANNELS)).astype(np.float32)
    groups = add_node(graph, "Reshape", tokens, [-1, MIXED_CHANNELS])
    _, *sides = dims_of(tokens) or [0, 0]
    shape = [-1, *sides] if all(sides) else add_node(graph, "Shape", tokens)
    rotated = add_node(graph, "Reshape", add_node(graph, "MatMul", groups, rotation), shape)
    rows = rotation.T @ matrix.reshape(-1, MIXED_CHANNELS, matrix.shape[1])
    return rotated, rows.reshape(matrix.shape)


def _with_bias(product: ir.Node) -> tuple[ir.Value, Floats]:
    """A product's result after the bias that follows it, and that bias; or the bare result and zero."""
    (result,) = product.outputs
    readers = result.consumers()
    if len(readers) == 1 and readers[0].op_type == "Add":
        for operand in inputs_of(readers[0]):
            if operand.const_value is not None and array_of(operand).ndim == 1:
                return readers[0].outputs[0], array_of(operand)
    return result, np.zeros(1, np.float32)
