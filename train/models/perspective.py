"""LFASM's perspective transformer (Eq. 6).

Coordinates run from -1 to 1 between the outer edges of a map, so pixel i of n has its centre
at (2i + 1) / n - 1. A homography takes output coordinates to input ones. Points outside the map
take its nearest edge, because the step to zeros would be a strong false feature.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from vreid_infer.train.models.network import full_precision

MIN_DENOMINATOR = 1e-4
CELLS = 4  # a localiser pools its map to CELLS x CELLS
STEP = 0.1  # scales a localiser's output, so that one update cannot throw the vehicle out of view


def sampling_grid(homography: Tensor, height: int, width: int) -> Tensor:
    """(N, height, width, 2) source points for (N, 3, 3) homographies."""
    x = (2 * torch.arange(width, device=homography.device) + 1) / width - 1
    y = (2 * torch.arange(height, device=homography.device) + 1) / height - 1
    # Multiplying and adding, because a matrix product may run in reduced precision on a GPU.
    rows = homography[:, :, :, None, None]
    points = rows[:, :, 0] * x + (rows[:, :, 1] * y[:, None] + rows[:, :, 2])
    depth = points[:, 2:]
    depth = torch.where(depth < 0, depth.clamp_max(-MIN_DENOMINATOR), depth.clamp_min(MIN_DENOMINATOR))
    # Clamping to the outer centres is border padding, and ONNX Runtime samples far faster without that mode.
    across, down = (points[:, :2] / depth).unbind(1)
    return torch.stack(
        [across.clamp(1 / width - 1, 1 - 1 / width), down.clamp(1 / height - 1, 1 - 1 / height)], 3
    )


def warp(maps: Tensor, homography: Tensor) -> Tensor:
    """Sample NCHW maps bilinearly, in FP32."""
    with full_precision(maps):
        grid = sampling_grid(homography.float(), *maps.shape[2:])
        return nn.functional.grid_sample(maps.float(), grid, align_corners=False).to(maps.dtype)


def conv_block(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    """A padded convolution, batch normalisation and a ReLU."""
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class Localiser(nn.Module):
    """Predicts a homography's eight free numbers. It starts at the identity."""

    def __init__(self, channels: int, kernel: int, stride: int) -> None:
        super().__init__()
        self.convs = nn.Sequential(conv_block(channels, 16, kernel, stride), conv_block(16, 32, 3, 2))
        self.hidden = nn.Linear(32 * CELLS**2, 64)
        self.output = nn.Linear(64, 8)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, maps: Tensor) -> Tensor:
        """The (N, 3, 3) homographies for NCHW maps, in FP32."""
        maps = self.convs(maps).float()
        # Adaptive pooling, written as the plain pooling that ONNX has.
        stride = [side // CELLS for side in maps.shape[2:]]
        kernel = [side - (CELLS - 1) * step for side, step in zip(maps.shape[2:], stride, strict=True)]
        with full_precision(maps):
            cells = nn.functional.avg_pool2d(maps, kernel, stride).flatten(1)
            change = STEP * self.output(self.hidden(cells).relu())
        return nn.functional.pad(change, (0, 1)).view(-1, 3, 3) + torch.eye(3, device=maps.device)


class PerspectiveTransformer(nn.Module):
    """One localiser reads the image and one the first features. The features are sampled once."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.sample: Callable[[Tensor, Tensor], Tensor] = warp  # serving on CUDA may put our kernel here
        self.on_image = Localiser(3, 5, 4)
        self.on_features = Localiser(channels, 1, 1)

    def forward(self, images: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
        """The rectified maps, and the homography."""
        homography = (self.on_image(images)[:, :, :, None] * self.on_features(maps)[:, None]).sum(2)
        return self.sample(maps, homography), homography
