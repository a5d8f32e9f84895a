"""Rewrites another project's ONNX graph to take our input and give our output."""

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from vreid_infer.export.graph import OPSET, NodeBuilder, add_constant, replace_nodes
from vreid_infer.models.conventions import Convention
from vreid_infer.models.record import INPUT, OUTPUT, ModelInfo
from vreid_infer.support.errors import InputError

PREFIX = "net."  # keeps the graph's own names apart from ours
MIN_IR_VERSION = 8


def wrap(
    model: onnx.ModelProto, info: ModelInfo, convention: Convention, baked_batch: int | None
) -> onnx.ModelProto:
    """A graph from (N, H, W, 3) uint8 RGB to (N, D) unit vectors, around one that is fed by `convention`.

    `baked_batch` is the batch size that the graph was traced with, if it is fixed. It is freed unless
    `info` keeps it.
    """
    model = onnx.compose.add_prefix(_at_our_opset(model), PREFIX)
    graph = model.graph
    nodes = _named_nodes_without_constants(graph)
    if baked_batch and not info.fixed_batch:
        _free_reshapes(graph, nodes, baked_batch)

    weights = {tensor.name for tensor in graph.initializer}
    own_input = next(value.name for value in graph.input if value.name not in weights)
    before = _feeding_nodes(graph, convention, own_input)
    after = _normalising_nodes(graph, graph.output[0].name)

    batch = info.fixed_batch or "batch"
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.input.append(helper.make_tensor_value_info(INPUT, TensorProto.UINT8, [batch, *info.shape]))
    graph.output.append(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, [batch, info.dim]))
    replace_nodes(model, before + nodes + after)
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def _at_our_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < OPSET:
        try:
            model = onnx.version_converter.convert_version(model, OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise InputError(
                f"cannot bring this graph from opset {opset} to {OPSET} ({error}). "
                f"Export it from its project with opset {OPSET}."
            ) from error
    model.ir_version = max(model.ir_version, MIN_IR_VERSION)
    return model


def _named_nodes_without_constants(graph: onnx.GraphProto) -> list[NodeProto]:
    """The later conversions want each node to have a name of its own, and weights to be initializers."""
    nodes = []
    for number, node in enumerate(graph.node):
        node.name = f"{node.name}.{number}"
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            add_constant(graph, node.output[0], numpy_helper.to_array(node.attribute[0].t))
        else:
            nodes.append(node)
    return nodes


def _free_reshapes(graph: onnx.GraphProto, nodes: list[NodeProto], baked_batch: int) -> None:
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in nodes:
        if node.op_type == "Reshape" and node.input[0] not in weights and node.input[1] in weights:
            shape = numpy_helper.to_array(weights[node.input[1]]).copy()
            if len(shape) and shape[0] == baked_batch:
                shape[0] = 0  # "as the input has it"
                node.input[1] = add_constant(graph, f"{node.name}.shape", shape)
                del node.attribute[:]  # allowzero


def _feeding_nodes(graph: onnx.GraphProto, convention: Convention, own_input: str) -> list[NodeProto]:
    builder = NodeBuilder(graph, "feed")
    pixels = builder.add("Cast", INPUT, to=TensorProto.FLOAT)
    planes = builder.add("Transpose", pixels, perm=[0, 3, 1, 2])
    if convention.bgr:
        planes = builder.add("Gather", planes, [2, 1, 0], axis=1)
    centred = builder.add("Sub", planes, np.array(convention.mean, np.float32).reshape(1, 3, 1, 1))
    builder.add("Div", centred, np.array(convention.std, np.float32).reshape(1, 3, 1, 1), result=own_input)
    return builder.nodes


def _normalising_nodes(graph: onnx.GraphProto, own_output: str) -> list[NodeProto]:
    builder = NodeBuilder(graph, "unit")
    rows = builder.add("Flatten", own_output)
    lengths = builder.add("ReduceL2", rows, [1])
    builder.add("Div", rows, lengths, result=OUTPUT)
    return builder.nodes
