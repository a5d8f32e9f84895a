"""Changes to a finished graph: Retinex in front, another program's input, and the plugin's node."""

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from vreid_infer.backends.cuda.plugin import PLUGIN_NAME, PLUGIN_VERSION
from vreid_infer.export.graph import NodeBuilder, replace_nodes
from vreid_infer.export.half import HALF, cast
from vreid_infer.models.conventions import Convention
from vreid_infer.models.record import INPUT, VIEW_PREFIX, Retinex
from vreid_infer.pixels.preprocess import LUMINANCE, blur_matrices
from vreid_infer.support.errors import InputError

PLUGIN_DOMAIN = "trt.plugins"


def add_retinex(model: onnx.ModelProto, settings: Retinex, size: int) -> None:
    """Enhance the (N, size, size, 3) pixels, in FP32, right after the graph casts them."""
    others = list(model.graph.node)
    own_cast = next(node for node in others if node.op_type == "Cast" and node.input[0] == INPUT)
    others.remove(own_cast)
    builder = NodeBuilder(model.graph, "retinex")
    op = builder.add
    basis, inverses = blur_matrices(settings, size)

    pixels = op("Cast", INPUT, to=TensorProto.FLOAT)
    weighted = op("Mul", pixels, np.array(LUMINANCE, np.float32))
    luminance = op("ReduceSum", weighted, [3], keepdims=0)

    spectrum = op("MatMul", op("MatMul", basis, luminance), basis.T)
    spectrum = op("Unsqueeze", spectrum, [1])
    blurs = op("MatMul", op("MatMul", inverses, spectrum), inverses.transpose(0, 2, 1))

    light = op("Add", blurs, np.float32(settings.offset))
    light = op("Div", light, np.float32(settings.target + settings.offset))
    log_light = op("ReduceMean", op("Log", light), [1], keepdims=0)
    gain = op("Exp", op("Mul", log_light, np.float32(-settings.strength)))

    brightest_channel = op("Max", op("ReduceMax", pixels, [3]), np.float32(1))
    unclipped_gain = op("Div", np.float32(255), brightest_channel)
    gain = op("Min", op("Unsqueeze", gain, [3]), unclipped_gain)
    op("Round", op("Mul", pixels, gain), result=own_cast.output[0])
    replace_nodes(model, builder.nodes + others)


def take_planar_floats(model: onnx.ModelProto, convention: Convention) -> None:
    """Change the input to the (N, 3, H, W) float32 RGB of another program, and undo its scaling."""
    graph = model.graph
    builder = NodeBuilder(graph, "fed")
    scaled = builder.add("Mul", INPUT, np.array(convention.std, np.float32).reshape(3, 1, 1))
    planes = builder.add("Add", scaled, np.array(convention.mean, np.float32).reshape(3, 1, 1))
    pixels = builder.add("Transpose", planes, perm=[0, 2, 3, 1])
    for node in graph.node:
        node.input[:] = [pixels if name == INPUT else name for name in node.input]

    batch, height, width, _ = graph.input[0].type.tensor_type.shape.dim
    shape: list[str | int] = [batch.dim_param, 3, height.dim_value, width.dim_value]
    graph.input[0].CopyFrom(helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, shape))
    replace_nodes(model, [*builder.nodes, *graph.node])


def use_plugin(model: onnx.ModelProto) -> None:
    """Replace the grid and its GridSample with one node, which takes FP16 features where they are at hand."""
    nodes = list(model.graph.node)
    sample = next((node for node in nodes if node.op_type == "GridSample"), None)
    if sample is None:
        raise InputError(
            "the plugin replaces LFASM's perspective warp, and this model has none. Leave out --plugin."
        )
    maps = sample.input[0]
    warped = sample.output[0]
    if any(maps + HALF in node.output for node in nodes):
        replacement = [
            _plugin_node(maps + HALF, warped + HALF),
            cast(warped + HALF, warped, TensorProto.FLOAT),
        ]
        nodes = [node for node in nodes if warped + HALF not in node.output]
    else:
        replacement = [_plugin_node(maps, warped)]
    at = nodes.index(sample)
    replace_nodes(model, [*nodes[:at], *replacement, *nodes[at + 1 :]])
    model.opset_import.append(helper.make_opsetid(PLUGIN_DOMAIN, 1))


def _plugin_node(maps: str, warped: str) -> NodeProto:
    return helper.make_node(
        PLUGIN_NAME,
        inputs=[maps, f"{VIEW_PREFIX}homography"],
        outputs=[warped],
        name="warp",
        domain=PLUGIN_DOMAIN,
        plugin_version=PLUGIN_VERSION,
        plugin_namespace="",
    )
