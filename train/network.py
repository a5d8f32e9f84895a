"""What every architecture shares: its ResNet, its input convention and its output."""

from collections.abc import Iterator

import timm
import torch
from timm.models import ResNet
from torch import Tensor, nn

from vreid_infer.info import ModelInfo

# These ImageNet weights transfer to vehicles better than timm's default ones.
PREFERRED_WEIGHTS = "tv_in1k"


class Network(nn.Module):
    """Maps (N, size, size, 3) uint8 RGB to (N, dim) unit vectors. Subclasses supply `features`."""

    mean: Tensor
    scale: Tensor

    def __init__(self, info: ModelInfo, backbone: ResNet) -> None:
        super().__init__()
        self.info = info
        self.backbone = backbone
        self.neck = nn.BatchNorm1d(info.dim)
        self.register_buffer("mean", torch.tensor(info.mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("scale", 1 / torch.tensor(info.std).view(1, 3, 1, 1), persistent=False)

    def features(self, images: Tensor) -> Tensor:
        """(N, dim) features of normalised NCHW images."""
        raise NotImplementedError

    def normalise(self, pixels: Tensor) -> Tensor:
        return (pixels.to(self.mean.dtype).permute(0, 3, 1, 2) - self.mean) * self.scale

    def stem(self, images: Tensor) -> Tensor:
        net = self.backbone
        first: Tensor = net.maxpool(net.act1(net.bn1(net.conv1(images))))
        return first

    def stages(self) -> Iterator[nn.Module]:
        return (module for name, module in self.backbone.named_children() if name.startswith("layer"))

    def embedding(self, pixels: Tensor) -> Tensor:
        """The vector before it is scaled to unit length, which is what the classifier reads."""
        vectors: Tensor = self.neck(self.features(self.normalise(pixels)).float())
        return vectors

    def forward(self, pixels: Tensor) -> Tensor:
        return nn.functional.normalize(self.embedding(pixels), dim=1)


def build_resnet(name: str, stages: int, pretrained: bool) -> tuple[ResNet, list[int]]:
    """A timm ResNet cut after `stages` stages, and each stage's channels."""
    family, _, tag = name.partition(".")
    # Names come from checkpoints too, and timm would follow a prefix such as "hf-hub:".
    if family not in timm.list_models(module="resnet"):
        raise ValueError(f"expected one of timm's ResNets, such as resnet18 or resnet50, got {name!r}")
    if stages not in (3, 4):
        raise ValueError(f"expected 3 or 4 backbone stages, got {stages}")
    if not tag and timm.list_pretrained(f"{family}.{PREFERRED_WEIGHTS}"):
        name = f"{family}.{PREFERRED_WEIGHTS}"
    try:
        net = timm.create_model(name if pretrained else family, pretrained=pretrained, num_classes=0)
    except (OSError, RuntimeError) as error:
        raise OSError(
            f"cannot get ImageNet weights for {name} from the Hugging Face hub ({error}). "
            "Check the name and the connection, or pass --no-pretrained."
        ) from error
    if stages == 3:
        del net.layer4
    channels = [stage["num_chs"] for stage in net.feature_info[1 : stages + 1]]
    return net, channels
