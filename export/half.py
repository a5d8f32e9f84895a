"""FP16 in two senses: as the storage of an FP32 model's weights, and as TensorRT's arithmetic."""

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from vreid_infer.export.graph import add_constant, data_inputs, replace_nodes, shapes, works_on_maps

HALF = ".half"
STORED_FROM_ELEMENTS = 4096  # biases and the like stay in FP32


def store_weights_as_half(model: onnx.ModelProto) -> None:
    """Halve the file. Runtimes fold the casts as they load it, so the arithmetic stays FP32."""
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and np.prod(tensor.dims) >= STORED_FROM_ELEMENTS:
            model.graph.node.insert(0, cast(tensor.name + HALF, tensor.name, TensorProto.FLOAT))
            _convert(tensor, np.float16, tensor.name + HALF)


def restore_weights(model: onnx.ModelProto) -> None:
    """Undo `store_weights_as_half`, but for its rounding."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer if tensor.name.endswith(HALF)}
    others = [node for node in model.graph.node if not stored.keys() & node.input]
    for name, tensor in stored.items():
        _convert(tensor, np.float32, name.removesuffix(HALF))
    replace_nodes(model, others)


def compute_in_half(model: onnx.ModelProto) -> None:
    """Do the work on maps in FP16. Coordinates, softmax, Gram matrices, powers and norms stay FP32."""
    graph = model.graph
    shape = shapes(model)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = []
    halved = set()
    for node in graph.node:
        if not works_on_maps(node, shape):
            nodes.append(node)
            continue
        for index, name in enumerate(node.input if node.op_type == "Conv" else data_inputs(node)):
            if name not in halved and name in weights:
                add_constant(graph, name + HALF, weights[name].astype(np.float16))
            elif name not in halved:
                nodes.append(cast(name, name + HALF, TensorProto.FLOAT16))
            halved.add(name)
            node.input[index] = name + HALF
        name = node.output[0]
        node.output[0] = name + HALF
        halved.add(name)
        nodes += [node, cast(name + HALF, name, TensorProto.FLOAT)]  # dropped again if no FP32 node reads it
    replace_nodes(model, nodes)


def cast(source: str, result: str, to: int) -> NodeProto:
    """A node that converts the tensor `source` to the `TensorProto` type `to`, under the name `result`."""
    return helper.make_node("Cast", [source], [result], f"cast.{result}", to=to)


def _convert(tensor: TensorProto, dtype: type, name: str) -> None:
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), name))
