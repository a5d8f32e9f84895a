"""Questions about an ONNX graph, and the small edits that every conversion needs."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from vreid_infer.models.record import ModelInfo

OPSET = 18
Shapes = dict[str, list[int]]
SELECTING_OPS = {"MaxPool", "ReduceMax", "Resize"}  # their outputs are among their first input's values
MAP_OPS = {"Conv", "Relu", "Add", "Mul", "GlobalAveragePool", *SELECTING_OPS}


def shapes(model: onnx.ModelProto) -> Shapes:
    """Each tensor's shape, with 0 for the batch."""
    graph = model.graph
    found = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        found[value.name] = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    return found


def attributes(node: NodeProto) -> dict[str, Any]:
    """A node's attributes by name, as Python values."""
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def works_on_maps(node: NodeProto, shape: Shapes) -> bool:
    """Whether a node is part of the heavy work, which bears a lower precision.

    The input scaling, the insides of the gates, the warp's coordinates and the head are not.
    """
    names = [*data_inputs(node), *(node.output if node.op_type == "Conv" else ())]
    return node.op_type in {*MAP_OPS, "Concat"} and any(
        len(dims) == 4 and dims[0] == 0 and dims[1] > 3 and min(dims[2:]) > 1
        for dims in (shape.get(name, []) for name in names)
    )


def data_inputs(node: NodeProto) -> list[str]:
    """The inputs that hold activations rather than weights, axes or sizes."""
    return list(node.input[:1] if node.op_type in ("Conv", *SELECTING_OPS) else node.input)


def add_constant(graph: onnx.GraphProto, name: str, value: Any) -> str:
    """Store an array or a number in the graph under `name`, and return that name."""
    graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return name


class NodeBuilder:
    """Makes a run of new nodes, named PREFIX.0, PREFIX.1 and so on, for `replace_nodes` to put in a graph."""

    def __init__(self, graph: onnx.GraphProto, prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self._graph = graph
        self._prefix = prefix

    def add(self, op_type: str, *inputs: Any, result: str | None = None, **attributes: Any) -> str:
        """Add a node, and return its output's name. An input is a tensor's name, or a constant's value."""
        name = f"{self._prefix}.{len(self.nodes)}"
        input_names = [
            given if isinstance(given, str) else add_constant(self._graph, f"{name}.{place}", given)
            for place, given in enumerate(inputs)
        ]
        output = result or name
        self.nodes.append(helper.make_node(op_type, input_names, [output], name, **attributes))
        return output


def serialise(model: onnx.ModelProto, info: ModelInfo) -> bytes:
    """The bytes of the model's file, with `info` as its only metadata."""
    helper.set_model_props(model, info.to_metadata())
    return bytes(model.SerializeToString())


def replace_nodes(model: onnx.ModelProto, nodes: Iterable[NodeProto]) -> None:
    """Make these the graph's nodes, and drop whatever the output then has no need of."""
    graph = model.graph
    needed = {value.name for value in graph.output}
    kept = []
    for node in reversed(list(nodes)):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(NodeProto.FromString(node.SerializeToString()))
    del graph.node[:]
    graph.node.extend(reversed(kept))
    for listed in graph.initializer, graph.value_info:
        for index in reversed(range(len(listed))):
            if listed[index].name not in needed:
                del listed[index]
