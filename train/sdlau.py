"""SDLAU: a ResNet with shallow and deep attention units and a striped local branch."""

import torch
from torch import Tensor, nn

from vreid_infer.info import ModelInfo
from vreid_infer.train.attention import AttentionUnit, StripeAttention, pool
from vreid_infer.train.network import Network, build_resnet
from vreid_infer.train.settings import Architecture

SIDE_BRANCH_WEIGHT = 0.5  # at the start; the fusion weights are learned


class SDLAU(Network):
    """With its three switches off, this is the paper's plain baseline."""

    def __init__(self, info: ModelInfo, design: Architecture, pretrained: bool) -> None:
        backbone, channels = build_resnet(design.backbone, design.stages, pretrained)
        super().__init__(info, backbone)
        attended = [stage for stage, on in enumerate((design.shallow_attention, design.deep_attention)) if on]
        self.units = nn.ModuleDict({str(stage): AttentionUnit(channels[stage]) for stage in attended})
        self.stripes = StripeAttention(channels[-1]) if design.stripes else None
        widths = [channels[stage] for stage in attended]
        widths += [self.stripes.out_features] if self.stripes else []
        self.projections = nn.ModuleList(_projection(width, info.dim) for width in (*widths, channels[-1]))
        self.fusion = nn.Parameter(torch.tensor([SIDE_BRANCH_WEIGHT] * len(widths) + [1.0]))

    def features(self, images: Tensor) -> Tensor:
        maps, branches = self.stem(images), []
        for index, stage in enumerate(self.stages()):
            maps = stage(maps)
            if str(index) in self.units:
                maps = self.units[str(index)](maps)
                branches.append(pool(maps).flatten(1))
        if self.stripes:
            branches.append(self.stripes(maps))
        branches.append(pool(maps).flatten(1))
        with torch.autocast(maps.device.type, enabled=False):
            parts = zip(self.fusion, self.projections, branches, strict=True)
            first, *others = (weight * project(branch.float()) for weight, project, branch in parts)
            fused: Tensor = sum(others, first)
        return fused


def _projection(width: int, dim: int) -> nn.Module:
    """Starts orthogonal, which keeps the distances among pretrained features."""
    linear = nn.Linear(width, dim, bias=False)
    nn.init.orthogonal_(linear.weight)
    return nn.Sequential(linear, nn.BatchNorm1d(dim, affine=False))
