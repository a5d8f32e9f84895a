"""Rewrites another project's ONNX graph to take our input and give our output."""

from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from vreid_infer.export.graph import BATCH, OPSET, add_constant, add_node, array_of, inputs_of, to_proto
from vreid_infer.export.importers.foreign_file import ForeignInput
from vreid_infer.models.conventions import Convention
from vreid_infer.models.record import INPUT, OUTPUT, ModelInfo
from vreid_infer.support.errors import InputError

PREFIX = "net."  # keeps the graph's own names apart from ours
MIN_IR_VERSION = 8


def editable(proto: onnx.ModelProto, output: str) -> ir.Model:
    """The graph at our opset, with this one output, and with its weights where conversions expect them."""
    for unwanted in [other for other in proto.graph.output if other.name != output]:
        proto.graph.output.remove(unwanted)
    proto = onnx.compose.add_prefix(_at_our_opset(proto), PREFIX)
    del proto.graph.value_info[:]  # these shapes may have the batch size baked in
    model = ir.serde.deserialize_model(proto)
    passes.RemoveInitializersFromInputsPass()(model)
    passes.LiftConstantsToInitializersPass(size_limit=0)(model)
    passes.IdentityEliminationPass()(model)  # PyTorch puts one before each weight that equals another
    return model


def widen_to_fp32(model: ir.Model) -> bool:
    """Make every FP16 tensor FP32, as exports expect of their source. True if there was any."""
    half, full = ir.DataType.FLOAT16, ir.DataType.FLOAT
    found = False
    for graph in model.graphs():
        results = [value for node in graph for value in node.outputs]
        for value in (*graph.inputs, *graph.initializers.values(), *results):
            if value.dtype == half:
                found = True
                value.dtype = full
                if value.const_value is not None:
                    value.const_value = ir.tensor(array_of(value).astype(np.float32), name=value.name)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if name in ("to", "dtype") and attribute.value == half:
                    found = True
                    node.attributes[name] = ir.AttrInt64(name, full)
                elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == half:
                    widened = ir.tensor(attribute.value.numpy().astype(np.float32))
                    node.attributes[name] = ir.AttrTensor(name, widened)
    return found


def wrap(model: ir.Model, info: ModelInfo, convention: Convention, own_input: ForeignInput) -> ir.Model:
    """A graph from (N, H, W, 3) uint8 RGB to (N, D) unit vectors, around one that is fed by `convention`.

    A batch size that it was traced with is freed, unless `info` keeps it.
    """
    if own_input.batch and not info.fixed_batch:
        _free_reshapes(model.graph, own_input.batch)

    batch = info.fixed_batch or BATCH
    _take_our_input(model.graph, convention, ir.Shape([batch, *info.shape]), own_input.channels_last)
    _give_our_output(model.graph, ir.Shape([batch, info.dim]))
    return ir.serde.deserialize_model(onnx.shape_inference.infer_shapes(to_proto(model), data_prop=True))


def _at_our_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    opset = next(entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < OPSET:
        try:
            proto = onnx.version_converter.convert_version(proto, OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise InputError(
                f"cannot bring this graph from opset {opset} to {OPSET} ({error}). "
                f"Export it from its project with opset {OPSET}."
            ) from error
    proto.ir_version = max(proto.ir_version, MIN_IR_VERSION)
    return proto


def _free_reshapes(graph: ir.Graph, baked_batch: int) -> None:
    for reshape in [node for node in graph if node.op_type == "Reshape"]:
        data, target = inputs_of(reshape)
        if target.is_initializer() and not data.is_initializer():
            shape = array_of(target).tolist()
            if shape[:1] == [baked_batch]:
                reshape.replace_input_with(1, add_constant(graph, [0, *shape[1:]]))  # 0 copies the input's
                reshape.attributes.pop("allowzero", None)


def _take_our_input(graph: ir.Graph, convention: Convention, shape: ir.Shape, channels_last: bool) -> None:
    op = partial(add_node, graph)
    images = ir.val(INPUT, ir.DataType.UINT8, shape)
    pixels = op("Cast", images, to=ir.DataType.FLOAT)
    planes = op("Transpose", pixels, perm=[0, 3, 1, 2])
    if convention.bgr:
        planes = op("Gather", planes, [2, 1, 0], axis=1)
    centred = op("Sub", planes, np.array(convention.mean, np.float32).reshape(1, 3, 1, 1))
    scaled = op("Div", centred, np.array(convention.std, np.float32).reshape(1, 3, 1, 1))
    if channels_last:  # the runtime cancels this against the transposition that follows
        scaled = op("Transpose", scaled, perm=[0, 2, 3, 1])
    graph.inputs[0].replace_all_uses_with(scaled)
    graph.inputs[0] = images


def _give_our_output(graph: ir.Graph, shape: ir.Shape) -> None:
    (features,) = graph.outputs
    features.shape = None  # it too may have the batch size baked in
    rows = add_node(graph, "Flatten", features)
    lengths = add_node(graph, "ReduceL2", rows, [1])
    vectors = add_node(graph, "Div", rows, lengths, result=OUTPUT)
    vectors.dtype = ir.DataType.FLOAT
    vectors.shape = shape
    graph.outputs[0] = vectors
