"""A network rearranged for inference in FP16, with Retinex in front of it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from vreid_infer.train.models.backbones import is_resnet
from vreid_infer.train.models.network import Network
from vreid_infer.train.models.norms import normed_layers
from vreid_infer.train.models.retinex import TorchRetinex


class HalfNetwork(nn.Module):
    """A network in FP16 that takes resized pixels and applies Retinex itself. It alters the one given."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        info = network.info
        self.enhance = TorchRetinex(info.retinex, info.size) if info.retinex else nn.Identity()
        self.network = network.eval()
        _fold_batch_norms(network)
        for module in network.modules():
            if isinstance(module, nn.Conv2d):  # converted once, where autocast would do it on every call
                module.to(dtype=torch.float16, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: Tensor) -> Tensor:
        """The (N, D) unit vectors of (N, size, size, 3) uint8 RGB."""
        pixels = self.enhance(pixels)
        with torch.autocast(pixels.device.type, torch.float16, cache_enabled=False):
            vectors: Tensor = self.network(pixels)
        return vectors


def _fold_batch_norms(network: Network) -> None:
    """Except in backbones other than ResNets, where a norm need not follow the layer declared before it."""
    for name, norm_name in normed_layers(network):
        conv = network.get_submodule(name)
        is_foreign = name.startswith("backbone.") and not is_resnet(network.design.backbone)
        if isinstance(conv, nn.Conv2d) and not is_foreign:
            norm: Any = network.get_submodule(norm_name)
            network.set_submodule(name, fuse_conv_bn_eval(conv, norm))
            network.set_submodule(norm_name, nn.Identity())
