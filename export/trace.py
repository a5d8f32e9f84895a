"""Traces a PyTorch network into an ONNX graph. Nothing else in this package needs torch."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from vreid_infer.export.graph import BATCH, OPSET, array_of
from vreid_infer.models.record import INPUT, OUTPUT, VIEW_PREFIX
from vreid_infer.models.weights import NETWORK, TRANSPOSED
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


def trace(network: Network) -> ir.Model:
    """A network's FP32 graph, with a dynamic batch and batch norms folded into the convolutions."""
    size = network.info.size
    example = torch.zeros((2, size, size, 3), dtype=torch.uint8)
    with torch.no_grad():
        views = [VIEW_PREFIX + name for name in network.eval().analyse(example)[1]]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), _plain_attention(network):
        warnings.simplefilter("ignore")  # the exporter's notes on its own internals
        program = torch.onnx.export(
            _WithViews(network).eval(),
            (example,),
            input_names=[INPUT],
            output_names=[OUTPUT, *views],
            dynamic_shapes=({0: BATCH},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    if program is None:
        raise RunError("torch.onnx.export returned no model. Upgrade torch.")
    model: ir.Model = program.model
    for view in model.graph.outputs[1:]:  # each keeps its name; `del` would leave it marked as an output
        model.graph.outputs.remove(view)
    _name_matrices(model, network)
    _forget_origins(model)
    return model


@contextmanager
def _plain_attention(network: Network) -> Iterator[None]:
    """Have timm spell attention out as two products, where PyTorch's operator adds shape arithmetic."""
    fused: list[Any] = [module for module in network.modules() if getattr(module, "fused_attn", False)]
    for module in fused:
        module.fused_attn = False
    try:
        yield
    finally:
        for module in fused:
            module.fused_attn = True


def _name_matrices(model: ir.Model, network: Network) -> None:
    """The exporter numbers the weights that it transposes. With names, they can be read back."""
    numbered = [value for name, value in model.graph.initializers.items() if not name.startswith(NETWORK)]
    for name, weight in network.state_dict().items():
        matrix = weight.numpy().T
        for value in numbered if matrix.ndim == 2 else ():
            if np.array_equal(array_of(value), matrix):
                value.name = f"{NETWORK}{name}{TRANSPOSED}"
                numbered.remove(value)
                break


def _forget_origins(model: ir.Model) -> None:
    """The exporter attaches stack traces, which would publish the paths of this machine."""
    tensors = ir.convenience.create_value_mapping(model.graph).values()
    parts: list[Any] = [model, model.graph, *model.graph, *tensors]
    for part in parts:
        part.metadata_props.clear()
        part.doc_string = None
