"""The names that a network's weights have in our ONNX files."""

from typing import Any

import onnx
from numpy.typing import NDArray

NETWORK = "network."  # starts the name of a weight that PyTorch knows by the rest of that name
TRANSPOSED = ".T"  # ends the name of a matrix that the graph holds transposed
HALF = ".half"  # ends the name of a tensor's FP16 twin


def weights_in(model: onnx.ModelProto) -> dict[str, NDArray[Any]]:
    """A graph's stored tensors, by PyTorch's names where they have them. Those in FP16 stay so."""
    return {
        tensor.name.removeprefix(NETWORK).removesuffix(HALF): onnx.numpy_helper.to_array(tensor)
        for tensor in model.graph.initializer
    }
