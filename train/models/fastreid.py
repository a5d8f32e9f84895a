"""The ResNet-50 that FastReID's vehicle checkpoints describe: IBN, non-local blocks, GeM and a BN neck."""

import torch
from torch import Tensor, nn

from vreid_infer.models.record import ModelInfo
from vreid_infer.train.models.network import Network, Views, full_precision
from vreid_infer.train.settings import Architecture

NON_LOCAL_AFTER = {2: (2, 3), 3: (3, 4, 5)}  # blocks of a stage, from 0


class FastReID(Network):
    def __init__(self, info: ModelInfo, design: Architecture, pretrained: bool) -> None:
        super().__init__(info, design, pretrained=False)
        # The same output size as torchvision's pool, but other windows.
        self.backbone.add_module("maxpool", nn.MaxPool2d(3, 2, ceil_mode=True))
        self.non_local = nn.ModuleDict()
        for number, stage in enumerate(self.stages(), 1):
            for block in stage.children() if design.ibn and number < 4 else ():
                width, channels = block.get_parameter("conv1.weight").shape[:2]
                block.conv1, block.bn1 = SplitNorm(channels, width), nn.Identity()
            for after in NON_LOCAL_AFTER.get(number, ()) if design.non_local else ():
                self.non_local[f"{number}_{after}"] = NonLocal(self.channels[number], design.non_local)

    def features(self, images: Tensor, views: Views) -> Tensor:
        maps = self.stem(images)
        for number, stage in enumerate(self.stages(), 1):
            for index, block in enumerate(stage.children()):
                maps = block(maps)
                if f"{number}_{index}" in self.non_local:
                    maps = self.non_local[f"{number}_{index}"](maps)
            if number == 2:
                views["descriptors"] = maps
        views["last"] = maps
        pooled: Tensor = self.pooling(maps)
        return pooled


class SplitNorm(nn.Module):
    """A 1x1 convolution with IBN, as two convolutions, so that the batch-normalised half folds away."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.first, self.instance = (
            nn.Conv2d(channels, width // 2, 1, bias=False),
            nn.InstanceNorm2d(width // 2, affine=True),
        )
        self.second, self.batch = nn.Conv2d(channels, width // 2, 1, bias=False), nn.BatchNorm2d(width // 2)

    def forward(self, maps: Tensor) -> Tensor:
        # The block's own ReLU follows. Applying it here as well lets each half fuse with it.
        return torch.cat([self.instance(self.first(maps)).relu(), self.batch(self.second(maps)).relu()], 1)


class NonLocal(nn.Module):
    """Without a softmax, (theta' phi) g' / N regroups so that no positions x positions matrix is needed.

    At the published width of 1, what is left is theta times the mean of phi x g.
    """

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.g, self.theta, self.phi = (nn.Conv2d(channels, width, 1) for _ in range(3))
        self.W = nn.Sequential(nn.Conv2d(width, channels, 1), nn.BatchNorm2d(channels))

    def forward(self, maps: Tensor) -> Tensor:
        g, theta, phi = (conv(maps).flatten(2).float() for conv in (self.g, self.theta, self.phi))
        with full_precision(maps):
            gathered = g @ phi.transpose(1, 2) / g.shape[2] @ theta
        result: Tensor = maps + self.W(gathered.unflatten(2, maps.shape[2:]).to(maps.dtype))
        return result
