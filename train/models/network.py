"""What every architecture shares: its ResNet, its input convention and its output."""

from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor, nn

from vreid_infer.models.record import ModelInfo
from vreid_infer.train.models.backbones import create_backbone
from vreid_infer.train.settings import Architecture

Views = dict[str, Tensor]


class Network(nn.Module):
    """Maps (N, size, size, 3) uint8 RGB to (N, dim) unit vectors. Subclasses supply `features`."""

    mean: Tensor
    scale: Tensor

    def __init__(self, info: ModelInfo, design: Architecture, pretrained: bool) -> None:
        super().__init__()
        self.info = info
        self.design = design
        self.backbone = create_backbone(design, pretrained)
        self.channels = [
            cast(int, stage["num_chs"]) for stage in self.backbone.feature_info[: design.stages + 1]
        ]
        self.pooling = (
            GeM() if design.pooling == "gem" else nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        )
        self.neck = nn.BatchNorm1d(info.dim) if design.neck else nn.Identity()
        # A row of pixels long, because ONNX Runtime is slow to broadcast over three values.
        self.register_buffer("mean", torch.tensor(info.mean).repeat(info.size), persistent=False)
        self.register_buffer("scale", 1 / torch.tensor(info.std).repeat(info.size), persistent=False)

    def features(self, images: Tensor, views: Views) -> Tensor:
        """(N, dim) features of normalised NCHW images. Leaves intermediate results in `views`:

        "last" (the last map), "descriptors" (the second stage's) and any attention maps and homography.
        """
        raise NotImplementedError

    def stem(self, images: Tensor) -> Tensor:
        """The backbone's first maps, at a quarter of the side of the normalised NCHW images."""
        net = self.backbone
        first: Tensor = net.maxpool(net.act1(net.bn1(net.conv1(images))))
        return first

    def stages(self) -> Iterator[nn.Module]:
        """The backbone's stages that follow the stem, in order."""
        return (module for name, module in self.backbone.named_children() if name.startswith("layer"))

    def analyse(self, pixels: Tensor) -> tuple[Tensor, Views]:
        """The (N, dim) vectors of (N, size, size, 3) uint8 RGB, not yet of unit length, and the views."""
        views: Views = {}
        rows = (pixels.to(self.mean.dtype).flatten(2) - self.mean) * self.scale
        images = rows.unflatten(2, (-1, 3)).permute(0, 3, 1, 2)
        return self.neck(self.features(images, views).float()), views

    def forward(self, pixels: Tensor) -> Tensor:
        """The (N, dim) unit vectors of (N, size, size, 3) uint8 RGB."""
        return nn.functional.normalize(self.analyse(pixels)[0], dim=1)


class GeM(nn.Module):
    """Generalised-mean pooling with a learned power, in FP32 because the power overflows 16 bits."""

    def __init__(self) -> None:
        super().__init__()
        self.power = nn.Parameter(torch.tensor(3.0))

    def forward(self, maps: Tensor) -> Tensor:
        """Pool NCHW maps to (N, C)."""
        return maps.flatten(2).float().clamp_min(1e-6).pow(self.power).mean(2).pow(1 / self.power)


def full_precision(like: Tensor) -> torch.autocast:
    """A context that suspends mixed precision."""
    return torch.autocast(like.device.type, enabled=False)


def projection(width: int, dim: int) -> nn.Linear:
    """A linear layer that starts orthogonal, which keeps the distances among pretrained features."""
    linear = nn.Linear(width, dim, bias=False)
    nn.init.orthogonal_(linear.weight)
    return linear
