"""What every architecture shares: its backbone, its input convention and its output."""

import torch
from torch import Tensor, nn

from vreid_infer.models.record import ModelInfo
from vreid_infer.train.models.backbones import Pass, create_backbone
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
        self.backbone, self.channels, self._start = create_backbone(design, pretrained)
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

    def start(self, images: Tensor) -> Pass:
        """Send normalised NCHW images into the backbone."""
        return self._start(self.backbone, images)

    def pooled(self, run: Pass, maps: Tensor) -> Tensor:
        """The (N, C) summary of the last maps: a transformer's own, or else by the design's pooling."""
        summary: Tensor = (run.pool or self.pooling)(maps)
        return summary

    def normalised(self, pixels: Tensor) -> Tensor:
        """The NCHW images that the backbone takes, for (N, size, size, 3) RGB in grey levels."""
        rows = (pixels.to(self.mean.dtype).flatten(2) - self.mean) * self.scale
        images: Tensor = rows.unflatten(2, (-1, 3))
        return images.permute(0, 3, 1, 2)

    def analyse(self, pixels: Tensor) -> tuple[Tensor, Views]:
        """The (N, dim) vectors of (N, size, size, 3) uint8 RGB, not yet of unit length, and the views."""
        views: Views = {}
        return self.neck(self.features(self.normalised(pixels), views).float()), views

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


def projection(width: int, dim: int, bias: bool = False) -> nn.Linear:
    """A linear layer that starts orthogonal, which keeps the distances among pretrained features."""
    linear = nn.Linear(width, dim, bias)
    nn.init.orthogonal_(linear.weight)
    return linear
