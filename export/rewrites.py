"""Changes to a finished graph: Retinex in front, another program's input, and the plugin's node."""

from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from vreid_infer.backends.cuda.plugin import PLUGIN_NAME, PLUGIN_VERSION
from vreid_infer.export.graph import add_constant, replace_nodes
from vreid_infer.export.half import HALF, cast
from vreid_infer.models.conventions import Convention
from vreid_infer.models.record import INPUT, VIEW_PREFIX, Retinex
from vreid_infer.pixels.preprocess import LUMINANCE, blur_matrices
from vreid_infer.support.errors import InputError

PLUGIN_DOMAIN = "trt.plugins"


def add_retinex(model: onnx.ModelProto, settings: Retinex, size: int) -> None:
    """Enhance the pixels, in FP32, right after the graph casts them."""
    nodes: list[NodeProto] = []

    def op(kind: str, *inputs: Any, **attributes: Any) -> str:
        name = f"retinex.{len(nodes)}"
        names = [
            given if isinstance(given, str) else add_constant(model.graph, f"{name}.{n}", given)
            for n, given in enumerate(inputs)
        ]
        nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    real, (basis, inverses) = np.float32, blur_matrices(settings, size)
    pixels = op("Cast", INPUT, to=TensorProto.FLOAT)
    luminance = op("ReduceSum", op("Mul", pixels, np.array(LUMINANCE, real)), [3], keepdims=0)
    spectrum = op("Unsqueeze", op("MatMul", op("MatMul", basis, luminance), basis.T), [1])
    blurs = op("MatMul", op("MatMul", inverses, spectrum), inverses.transpose(0, 2, 1))
    light = op("Div", op("Add", blurs, real(settings.offset)), real(settings.target + settings.offset))
    gain = op("Exp", op("Mul", op("ReduceMean", op("Log", light), [1], keepdims=0), real(-settings.strength)))
    limit = op("Div", real(255), op("Max", op("ReduceMax", pixels, [3]), real(1)))
    op("Round", op("Mul", pixels, op("Min", op("Unsqueeze", gain, [3]), limit)))
    others = list(model.graph.node)
    first = next(node for node in others if node.op_type == "Cast" and node.input[0] == INPUT)
    others.remove(first)
    nodes[-1].output[0] = first.output[0]
    replace_nodes(model, nodes + others)


def take_planar_floats(model: onnx.ModelProto, convention: Convention) -> None:
    """Change the input to the (N, 3, H, W) float32 RGB of another program, and undo its scaling."""
    graph = model.graph
    for node in graph.node:
        node.input[:] = ["fed.pixels" if name == INPUT else name for name in node.input]
    mean, std = (
        add_constant(graph, f"fed.{name}", np.array(values, np.float32).reshape(3, 1, 1))
        for name, values in (("mean", convention.mean), ("std", convention.std))
    )
    undoing = [
        helper.make_node("Mul", [INPUT, std], ["fed.scaled"]),
        helper.make_node("Add", ["fed.scaled", mean], ["fed.planes"]),
        helper.make_node("Transpose", ["fed.planes"], ["fed.pixels"], perm=[0, 2, 3, 1]),
    ]
    batch, height, width, _ = graph.input[0].type.tensor_type.shape.dim
    shape: list[str | int] = [batch.dim_param, 3, height.dim_value, width.dim_value]
    graph.input[0].CopyFrom(helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, shape))
    replace_nodes(model, [*undoing, *graph.node])


def use_plugin(model: onnx.ModelProto) -> None:
    """Replace the grid and its GridSample with one node, which takes FP16 features where they are at hand."""
    nodes = list(model.graph.node)
    if not (sample := next((node for node in nodes if node.op_type == "GridSample"), None)):
        raise InputError(
            "the plugin replaces LFASM's perspective warp, and this model has none. Leave out --plugin."
        )
    maps, warped = sample.input[0], sample.output[0]
    suffix = HALF if any(maps + HALF in node.output for node in nodes) else ""
    inputs = [maps + suffix, f"{VIEW_PREFIX}homography"]
    identity: dict[str, Any] = {"plugin_version": PLUGIN_VERSION, "plugin_namespace": ""}
    swapped = [
        helper.make_node(PLUGIN_NAME, inputs, [warped + suffix], "warp", domain=PLUGIN_DOMAIN, **identity)
    ]
    if suffix:
        nodes = [node for node in nodes if warped + HALF not in node.output]
        swapped.append(cast(warped + HALF, warped, TensorProto.FLOAT))
    at = nodes.index(sample)
    replace_nodes(model, [*nodes[:at], *swapped, *nodes[at + 1 :]])
    model.opset_import.append(helper.make_opsetid(PLUGIN_DOMAIN, 1))
