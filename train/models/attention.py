"""SDLAU's attention modules. Each starts as the identity, so pretrained features pass unharmed."""

import math

import torch
from torch import Tensor, nn

from vreid_infer.train.models.network import full_precision


def pool(maps: Tensor) -> Tensor:
    """Average NCHW maps to (N, C, 1, 1), as an operator that ONNX Runtime has an INT8 kernel for."""
    return nn.functional.adaptive_avg_pool2d(maps, 1)


class AttentionUnit(nn.Module):
    """Channel attention with a residual (Eq. 2-7), then spatial attention (Eq. 1)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel = nn.Conv2d(channels, channels, 1)
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def channel_gain(self, maps: Tensor) -> Tensor:
        """An (N, C, 1, 1) gain of (1 + M) / 2, with the softmax M rescaled to average 1."""
        logits = self.channel(pool(maps)).flatten(1).float()
        weights: Tensor = logits.softmax(1) * (maps.shape[1] / 2) + 0.5
        return weights[:, :, None, None].to(maps.dtype)

    def spatial_gain(self, maps: Tensor) -> Tensor:
        """An (N, 1, H, W) gate from 0 to 2, from each position's channel mean and maximum."""
        summary = torch.cat([maps.mean(1, keepdim=True), maps.amax(1, keepdim=True)], 1)
        return 2 * torch.sigmoid(self.spatial(summary))

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """The attended maps, and the spatial gate that was applied."""
        maps = maps * self.channel_gain(maps)
        gate = self.spatial_gain(maps)
        return maps * gate, gate


class StripeAttention(nn.Module):
    """Three horizontal stripes, each through channel self-attention (Eq. 8-9) and pooled."""

    STRIPES = 3

    def __init__(self, channels: int) -> None:
        super().__init__()
        width = min(128, channels // 4)
        self.reduce = nn.Sequential(
            nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()
        )
        self.gamma = nn.Parameter(torch.zeros(()))
        self.out_features = self.STRIPES * width

    def forward(self, maps: Tensor) -> Tensor:
        """The (N, out_features) features of (N, C, H, W) maps."""
        maps = self.reduce(maps).float()
        height = maps.shape[2]
        rows = math.ceil(height / self.STRIPES)  # stripes overlap where the rows do not divide
        tops = 0, (height - rows) // 2, height - rows
        stripes = torch.stack([maps[:, :, top : top + rows].flatten(2) for top in tops], 1)
        with full_precision(maps):
            affinity = (stripes @ stripes.transpose(2, 3)).softmax(3)
            # Eq. 9 is linear in the stripe, so pooling first gives the same result for less work.
            pooled = stripes.mean(3, keepdim=True)
            attended: Tensor = self.gamma * (affinity @ pooled) + pooled
        return attended.flatten(1)
