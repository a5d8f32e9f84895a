"""Evens out the ranges of a map's channels, which must share one integer grid.

Scaling a channel up in the convolutions that write it, and down in those that read it, leaves
the network's function as it was, as long as only ReLUs, pooling, sums and gates lie between.
"""

import numpy as np
import onnx_ir as ir

from vreid_infer.export.graph import array_of, dims_of, inputs_of
from vreid_infer.export.int8.ranges import Floats, observe
from vreid_infer.models.record import VIEW_PREFIX
from vreid_infer.support.arrays import Pixels

MAX_BOOST = 8  # a channel that is quiet on the calibration crops may be loud elsewhere
OUTPUT_CHANNELS = 0  # the axes of a convolution's weights
INPUT_CHANNELS = 1


def equalize(model: ir.Model, crops: Pixels) -> None:
    """Move each channel's range on the prepared crops halfway, on a log scale, to the widest of its map."""
    groups = _scalable_groups(model.graph)
    seen = observe(model, [tensor for group in groups for tensor in group], crops)
    convolutions = [node for node in model.graph if node.op_type == "Conv"]
    for group in groups:
        channels = min(len(seen[tensor].peaks) for tensor in group)  # a Concat repeats them
        peaks = np.vstack([seen[tensor].peaks.reshape(-1, channels) for tensor in group]).max(0) + 1e-12
        boost = np.minimum(np.sqrt(peaks.max() / peaks), MAX_BOOST)
        for conv in convolutions:
            maps, *parameters = inputs_of(conv)
            if conv.outputs[0] in group:
                for parameter in parameters:
                    _multiply(parameter, boost, OUTPUT_CHANNELS)
            if maps in group:
                _multiply(parameters[0], 1 / boost, INPUT_CHANNELS)


def _multiply(parameter: ir.Value, factors: Floats, axis: int) -> None:
    values = array_of(parameter)
    later_axes = values.ndim - axis - 1
    along_axis = np.resize(factors, values.shape[axis]).reshape(-1, *[1] * later_axes)
    parameter.const_value = ir.tensor(values * along_axis, name=parameter.name)


def _scalable_groups(graph: ir.Graph) -> list[list[ir.Value]]:
    """Sets of tensors that must share their scales, and that only plain convolutions write and read."""
    groups: dict[ir.Value, list[ir.Value]] = {}  # by each of their members
    pinned = {tensor for node in graph for tensor in node.outputs if str(tensor.name).startswith(VIEW_PREFIX)}
    for node in graph:
        result = node.outputs[0]
        carried = _carried_inputs(node)
        if _is_plain_convolution(node):
            groups[result] = [result]
        elif carried and all(tensor in groups for tensor in carried):
            members = dict.fromkeys(member for tensor in carried for member in groups[tensor])
            merged = [*members, result]
            groups |= dict.fromkeys(merged, merged)
            pinned |= set(inputs_of(node)) - set(carried)
        elif node.op_type != "Shape":
            pinned |= set(inputs_of(node))
    return [group for first, group in groups.items() if first is group[0] and pinned.isdisjoint(group)]


def _is_plain_convolution(node: ir.Node) -> bool:
    """Whether it is an ungrouped convolution whose stored weights no other node shares."""
    if node.op_type != "Conv" or node.attributes.get_int("group", 1) != 1:
        return False
    return all(weight.is_initializer() and len(weight.uses()) == 1 for weight in inputs_of(node)[1:])


def _carried_inputs(node: ir.Node) -> list[ir.Value]:
    """The inputs whose channel scales pass unchanged to the node's output."""
    inputs = inputs_of(node)
    if node.op_type in ("Relu", "MaxPool", "Resize", "GridSample"):
        return inputs[:1]
    channels = [dims[1] if len(dims) == 4 else 0 for dims in map(dims_of, inputs)]
    if node.op_type == "Add" or (node.op_type == "Concat" and node.attributes.get_int("axis") == 1):
        return inputs if len(set(channels)) == 1 else []
    is_spatial_gate = node.op_type == "Mul" and channels[1] == 1
    return inputs[:1] if is_spatial_gate else []
