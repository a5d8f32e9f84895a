"""Traces a network into an ONNX graph, and the small edits that such graphs need."""

import logging
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from vreid_infer.onnx_backend import INPUT, OUTPUT
from vreid_infer.train.network import Network
from vreid_infer.train.views import VIEW_PREFIX

OPSET = 18
HALF_FROM_ELEMENTS = 4096  # biases and the like stay in FP32


class _WithViews(torch.nn.Module):
    """Returns the views too, which is how they get names in the graph."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        vectors, views = self.network.analyse(pixels)
        return torch.nn.functional.normalize(vectors, dim=1), *views.values()


def trace(network: Network) -> onnx.ModelProto:
    """The FP32 graph, with a dynamic batch and batch norms folded into the convolutions."""
    size = network.info.size
    example = torch.zeros((2, size, size, 3), dtype=torch.uint8)
    with torch.no_grad():
        views = [VIEW_PREFIX + name for name in network.eval().analyse(example)[1]]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter's notes on its own internals
        program = torch.onnx.export(
            _WithViews(network).eval(),
            (example,),
            input_names=[INPUT],
            output_names=[OUTPUT, *views],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    if program is None:
        raise RuntimeError("torch.onnx.export returned no model. Upgrade torch.")
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    graph.value_info.extend(graph.output[1:])
    del graph.output[1:]
    # The exporter attaches stack traces, which would publish the paths of this machine.
    for part in (
        model,
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        part.ClearField("metadata_props")  # type: ignore[attr-defined]
        part.ClearField("doc_string")  # type: ignore[attr-defined]
    return model


def store_weights_as_half(model: onnx.ModelProto) -> None:
    """Halve the file. Runtimes fold the casts as they load it, so the arithmetic stays FP32."""
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and np.prod(tensor.dims) >= HALF_FROM_ELEMENTS:
            name = tensor.name
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), f"{name}.half")
            )
            model.graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))


def shapes(model: onnx.ModelProto) -> dict[str, list[int]]:
    """Each tensor's shape, with 0 for the batch."""
    graph = model.graph
    found = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        found[value.name] = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    return found


def drop_unused_weights(model: onnx.ModelProto) -> None:
    graph = model.graph
    read = {name for node in graph.node for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in read:
            del graph.initializer[index]


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
