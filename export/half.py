"""FP16 in two senses: as the storage of an FP32 model's weights, and as TensorRT's arithmetic."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from vreid_infer.export.graph import (
    SELECTING_OPS,
    add_constant,
    add_node,
    array_of,
    inputs_of,
    prune,
    take_over,
    works_on_maps,
)
from vreid_infer.export.probing import tensors_on
from vreid_infer.export.tokens import REARRANGING_OPS, token_work
from vreid_infer.models.weights import HALF
from vreid_infer.support.arrays import Pixels

STORED_FROM_ELEMENTS = 4096  # biases and the like stay in FP32
SAFE_PEAK = 65504 / 8  # FP16's largest number, with room for other crops
PROBED_CROPS = 8


def store_weights_as_half(model: ir.Model) -> None:
    """Halve the file. Runtimes fold the casts as they load it, so the arithmetic stays FP32."""
    graph = model.graph
    for weight in list(graph.initializers.values()):
        if weight.dtype == ir.DataType.FLOAT and array_of(weight).size >= STORED_FROM_ELEMENTS:
            take_over(weight, add_node(graph, "Cast", _halved(graph, weight), to=ir.DataType.FLOAT))


def restore_weights(model: ir.Model) -> None:
    """Undo `store_weights_as_half`, but for its rounding."""
    for name, stored in list(model.graph.initializers.items()):
        if name.endswith(HALF):
            weight = add_constant(model.graph, array_of(stored).astype(np.float32), name.removesuffix(HALF))
            for widening in stored.consumers():
                widening.outputs[0].replace_all_uses_with(weight)
    prune(model)


def heavy_nodes(graph: ir.Graph) -> set[ir.Node]:
    """The nodes of a float graph that bear FP16: the work on maps, and a transformer's.

    Coordinates, gates, Gram matrices, powers, norms, the sums that carry tokens along and the head do not.
    """
    return {*filter(works_on_maps, graph), *token_work(graph)}


def compute_in_half(model: ir.Model, crops: Pixels, nodes: set[ir.Node] | None = None) -> None:
    """Run `nodes` in FP16, by default the heavy ones, but none that nears its limit on the crops."""
    prune(model)
    graph = model.graph
    wanted = heavy_nodes(graph) if nodes is None else nodes
    twins: dict[ir.Value, ir.Value] = {}
    for node in _safe(model, [node for node in graph if node in wanted], crops):
        operands = _float_operands(node)
        for operand in operands:
            if operand not in twins:
                twins[operand] = _halved(graph, operand)
        inputs = [twins[value] if value in operands else value for value in node.inputs]
        halved = ir.node(node.op_type, inputs, node.attributes, num_outputs=len(node.outputs), graph=graph)
        for result, half in zip(node.outputs, halved.outputs, strict=True):
            if node.op_type == "QuantizeLinear":  # its result has integers
                take_over(result, half)
                continue
            half.name = f"{result.name}{HALF}"
            widened = add_node(graph, "Cast", half, to=ir.DataType.FLOAT)  # pruned if no FP32 node reads it
            take_over(result, widened)
            twins[widened] = half


def _float_operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that must have the node's own type, and not its integers, axes or sizes."""
    inputs = inputs_of(node)
    if node.op_type == "QuantizeLinear":
        return inputs[:2]
    if node.op_type == "DequantizeLinear":
        return inputs[1:2]
    return inputs[:1] if node.op_type in SELECTING_OPS | REARRANGING_OPS else inputs


def _safe(model: ir.Model, nodes: list[ir.Node], crops: Pixels) -> list[ir.Node]:
    """ONNX Runtime's CPU computes FP16 nodes in FP32, so no later check there would see an overflow."""
    around = dict.fromkeys(tensor for node in nodes for tensor in (*_float_operands(node), *node.outputs))
    computed = [tensor for tensor in around if not tensor.is_initializer()]
    loud = {tensor for tensor in around if tensor.is_initializer() and _is_loud(array_of(tensor))}
    for arrays in tensors_on(model, computed, crops[:PROBED_CROPS]):
        loud.update(tensor for tensor, array in zip(computed, arrays, strict=True) if _is_loud(array))
    return [node for node in nodes if loud.isdisjoint([*node.inputs, *node.outputs])]


def _is_loud(array: NDArray[Any]) -> bool:
    return bool(max(float(array.max(initial=0)), -float(array.min(initial=0))) > SAFE_PEAK)


def _halved(graph: ir.Graph, value: ir.Value) -> ir.Value:
    name = f"{value.name}{HALF}"
    if not value.is_initializer():
        return add_node(graph, "Cast", value, result=name, to=ir.DataType.FLOAT16)
    array = array_of(value)
    if any(node.op_type.endswith("uantizeLinear") for node in value.consumers()):
        array = np.maximum(array, np.finfo(np.float16).smallest_subnormal)  # a scale must stay above zero
    return add_constant(graph, array.astype(np.float16), name)
