"""FP16 in two senses: as the storage of an FP32 model's weights, and as TensorRT's arithmetic."""

import numpy as np
import onnx_ir as ir

from vreid_infer.export.graph import (
    add_constant,
    add_node,
    array_of,
    data_inputs,
    inputs_of,
    prune,
    take_over,
    works_on_maps,
)
from vreid_infer.export.probing import tensors_on
from vreid_infer.export.tokens import attention_products, weight_products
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


def compute_in_half(model: ir.Model, crops: Pixels) -> None:
    """Do the work on maps and a transformer's products in FP16, but none that nears its limit on the crops.

    Coordinates, softmax, Gram matrices, powers, norms and the sums that carry tokens along stay FP32.
    """
    graph = model.graph
    twins: dict[ir.Value, ir.Value] = {}
    for node in [*filter(works_on_maps, graph), *_safe_products(model, crops)]:
        operands = inputs_of(node) if node.op_type == "Conv" else data_inputs(node)
        for operand in operands:
            if operand not in twins:
                twins[operand] = _halved(graph, operand)
        inputs = [twins[value] if value in operands else value for value in node.inputs]
        half = ir.tape.Tape(graph).op(node.op_type, inputs, node.attributes)
        half.name = f"{node.outputs[0].name}{HALF}"
        widened = add_node(graph, "Cast", half, to=ir.DataType.FLOAT)  # pruned if no FP32 node reads it
        take_over(node.outputs[0], widened)
        twins[widened] = half


def _safe_products(model: ir.Model, crops: Pixels) -> list[ir.Node]:
    """ONNX Runtime's CPU computes FP16 nodes in FP32, so no later check there would see an overflow."""
    products = [*weight_products(model.graph), *attention_products(model.graph)]
    around = [tensor for node in products for tensor in (*inputs_of(node), *node.outputs)]
    computed = [tensor for tensor in dict.fromkeys(around) if not tensor.is_initializer()]
    loud = set()
    for arrays in tensors_on(model, computed, crops[:PROBED_CROPS]):
        for tensor, array in zip(computed, arrays, strict=True):
            if abs(array).max() > SAFE_PEAK:
                loud.add(tensor)
    return [node for node in products if loud.isdisjoint([*node.inputs, *node.outputs])]


def _halved(graph: ir.Graph, value: ir.Value) -> ir.Value:
    name = f"{value.name}{HALF}"
    if value.is_initializer():
        return add_constant(graph, array_of(value).astype(np.float16), name)
    return add_node(graph, "Cast", value, result=name, to=ir.DataType.FLOAT16)
