"""Evens out the ranges of a map's channels, which must share one integer grid.

Scaling a channel up in the convolutions that write it, and down in those that read it, leaves
the network's function as it was, as long as only ReLUs, pooling, sums and gates lie between.
"""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from vreid_infer.export.graph import attributes, shapes
from vreid_infer.export.int8.ranges import observe
from vreid_infer.models.record import VIEW_PREFIX
from vreid_infer.support.arrays import Pixels

MAX_BOOST = 8  # a channel that is quiet on the calibration crops may be loud elsewhere


def equalize(model: onnx.ModelProto, crops: Pixels) -> None:
    """Move each channel's range halfway, on a log scale, to the widest of its map."""
    groups = list(_scalable_groups(model))
    seen = observe(model, [name for group in groups for name in group], crops)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}

    def multiply(name: str, factors: np.typing.NDArray[np.float32], axis: int) -> None:
        values = numpy_helper.to_array(weights[name])
        along = np.resize(factors, values.shape[axis]).reshape(-1, *[1] * (values.ndim - axis - 1))
        weights[name].CopyFrom(numpy_helper.from_array(values * along, name))

    for group in groups:
        channels = min(len(seen[name].peaks) for name in group)  # a Concat repeats them
        peaks = np.vstack([seen[name].peaks.reshape(-1, channels) for name in group]).max(0) + 1e-12
        boost = np.minimum(np.sqrt(peaks.max() / peaks), MAX_BOOST)
        for conv in (node for node in model.graph.node if node.op_type == "Conv"):
            for name in conv.input[1:] if conv.output[0] in group else ():
                multiply(name, boost, 0)
            if conv.input[0] in group:
                multiply(conv.input[1], 1 / boost, 1)


def _scalable_groups(model: onnx.ModelProto) -> Iterator[list[str]]:
    """Sets of tensors that must share their scales, and that only plain convolutions write and read."""
    shape = shapes(model)
    nodes = model.graph.node
    uses = [name for node in nodes for name in node.input]
    own = {tensor.name for tensor in model.graph.initializer if uses.count(tensor.name) == 1}
    groups: dict[str, list[str]] = {}
    blocked = set()
    for node in nodes:
        carried = _carried_inputs(node, shape)
        if (
            node.op_type == "Conv"
            and attributes(node).get("group", 1) == 1
            and own.issuperset(node.input[1:])
        ):
            groups[node.output[0]] = [node.output[0]]
        elif carried and all(name in groups for name in carried):
            merged = [*dict.fromkeys(member for name in carried for member in groups[name]), node.output[0]]
            groups |= dict.fromkeys(merged, merged)
            blocked |= set(node.input) - set(carried)
        elif node.op_type != "Shape":
            blocked |= set(node.input)
    for name, group in groups.items():
        if name == group[0] and not any(
            member in blocked or member.startswith(VIEW_PREFIX) for member in group
        ):
            yield group


def _carried_inputs(node: NodeProto, shape: dict[str, list[int]]) -> list[str]:
    """The inputs whose channel scales pass unchanged to the node's output."""
    channels = [dims[1] if len(dims := shape.get(name, [])) == 4 else 0 for name in node.input]
    if node.op_type in ("Relu", "MaxPool", "Resize", "GridSample"):
        return [node.input[0]]
    if node.op_type == "Add" or (node.op_type == "Concat" and attributes(node)["axis"] == 1):
        return list(node.input) if len(set(channels)) == 1 else []
    return [node.input[0]] if node.op_type == "Mul" and channels[1] == 1 else []
