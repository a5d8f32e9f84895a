"""Retinex in PyTorch, for networks that apply it themselves."""

import torch
from torch import Tensor, nn

from vreid_infer.models.record import Retinex
from vreid_infer.pixels.preprocess import LUMINANCE, blur_matrices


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
            self.register_buffer(name, torch.tensor(values), persistent=False)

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
