"""The ImageNet networks that our architectures are built on."""

from typing import cast

import timm
from timm.models import ResNet
from torch import nn

from vreid_infer.support.errors import InputError
from vreid_infer.train.settings import Architecture

# These ImageNet weights transfer to vehicles better than timm's default ones.
PREFERRED_WEIGHTS = "tv_in1k"


def create_backbone(design: Architecture, pretrained: bool) -> ResNet:
    """The timm ResNet that a design names, cut to its stages, with ImageNet or random weights."""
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
