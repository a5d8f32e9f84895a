"""Puts `large` together. Its parts file is its whole ONNX graph, less the weights that exist elsewhere."""

from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray

from vreid_infer.models.trunk import read_trunk
from vreid_infer.models.weights import NETWORK, TRANSPOSED, weights_in


def assemble(parts: Path, small: Path) -> onnx.ModelProto:
    """The FP32 model, with SigLIP 2's weights and those of the file `small` in the places left empty."""
    model = onnx.load(parts)
    borrowed = borrowed_weights(small)
    for tensor in model.graph.initializer:
        if not tensor.raw_data and tensor.name in borrowed:
            tensor.raw_data = borrowed[tensor.name].astype("<f4", copy=False).tobytes()
    return model


def borrowed_weights(small: Path) -> dict[str, NDArray[Any]]:
    """Every weight that the parts file may leave out, by its name in the graph."""
    borrowed: dict[str, NDArray[Any]] = {}
    for prefix, weights in ("backbone.", read_trunk()), ("detail.", weights_in(onnx.load(small))):
        for name, weight in weights.items():
            borrowed[f"{NETWORK}{prefix}{name}"] = weight
            borrowed[f"{NETWORK}{prefix}{name}{TRANSPOSED}"] = weight.T
    return borrowed
