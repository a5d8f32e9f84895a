"""Traces a PyTorch network into an ONNX graph. Nothing else in this package needs torch."""

import logging
import warnings

import onnx
import torch

from vreid_infer.export.graph import OPSET
from vreid_infer.models.record import INPUT, OUTPUT, VIEW_PREFIX
from vreid_infer.support.errors import RunError
from vreid_infer.train.models.network import Network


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
        raise RunError("torch.onnx.export returned no model. Upgrade torch.")
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    graph.value_info.extend(graph.output[1:])
    del graph.output[1:]
    # The exporter attaches stack traces, which would publish the paths of this machine.
    values = *graph.input, *graph.output, *graph.value_info, *graph.initializer
    for part in (model, graph, *graph.node, *values):
        part.ClearField("metadata_props")  # type: ignore[attr-defined]
        part.ClearField("doc_string")  # type: ignore[attr-defined]
    return model
