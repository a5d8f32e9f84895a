"""Takes the arithmetic on shapes out of a graph.

Tracing leaves nodes that compute sizes and indices from the batch size. ONNX Runtime runs those on the host
even for a GPU, which costs time in every run, and which boxmot refuses.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from vreid_infer.export.graph import add_constant, add_node, dims_of, inputs_of, prune, take_over
from vreid_infer.export.probing import tensors_on_batches

PROBED_BATCHES = 2, 3  # a value that is the same at both does not depend on the batch size

Probed = list[NDArray[Any]]  # a tensor's value at each of the probed batch sizes


def remove_shape_arithmetic(model: ir.Model) -> None:
    """Rewrite the nodes that read computed shapes. One of an unknown kind stays, with what it needs.

    The graph must take (N, H, W, 3) uint8 pixels.
    """
    prune(model)
    graph = model.graph
    from_shapes = _computed_from_shapes(graph)
    readers = [
        node for node in graph if from_shapes.intersection(node.inputs) and _has_data(node, from_shapes)
    ]
    needed = list(
        dict.fromkeys(value for node in readers for value in inputs_of(node) if value in from_shapes)
    )
    gathered = [inputs_of(node)[0] for node in readers if node.op_type == "Gather"]
    probed = _probe(model, [*needed, *(value for value in gathered if not value.is_initializer())])

    for node in readers:
        for place, value in enumerate(node.inputs):
            if value is None or value not in from_shapes:
                continue
            if np.array_equal(probed[value][0], probed[value][1]):
                node.replace_input_with(place, add_constant(graph, probed[value][0]))
            elif node.op_type == "Reshape" and place == 1:
                _reshape(graph, node, probed[value])
            elif node.op_type == "Expand" and place == 1:
                _expand(graph, node, probed[value])
            elif node.op_type == "Resize" and place == 3:
                _resize(graph, node, probed[value])
            elif node.op_type == "Gather" and place == 1:
                _gather(graph, node, probed)
    prune(model)


def _computed_from_shapes(graph: ir.Graph) -> set[ir.Value]:
    """The tensors that depend on the input's shape and not on its pixels, up to any that spreads data."""
    found: set[ir.Value] = set()
    for node in graph:
        if node.op_type == "Shape" or (found.intersection(node.inputs) and not _has_data(node, found)):
            found.update(node.outputs)
    return found


def _has_data(node: ir.Node, from_shapes: set[ir.Value]) -> bool:
    """Whether a node handles pixels or weights, and not only sizes and indices."""
    if node.op_type == "Shape":
        return False
    others = [value for value in inputs_of(node) if value not in from_shapes]
    return any(value.const_value is None or value.const_value.dtype.is_floating_point() for value in others)


def _probe(model: ir.Model, tensors: list[ir.Value]) -> dict[ir.Value, Probed]:
    _, *image = dims_of(model.graph.inputs[0])
    batches = [np.zeros((count, *image), np.uint8) for count in PROBED_BATCHES]
    runs = list(tensors_on_batches(model, tensors, batches))
    return {tensor: [run[place] for run in runs] for place, tensor in enumerate(tensors)}


def _with_open_side(shapes: Probed, filler: int) -> NDArray[np.int64] | None:
    """A shape with `filler` in its one side that changes with the batch size; None if several do."""
    first, second = shapes
    changes = first != second
    return np.where(changes, filler, first).astype(np.int64) if changes.sum() == 1 else None


def _reshape(graph: ir.Graph, node: ir.Node, shapes: Probed) -> None:
    shape = _with_open_side(shapes, -1)
    if shape is not None and -1 in shapes[0]:  # another side is open already, so the result must tell it
        known = np.array(dims_of(node.outputs[0]))
        shape = np.where(shapes[0] == -1, known, shape) if len(known) == len(shape) else None
    if shape is not None and shape.all():
        node.replace_input_with(1, add_constant(graph, shape))


def _expand(graph: ir.Graph, node: ir.Node, shapes: Probed) -> None:
    """Expand all sides but the batch, which broadcasting supplies."""
    shape = _with_open_side(shapes, 1)
    if shape is None or [int(probed[0]) for probed in shapes] != list(PROBED_BATCHES):
        return
    source, (result,) = inputs_of(node)[0], node.outputs
    dims = dims_of(source)
    has_batch = len(dims) == len(shape) and dims[0] == 0
    if not has_batch and result.dtype != ir.DataType.FLOAT:
        return
    expanded = add_node(graph, "Expand", source, shape)
    if not has_batch:
        expanded = add_node(graph, "Add", expanded, _a_zero_for_each_image(graph, len(shape)))
    take_over(result, expanded)


def _a_zero_for_each_image(graph: ir.Graph, rank: int) -> ir.Value:
    """An (N, 1, ..., 1) tensor of floats."""
    pixels = add_node(graph, "Cast", graph.inputs[0], to=ir.DataType.FLOAT)  # TensorRT slices no uint8
    corner = add_node(graph, "Slice", pixels, [0, 0, 0], [1, 1, 1], [1, 2, 3])
    return add_node(graph, "Mul", add_node(graph, "Reshape", corner, [-1, *[1] * (rank - 1)]), np.float32(0))


def _resize(graph: ir.Graph, node: ir.Node, sizes: Probed) -> None:
    """Give scales in place of sizes; or, where a scale would round to another size, the sizes of two axes."""
    sides, wanted = np.array(dims_of(inputs_of(node)[0])[2:]), sizes[0][2:]
    if len(sizes[0]) != 4 or len(sides) != 2 or not sides.all() or (wanted != sizes[1][2:]).any():
        return
    scales = (wanted / sides).astype(np.float32)
    if (np.floor(scales.astype(np.float64) * sides) == wanted).all():
        node.resize_inputs(3)
        node.replace_input_with(2, add_constant(graph, np.array([1, 1, *scales], np.float32)))
    else:
        node.attributes["axes"] = ir.AttrInt64s("axes", [2, 3])
        node.replace_input_with(3, add_constant(graph, wanted))


def _gather(graph: ir.Graph, node: ir.Node, probed: dict[ir.Value, Probed]) -> None:
    """PyTorch's `as_strided` picks every element of a flat tensor in order, which only reshapes it."""
    flat, indices = inputs_of(node)
    if flat not in probed:
        return
    for elements, picked in zip(probed[flat], probed[indices], strict=True):
        if elements.ndim != 1 or not np.array_equal(picked.ravel(), np.arange(elements.size)):
            return
    shape = _with_open_side([np.array(picked.shape) for picked in probed[indices]], -1)
    if shape is not None:
        take_over(node.outputs[0], add_node(graph, "Reshape", flat, shape))
