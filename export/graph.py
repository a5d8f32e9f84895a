"""Questions about an ONNX graph in onnx-ir, and the small edits that every conversion needs.

An edit appends its nodes and leaves those that it replaces. `to_proto` sorts and prunes them.
"""

from itertools import count
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike, NDArray
from onnx_ir.passes import common as passes

from vreid_infer.models.record import ModelInfo
from vreid_infer.support.errors import InputError

OPSET = 18
MIN_PATCH = 8  # pixels a side; a convolution with such strides makes a transformer's tokens
BATCH = "batch"  # the name of an open batch size
SELECTING_OPS = {"MaxPool", "ReduceMax", "Resize"}  # their outputs are among their first input's values
MAP_OPS = {"Conv", "Relu", "Add", "Mul", "Concat", "GlobalAveragePool", *SELECTING_OPS}


def inputs_of(node: ir.Node) -> list[ir.Value]:
    """A node's inputs, without the optional ones that it leaves out."""
    return [value for value in node.inputs if value is not None]


def data_inputs(node: ir.Node) -> list[ir.Value]:
    """The inputs that hold activations rather than weights, axes or sizes."""
    inputs = inputs_of(node)
    return inputs[:1] if node.op_type in ("Conv", *SELECTING_OPS) else inputs


def dims_of(value: ir.Value) -> list[int]:
    """A tensor's shape, with 0 for the batch and any other open side; empty if it is unknown."""
    return [side if isinstance(side, int) else 0 for side in value.shape or ()]


def array_of(constant: ir.Value) -> NDArray[Any]:
    """The numbers of a weight or another constant."""
    if constant.const_value is None:
        raise InputError(
            f"expected {constant.name} to be stored in the graph, but it is computed. Use --precision fp32."
        )
    return np.asarray(constant.const_value.numpy())


def works_on_maps(node: ir.Node) -> bool:
    """Whether a node is part of the heavy work, which bears a lower precision.

    The input scaling, the insides of the gates, the warp's coordinates and the head are not. Nor is a
    transformer, whose heavy work `tokens` finds.
    """
    if node.op_type == "Conv":
        return not cuts_patches(node) and any(map(_is_feature_map, (*data_inputs(node), *node.outputs)))
    return node.op_type in MAP_OPS and any(map(_is_feature_map, data_inputs(node)))


def cuts_patches(conv: ir.Node) -> bool:
    """Whether a Conv node makes a transformer's tokens."""
    return min(conv.attributes.get_ints("strides", (1,))) >= MIN_PATCH


def add_constant(graph: ir.Graph, array: ArrayLike, name: str | None = None) -> ir.Value:
    """Store an array or a number in the graph, under `name` or else a new one."""
    numbered = (f"constant.{number}" for number in count(len(graph.initializers)))
    name = name or next(free for free in numbered if free not in graph.initializers)
    constant = ir.val(name, const_value=ir.tensor(np.asarray(array), name=name))
    graph.register_initializer(constant)
    return constant


def add_node(
    graph: ir.Graph, op_type: str, *inputs: Any, result: str | None = None, **attributes: Any
) -> ir.Value:
    """Append a node and return its output, named `result`. An input is a tensor, or a constant's numbers."""
    values = [given if isinstance(given, ir.Value) else add_constant(graph, given) for given in inputs]
    return ir.tape.Tape(graph).op(op_type, values, attributes, output=ir.Value(name=result))


def take_over(old: ir.Value, new: ir.Value) -> None:
    """Make `new` stand for `old` everywhere: with its readers, its name, its type and its shape."""
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    new.name = old.name
    new.type = old.type
    new.shape = old.shape


def prune(model: ir.Model) -> None:
    """Put the nodes in an order that runs, and drop whatever the output has no need of."""
    model.graph.sort()
    passes.RemoveUnusedNodesPass()(model)


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The pruned model, with a name of its own for every node and tensor, as runtimes take it."""
    prune(model)
    passes.NameFixPass()(model)
    return ir.serde.serialize_model(model)


def serialise(model: ir.Model, info: ModelInfo) -> bytes:
    """The bytes of the model's file, with `info` as its only metadata."""
    ir.external_data.load_to_model(model)  # so that the file needs no other
    model.metadata_props.clear()
    model.metadata_props.update(info.to_metadata())
    return bytes(to_proto(model).SerializeToString())


def _is_feature_map(value: ir.Value) -> bool:
    """Whether it is a batch of NCHW maps, with more channels than a picture, and several rows and columns."""
    dims = dims_of(value)
    has_the_shape = len(dims) == 4 and dims[0] == 0 and dims[1] > 3 and min(dims[2:]) > 1
    return has_the_shape and not _comes_from_tokens(value)


def _comes_from_tokens(value: ir.Value) -> bool:
    """Whether the nearest layer before it is a product or a layer norm. Attention's heads look like maps."""
    while (maker := value.producer()) and maker.op_type != "Conv" and (inputs := inputs_of(maker)):
        if maker.op_type in ("MatMul", "LayerNormalization"):
            return True
        value = next((given for given in inputs if dims_of(given) == dims_of(value)), inputs[0])
    return False
