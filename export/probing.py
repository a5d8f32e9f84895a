"""Runs a float graph to see what its inner tensors hold."""

from collections.abc import Iterable, Iterator, Sequence

import onnx
import onnx_ir as ir

from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.export.graph import to_proto
from vreid_infer.models.record import INPUT
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.support.cores import thread_count


def tensors_on(model: ir.Model, tensors: Sequence[ir.Value], crops: Pixels) -> Iterator[list[Vectors]]:
    """For each of the prepared crops, the values of these tensors. Without tensors, nothing is run."""
    return tensors_on_batches(model, tensors, crops[:, None])


def tensors_on_batches(
    model: ir.Model, tensors: Sequence[ir.Value], batches: Iterable[Pixels]
) -> Iterator[list[Vectors]]:
    """The same for each of several batches."""
    if not tensors:
        return
    probe = to_proto(model)
    names = [tensor.name for tensor in tensors]
    _keep_makers_of(probe.graph, names)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    session = OnnxFile(probe.SerializeToString(), "the float model").open(thread_count(None))
    del probe
    for batch in batches:
        yield session.run(names, {INPUT: batch})


def _keep_makers_of(graph: onnx.GraphProto, names: list[str | None]) -> None:
    """Drop the nodes that these tensors do not depend on, such as the other branch of a fused model."""
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        return  # a subgraph may read any tensor
    needed = set(names)
    for place in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[place].output):
            needed.update(graph.node[place].input)
        else:
            del graph.node[place]
