"""Reads a network's weights back from one of our float ONNX files, such as a named model's."""

from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.models.record import INPUT, OUTPUT
from vreid_infer.models.weights import TRANSPOSED, weights_in
from vreid_infer.support.errors import InputError
from vreid_infer.train.models.network import Network
from vreid_infer.train.models.norms import normed_layers

FOLDED_BIAS = ".weight_bias"  # ends the exporter's name for the bias that a folded norm gives a layer
ELEMENT = "select"  # starts its names for the elements of SDLAU's fusion weights
MIN_COSINE = 0.9999


def fill_from_graph(network: Network, file: OnnxFile, session: Any) -> None:
    """Give a network the weights of its ONNX file, and check that it then agrees with that file's session."""
    stored = weights_in(onnx.load_from_string(file.content))
    weights = {name: torch.tensor(array) for name, array in stored.items()}
    with torch.no_grad():
        _copy_named(network, weights)
        _unfold_norms(network, weights)
        pixels = np.random.default_rng(0).integers(0, 256, (2, *network.info.shape), np.uint8)
        ours = network.eval()(torch.from_numpy(pixels)).numpy()
    theirs = session.run([OUTPUT], {INPUT: pixels})[0]
    if not (ours * theirs).sum(1).min() >= MIN_COSINE:
        raise InputError(
            f"{file.name}: its weights cannot all be read back. Use the checkpoint that it came from."
        )


def _copy_named(network: Network, weights: dict[str, Tensor]) -> None:
    elements = [weight for name, weight in weights.items() if name.startswith(ELEMENT) and weight.ndim == 0]
    for name, tensor in network.state_dict().items():
        if name in weights:
            tensor.copy_(weights[name])
        elif name + TRANSPOSED in weights:
            tensor.copy_(weights[name + TRANSPOSED].T)
        elif name.endswith("fusion") and len(elements) >= len(tensor):
            tensor.copy_(torch.stack(elements[: len(tensor)]))


def _unfold_norms(network: Network, weights: dict[str, Tensor]) -> None:
    """Each layer keeps its folded weights, and its norm only adds the folded bias."""
    for layer, norm_name in normed_layers(network):
        if layer + FOLDED_BIAS in weights:
            norm: Any = network.get_submodule(norm_name)
            norm.reset_parameters()
            norm.running_mean.copy_(-weights[layer + FOLDED_BIAS])
            norm.running_var.fill_(1 - norm.eps)
