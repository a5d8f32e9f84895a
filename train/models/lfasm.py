"""LFASM's feature extractor: perspective transformer, local-feature net, CTL gate and class block."""

import torch
from timm.models.resnet import BasicBlock, ResNet
from torch import Tensor, nn

from vreid_infer.models.record import ModelInfo
from vreid_infer.train.models.network import Network, Views, full_precision, projection
from vreid_infer.train.models.perspective import PerspectiveTransformer, conv_block
from vreid_infer.train.settings import Architecture


class LFASM(Network):
    """The LFASM network. Each added part starts as the identity; without all three it is the baseline."""

    def __init__(self, info: ModelInfo, design: Architecture, pretrained: bool) -> None:
        super().__init__(info, design, pretrained)
        self.ptn = PerspectiveTransformer(self.channels[0]) if design.ptn else None
        self.local = LocalFeatures(self.channels[0], design.local_width) if design.local_features else None
        self.ctl = CTLGate(self.channels[2]) if design.ctl else None
        self.class_block = projection(self.channels[-1], info.dim)

    def features(self, images: Tensor, views: Views) -> Tensor:
        """The (N, dim) output of the class block, for normalised NCHW images."""
        maps, stages, _ = self.start(images)
        if self.ptn:
            maps, views["homography"] = self.ptn(images, maps)
        if self.local:
            maps, views["local mask"] = self.local(maps)
        first, second, *later = stages
        maps = second(first(maps))
        if self.ctl:
            maps, views["CTL gate"] = self.ctl(maps)
        views["descriptors"] = maps
        for stage in later:
            maps = stage(maps)
        views["last"] = maps
        with full_precision(maps):
            vectors: Tensor = self.class_block(self.pooling(maps).float())
        return vectors


class LocalFeatures(nn.Module):
    """An encoder-decoder predicts a mask (Eq. 3); masked (Eq. 2) and plain features are joined."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        widths = (width, 2 * width, 4 * width, 8 * width)
        resnet34 = ResNet(BasicBlock, (3, 4, 6, 3), channels=widths, num_classes=0)  # type: ignore[arg-type]
        self.encoder = nn.ModuleList(resnet34.get_submodule(f"layer{n}") for n in (1, 2, 3, 4))
        self.entry = conv_block(channels, 64, 1) if channels != 64 else nn.Identity()
        self.reducers = nn.ModuleList(conv_block(2 * skip, skip, 1) for skip in widths[2::-1])
        self.mixers = nn.ModuleList(conv_block(skip, skip, 3) for skip in widths[2::-1])
        self.score = nn.Conv2d(width, 1, 1)
        nn.init.zeros_(self.score.weight)
        self.join = nn.Conv2d(2 * channels, channels, 1, bias=False)
        with torch.no_grad():
            self.join.weight.copy_(torch.eye(channels).repeat(1, 2)[:, :, None, None] / 2)

    def mask(self, maps: Tensor) -> Tensor:
        """An (N, 1, H, W) mask for NCHW maps: positive, with a root mean square of 1."""
        maps = self.entry(maps)
        skips = []
        for stage in self.encoder:
            skips.append(maps := stage(maps))
        for reduce, mix, skip in zip(self.reducers, self.mixers, skips[2::-1], strict=True):
            maps = mix(skip + nn.functional.interpolate(reduce(maps), skip.shape[2:], mode="nearest"))
        scores = self.score(maps)
        flat = nn.functional.softplus(scores.flatten(1).float())
        mask: Tensor = nn.functional.normalize(flat, dim=1, eps=1e-12) * flat.shape[1] ** 0.5
        return mask.view(scores.shape).to(scores.dtype)

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """The joined NCHW maps, and the (N, 1, H, W) mask."""
        mask = self.mask(maps)
        return self.join(torch.cat([maps * mask, maps], 1)).relu(), mask


class CTLGate(nn.Module):
    """A convolution, then a transposed convolution, give a spatial gate (Eq. 7)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.down = conv_block(channels, 32, 3, 2)
        self.up = nn.ConvTranspose2d(32, 1, 4, 2, 1)
        for parameter in self.up.parameters():
            nn.init.zeros_(parameter)

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """The gated NCHW maps, and the (N, 1, H, W) gate."""
        height, width = maps.shape[2:]
        gate = 2 * torch.sigmoid(self.up(self.down(maps))[:, :, :height, :width])
        return maps * gate, gate
