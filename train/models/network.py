"""What every architecture shares: its ResNet, its input convention and its output."""

from collections.abc import Iterator
from typing import cast

import timm
import torch
from timm.models import ResNet
from torch import Tensor, nn

from vreid_infer.models.record import ModelInfo
from vreid_infer.support.errors import InputError
from vreid_infer.train.settings import Architecture

# These ImageNet weights transfer to vehicles better than timm's default ones.
PREFERRED_WEIGHTS = "tv_in1k"

Views = dict[str, Tensor]


class Network(nn.Module):
    """Maps (N, size, size, 3) uint8 RGB to (N, dim) unit vectors. Subclasses supply `features`."""

    mean: Tensor
    scale: Tensor

    def __init__(self, info: ModelInfo, design: Architecture, pretrained: bool) -> None:
        super().__init__()
        self.info, self.design = info, design
        self.backbone = _resnet(design, pretrained)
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
        net = self.backbone
        first: Tensor = net.maxpool(net.act1(net.bn1(net.conv1(images))))
        return first

    def stages(self) -> Iterator[nn.Module]:
        return (module for name, module in self.backbone.named_children() if name.startswith("layer"))

    def analyse(self, pixels: Tensor) -> tuple[Tensor, Views]:
        """The vectors before they are scaled to unit length, and the views."""
        views: Views = {}
        rows = (pixels.to(self.mean.dtype).flatten(2) - self.mean) * self.scale
        images = rows.unflatten(2, (-1, 3)).permute(0, 3, 1, 2)
        return self.neck(self.features(images, views).float()), views

    def forward(self, pixels: Tensor) -> Tensor:
        return nn.functional.normalize(self.analyse(pixels)[0], dim=1)


class GeM(nn.Module):
    """Generalised-mean pooling with a learned power, in FP32 because the power overflows 16 bits."""

    def __init__(self) -> None:
        super().__init__()
        self.power = nn.Parameter(torch.tensor(3.0))

    def forward(self, maps: Tensor) -> Tensor:
        return maps.flatten(2).float().clamp_min(1e-6).pow(self.power).mean(2).pow(1 / self.power)


def full_precision(like: Tensor) -> torch.autocast:
    """A context that suspends mixed precision."""
    return torch.autocast(like.device.type, enabled=False)


def projection(width: int, dim: int) -> nn.Linear:
    """Starts orthogonal, which keeps the distances among pretrained features."""
    linear = nn.Linear(width, dim, bias=False)
    nn.init.orthogonal_(linear.weight)
    return linear


def _resnet(design: Architecture, pretrained: bool) -> ResNet:
    name = design.backbone
    family, _, tag = name.partition(".")
    # Names come from checkpoints too, and timm would follow a prefix such as "hf-hub:".
    if family not in timm.list_models(module="resnet"):
        raise InputError(f"expected one of timm's ResNets, such as resnet18 or resnet50, got {name!r}")
    if not tag and timm.list_pretrained(f"{family}.{PREFERRED_WEIGHTS}"):
        name = f"{family}.{PREFERRED_WEIGHTS}"
    try:
        net = cast(ResNet, timm.create_model(name if pretrained else family, pretrained, num_classes=0))
    except (OSError, RuntimeError) as error:
        raise OSError(
            f"cannot get ImageNet weights for {name} from the Hugging Face hub ({error}). "
            "Check the name and the connection, or pass --no-pretrained."
        ) from error
    if design.stages == 3:
        del net.layer4
    elif design.last_stride == 1:
        for module in net.get_submodule("layer4.0").modules():
            if isinstance(module, nn.Conv2d):
                module.stride = (1, 1)
            elif isinstance(module, nn.AvgPool2d):  # the shortcut of the ResNet-D variants
                module.kernel_size = module.stride = 1
    return net
