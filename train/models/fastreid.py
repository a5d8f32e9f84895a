"""The ResNet-50 that FastReID's vehicle checkpoints describe: IBN, non-local blocks, GeM and a BN neck."""

import torch
from torch import Tensor, nn

from vreid_infer.models.record import ModelInfo
from vreid_infer.train.models.backbones import stages_of_resnet
from vreid_infer.train.models.network import Network, Views, full_precision
from vreid_infer.train.settings import Architecture

NON_LOCAL_AFTER = {2: (2, 3), 3: (3, 4, 5)}  # blocks of a stage, from 0


class FastReID(Network):
    """A network whose weights come from `vreid import`, so it never loads ImageNet's."""

    def __init__(self, info: ModelInfo, design: Architecture, pretrained: bool) -> None:
        super().__init__(info, design, pretrained=False)
        # The same output size as torchvision's pool, but other windows.
        self.backbone.add_module("maxpool", nn.MaxPool2d(3, 2, ceil_mode=True))
        self.non_local = nn.ModuleDict()
        for number, stage in enumerate(stages_of_resnet(self.backbone), 1):
            for block in stage.children() if design.ibn and number < 4 else ():
                width, channels = block.get_parameter("conv1.weight").shape[:2]
                block.conv1 = SplitNorm(channels, width)
                block.bn1 = nn.Identity()
            for after in NON_LOCAL_AFTER.get(number, ()) if design.non_local else ():
                self.non_local[f"{number}_{after}"] = NonLocal(self.channels[number], design.non_local)

    def features(self, images: Tensor, views: Views) -> Tensor:
        """The (N, 2048) pooled last maps of normalised NCHW images."""
        maps = self.start(images).first
        for number, stage in enumerate(stages_of_resnet(self.backbone), 1):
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
        self.first = nn.Conv2d(channels, width // 2, 1, bias=False)
        self.instance = nn.InstanceNorm2d(width // 2, affine=True)
        self.second = nn.Conv2d(channels, width // 2, 1, bias=False)
        self.batch = nn.BatchNorm2d(width // 2)

    def forward(self, maps: Tensor) -> Tensor:
        """The (N, width, H, W) result for NCHW maps: the instance-normalised half, then the other."""
        # The block's own ReLU follows. Applying it here as well lets each half fuse with it.
        return torch.cat([self.instance(self.first(maps)).relu(), self.batch(self.second(maps)).relu()], 1)


class NonLocal(nn.Module):
    """Without a softmax, (theta' phi) g' / N regroups so that no positions x positions matrix is needed.

    At the published width of 1, what is left is theta times the mean of phi x g.
    """

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.g = nn.Conv2d(channels, width, 1)
        self.theta = nn.Conv2d(channels, width, 1)
        self.phi = nn.Conv2d(channels, width, 1)
        self.W = nn.Sequential(nn.Conv2d(width, channels, 1), nn.BatchNorm2d(channels))

    def forward(self, maps: Tensor) -> Tensor:
        """NCHW maps, plus what each position gathers from all the others."""
        g = self.g(maps).flatten(2).float()
        theta = self.theta(maps).flatten(2).float()
        phi = self.phi(maps).flatten(2).float()
        with full_precision(maps):
            gathered = g @ phi.transpose(1, 2) / g.shape[2] @ theta
        result: Tensor = maps + self.W(gathered.unflatten(2, maps.shape[2:]).to(maps.dtype))
        return result
