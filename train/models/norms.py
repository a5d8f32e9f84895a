"""Batch norms, and the layers that exports fold them into."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from vreid_infer.train.models.network import Network

FOLDABLE = {(nn.Conv2d, nn.BatchNorm2d), (nn.Linear, nn.BatchNorm1d)}


def normed_layers(network: nn.Module) -> Iterator[tuple[str, str]]:
    """The names of each layer and its norm. Our blocks and timm's ResNets declare one after the other."""
    for prefix, parent in list(network.named_modules()):
        for (name, layer), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(layer, nn.Sequential) and len(layer):  # a deep stem ends in its convolution
                name = f"{name}.{list(dict(layer.named_children()))[-1]}"
                layer = layer[-1]
            if (type(layer), type(norm)) in FOLDABLE:
                yield f"{prefix}.{name}".lstrip("."), f"{prefix}.{norm_name}".lstrip(".")


def settle_norms(network: Network, pixels: Tensor) -> None:
    """Give each norm the statistics of a batch, and the scale and shift that keep its function as it is.

    A network that was read from ONNX has lost its statistics. Without this, the first step of training
    would normalise every layer anew, and undo what it had learned.
    """

    def settle(norm: Any, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), dim=1)
        slope = norm.weight / (norm.running_var + norm.eps).sqrt()
        norm.bias += slope * (mean - norm.running_mean)
        norm.weight.copy_(slope * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)

    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d) and module.affine]
    hooks = [norm.register_forward_pre_hook(settle) for norm in norms]
    with torch.no_grad():
        network.eval()(pixels)
    for hook in hooks:
        hook.remove()
