"""Changes to a finished graph: Retinex in front, another program's input, and the plugin's node."""

from functools import partial

import numpy as np
import onnx_ir as ir

from vreid_infer.backends.cuda.plugin import PLUGIN_NAME, PLUGIN_VERSION
from vreid_infer.export.graph import BATCH, add_node, dims_of, inputs_of, take_over
from vreid_infer.models.conventions import Convention
from vreid_infer.models.record import INPUT, VIEW_PREFIX, Retinex
from vreid_infer.models.weights import HALF
from vreid_infer.pixels.preprocess import LUMINANCE, blur_matrices
from vreid_infer.support.errors import InputError

PLUGIN_DOMAIN = "trt.plugins"


def add_retinex(model: ir.Model, settings: Retinex, size: int) -> None:
    """Enhance the (N, size, size, 3) pixels, in FP32, in place of the graph's own cast to floats."""
    (images,) = model.graph.inputs
    own_cast = next(node for node in images.consumers() if node.op_type == "Cast")
    op = partial(add_node, model.graph)
    basis, inverses = blur_matrices(settings, size)

    pixels = op("Cast", images, to=ir.DataType.FLOAT)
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
    take_over(own_cast.outputs[0], op("Round", op("Mul", pixels, gain)))


def take_planar_floats(model: ir.Model, convention: Convention) -> None:
    """Change the input to the (N, 3, H, W) float32 RGB of another program, and undo its scaling."""
    graph = model.graph
    (images,) = graph.inputs
    _, height, width, _ = dims_of(images)
    fed = ir.val(INPUT, ir.DataType.FLOAT, [BATCH, 3, height, width])
    scaled = add_node(graph, "Mul", fed, np.array(convention.std, np.float32).reshape(3, 1, 1))
    planes = add_node(graph, "Add", scaled, np.array(convention.mean, np.float32).reshape(3, 1, 1))
    images.replace_all_uses_with(add_node(graph, "Transpose", planes, perm=[0, 2, 3, 1]))
    graph.inputs[0] = fed


def use_plugin(model: ir.Model) -> None:
    """Replace the grid and its GridSample with one node, which takes FP16 features where they are at hand."""
    graph = model.graph
    sample = next((node for node in graph if node.op_type == "GridSample"), None)
    if sample is None:
        raise InputError(
            "the plugin replaces LFASM's perspective warp, and this model has none. Leave out --plugin."
        )
    tensors = ir.convenience.create_value_mapping(graph)
    maps = inputs_of(sample)[0]
    half_maps = tensors.get(f"{maps.name}{HALF}")
    inputs = [half_maps or maps, tensors[f"{VIEW_PREFIX}homography"]]
    identity = {"plugin_version": PLUGIN_VERSION, "plugin_namespace": ""}
    warped = ir.tape.Tape(graph).op(PLUGIN_NAME, inputs, identity, domain=PLUGIN_DOMAIN, name="warp")
    model.opset_imports[PLUGIN_DOMAIN] = 1

    (sampled,) = sample.outputs
    if half_maps:
        if half_sampled := tensors.get(f"{sampled.name}{HALF}"):
            take_over(half_sampled, warped)
        warped = add_node(graph, "Cast", warped, to=ir.DataType.FLOAT)
    take_over(sampled, warped)
