"""A network rearranged for inference in FP16, with Retinex in front of it."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from vreid_infer.models.record import Retinex
from vreid_infer.pixels.preprocess import LUMINANCE, blur_matrices
from vreid_infer.train.models.network import Network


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


class TorchRetinex(nn.Module):
    """`vreid_infer.retinex` for an (N, size, size, 3) RGB batch, as whole numbers in floats."""

    weights: Tensor
    basis: Tensor
    inverses: Tensor

    def __init__(self, settings: Retinex, size: int) -> None:
        super().__init__()
        self.settings = settings
        basis, inverses = blur_matrices(settings, size)
        for name, values in ("weights", LUMINANCE), ("basis", basis), ("inverses", inverses):
            self.register_buffer(name, torch.tensor(values))

    def forward(self, pixels: Tensor) -> Tensor:
        """The enhanced batch, in the same shape."""
        settings = self.settings
        values = pixels.float()
        spectrum = self.basis @ (values * self.weights).sum(3) @ self.basis.T
        blurs = self.inverses @ spectrum[:, None] @ self.inverses.transpose(1, 2)
        gain = (
            ((blurs + settings.offset) / (settings.target + settings.offset)).log().mean(1)
            * -settings.strength
        ).exp()
        return (values * torch.minimum(gain, 255 / values.amax(3).clamp_min(1))[..., None]).round()


def _fold_batch_norms(network: nn.Module) -> None:
    """Our blocks and timm's declare each norm right after the convolution that feeds it."""
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            holder = parent
            if isinstance(conv, nn.Sequential):  # a deep stem ends in its convolution
                holder = conv
                conv_name, conv = list(holder.named_children())[-1]
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                holder.add_module(conv_name, fuse_conv_bn_eval(conv, norm))
                parent.add_module(norm_name, nn.Identity())
