"""Adapts timm's networks and SigLIP 2 to what our architectures need: stages that give NCHW maps."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import timm
import torch
from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor, nn

from vreid_infer.models.trunk import read_trunk
from vreid_infer.support.errors import InputError
from vreid_infer.train.settings import SIGLIP, Architecture

# These ImageNet weights transfer to vehicles better than timm's default ones.
PREFERRED_WEIGHTS = "tv_in1k"
SIGLIP_IN_TIMM = "vit_base_patch16_siglip_224"
TRANSFORMER_MODULES = "vision_transformer", "deit", "beit", "eva"
STAGES = 4

Stage = Callable[[Tensor], Tensor]


class Pass(NamedTuple):
    """One batch's way through a backbone. Each stage takes the NCHW maps of the one before it.

    A ResNet's stages work on the maps that they are given. Any other backbone has run already, so what an
    architecture does between its stages is a side branch.
    """

    first: Tensor
    stages: Iterator[Stage]
    pool: Stage | None = None  # the backbone's own way from its last maps to (N, C), if it has one


class Adapter(NamedTuple):
    """A backbone, the channels of its first maps and of each stage's, and the function that runs it."""

    net: nn.Module
    channels: list[int]
    start: Callable[[Any, Tensor], Pass]  # takes `net` and normalised NCHW images


def create_backbone(design: Architecture, pretrained: bool) -> Adapter:
    """The backbone that a design names, cut to its stages, with pretrained or random weights."""
    if is_resnet(design.backbone):
        return _resnet(design, pretrained)
    if design.model in ("lfasm", "fastreid"):
        raise InputError(
            f"{design.model} rewires the early maps of a ResNet, got {design.backbone!r}. Use --model sdlau."
        )
    if is_transformer(design.backbone):
        return _transformer(design, pretrained)
    return _any_other(design, pretrained)


def is_resnet(name: str) -> bool:
    """Whether a backbone is of timm's ResNet class, as ResNeXts are too."""
    return timm.models.is_model_in_modules(_family_of(name), ["resnet"])


def is_transformer(name: str) -> bool:
    """Whether a backbone is a plain vision transformer, whose blocks all work on the same tokens."""
    return timm.models.is_model_in_modules(_family_of(name), TRANSFORMER_MODULES)


def pixel_scaling(name: str) -> tuple[float, float]:
    """The mean and the deviation, in grey levels, that a backbone's weights expect of every channel."""
    settings = timm.get_pretrained_cfg(SIGLIP_IN_TIMM if name == SIGLIP else name)
    if settings is None:
        raise InputError(f"timm has no weights named {name!r}. Leave out the tag.")
    return 255 * sum(settings.mean) / 3, 255 * sum(settings.std) / 3


def freeze(net: nn.Module, share: float) -> list[nn.Module]:
    """Keep a share of a backbone's layers, from its input on, from learning. Returns those layers."""
    layers = [module for module in net.modules() if list(module.parameters(recurse=False))]
    frozen = layers[: round(share * len(layers))]
    for layer in frozen:
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)
    return frozen


def _family_of(name: str) -> str:
    family = SIGLIP_IN_TIMM if name == SIGLIP else name.partition(".")[0]
    # Names come from checkpoints too, and timm would follow a prefix such as "hf-hub:".
    if not timm.is_model(family) or ":" in name:
        raise InputError(
            f"expected {SIGLIP} or a timm model, such as resnet50 or vit_small_patch16_224, got {name!r}"
        )
    return family


def _from_timm(name: str, pretrained: bool, **options: Any) -> Any:
    try:
        return timm.create_model(name if pretrained else _family_of(name), pretrained, **options)
    except (OSError, RuntimeError) as error:
        if not pretrained:
            raise InputError(f"timm cannot give the stages of {name} ({error}). Choose another.") from error
        raise OSError(
            f"cannot get ImageNet weights for {name} from the Hugging Face hub ({error}). "
            "Check the name and the connection, or pass --no-pretrained."
        ) from error


def _resnet(design: Architecture, pretrained: bool) -> Adapter:
    name = design.backbone
    if "." not in name and timm.list_pretrained(f"{name}.{PREFERRED_WEIGHTS}"):
        name = f"{name}.{PREFERRED_WEIGHTS}"
    net = _from_timm(name, pretrained, num_classes=0)
    if design.stages == 3:
        del net.layer4
    elif design.last_stride == 1:
        for module in net.get_submodule("layer4.0").modules():
            if isinstance(module, nn.Conv2d):
                module.stride = (1, 1)
            elif isinstance(module, nn.AvgPool2d):  # the shortcut of the ResNet-D variants
                module.kernel_size = module.stride = 1
    channels = [stage["num_chs"] for stage in net.feature_info[: design.stages + 1]]
    return Adapter(net, channels, _start_resnet)


def stages_of_resnet(net: nn.Module) -> Iterator[nn.Module]:
    """The stages that follow the stem, in order."""
    return (module for name, module in net.named_children() if name.startswith("layer"))


def _start_resnet(net: Any, images: Tensor) -> Pass:
    return Pass(net.maxpool(net.act1(net.bn1(net.conv1(images)))), stages_of_resnet(net))


def _transformer(design: Architecture, pretrained: bool) -> Adapter:
    """Each quarter of the blocks is a stage."""
    if design.backbone == SIGLIP:
        net = _siglip(design.size, pretrained)
    else:
        net = _from_timm(design.backbone, pretrained, num_classes=0, img_size=design.size)
    net.blocks = net.blocks[: len(net.blocks) * design.stages // STAGES]
    return Adapter(net, [net.embed_dim] * (design.stages + 1), _start_transformer)


def _siglip(size: int, pretrained: bool) -> Any:
    net = _from_timm(SIGLIP, False, num_classes=0, img_size=size)
    if pretrained:
        weights = {name: torch.from_numpy(array) for name, array in read_trunk().items()}
        grid = net.patch_embed.grid_size
        weights["pos_embed"] = resample_abs_pos_embed(weights["pos_embed"], grid, None, 0)
        net.load_state_dict(weights)
    return net


def _start_transformer(net: Any, images: Tensor) -> Pass:
    depth = len(net.blocks)
    taps = [max(0, depth * quarter // STAGES - 1) for quarter in (1, 2)]
    tokens, early = net.forward_intermediates(images, indices=taps, norm=True)
    prefix = net.num_prefix_tokens
    last = tokens[:, prefix:].transpose(1, 2).unflatten(2, early[0].shape[2:])

    def pool(maps: Tensor) -> Tensor:
        patches = maps.flatten(2).transpose(1, 2)
        joined = torch.cat([tokens[:, :prefix], patches], 1) if prefix else patches
        pooled: Tensor = net.forward_head(joined, pre_logits=True)
        return pooled

    return _replayed([early[0], early[-1], last], pool)


def _any_other(design: Architecture, pretrained: bool) -> Adapter:
    """The last four of the maps that timm offers as features are the stages."""
    offered = len(_from_timm(design.backbone, False, features_only=True).feature_info)
    indices = list(range(offered))[-STAGES:][: design.stages]
    if len(indices) < 3:
        raise InputError(f"expected a backbone of at least three stages, but {design.backbone} has {offered}")
    is_windowed = timm.get_pretrained_cfg_value(_family_of(design.backbone), "fixed_input_size")
    sizing = {"img_size": design.size} if is_windowed else {}
    net = _from_timm(design.backbone, pretrained, features_only=True, out_indices=indices, **sizing)
    channels = net.feature_info.channels()
    return Adapter(net, [channels[0], *channels], _start_any_other)


def _start_any_other(net: Any, images: Tensor) -> Pass:
    stages = net(images)
    if getattr(net, "output_fmt", None) == "NHWC":
        stages = [maps.permute(0, 3, 1, 2) for maps in stages]
    return _replayed(stages)


def _replayed(results: list[Tensor], pool: Stage | None = None) -> Pass:
    def giving(result: Tensor) -> Stage:
        return lambda maps: result

    return Pass(results[0], map(giving, results), pool)
