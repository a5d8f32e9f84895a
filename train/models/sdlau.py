"""SDLAU: a backbone with shallow and deep attention units and a striped local branch."""

import torch
from torch import Tensor, nn

from vreid_infer.models.record import ModelInfo
from vreid_infer.train.models.attention import AttentionUnit, StripeAttention, pool
from vreid_infer.train.models.network import Network, Views, full_precision, projection
from vreid_infer.train.settings import Architecture

SIDE_BRANCH_WEIGHT = 0.5  # at the start; the fusion weights are learned


class SDLAU(Network):
    """The SDLAU network. With its three switches off, it is the paper's plain baseline."""

    def __init__(self, info: ModelInfo, design: Architecture, pretrained: bool) -> None:
        super().__init__(info, design, pretrained)
        self.shallow = AttentionUnit(self.channels[1]) if design.shallow_attention else None
        self.deep = AttentionUnit(self.channels[2]) if design.deep_attention else None
        self.stripes = StripeAttention(self.channels[-1]) if design.stripes else None
        widths = [unit.channel.in_channels for unit in (self.shallow, self.deep) if unit]
        widths += [self.stripes.out_features] if self.stripes else []
        # Each branch is standardised, so that its fusion weight alone decides its share.
        self.projections = nn.ModuleList(
            nn.Sequential(projection(width, info.dim), nn.BatchNorm1d(info.dim, affine=False))
            for width in (*widths, self.channels[-1])
        )
        self.fusion = nn.Parameter(torch.tensor([SIDE_BRANCH_WEIGHT] * len(widths) + [1.0]))

    def features(self, images: Tensor, views: Views) -> Tensor:
        """The (N, dim) weighted sum of the branches, for normalised NCHW images."""
        run = self.start(images)
        maps = run.first
        branches = []
        for name, unit in ("shallow attention", self.shallow), ("deep attention", self.deep):
            maps = next(run.stages)(maps)
            if unit:
                maps, views[name] = unit(maps)
                branches.append(pool(maps).flatten(1))
        views["descriptors"] = maps
        for stage in run.stages:
            maps = stage(maps)
        views["last"] = maps
        if self.stripes:
            branches.append(self.stripes(maps))
        branches.append(self.pooled(run, maps))
        with full_precision(maps):
            parts = enumerate(zip(self.projections, branches, strict=True))
            weighted = [self.fusion[n] * project(branch.float()) for n, (project, branch) in parts]
            fused: Tensor = sum(weighted[1:], start=weighted[0])
        return fused
