"""LFASM's Siamese match (Eq. 4-5): do two images show one vehicle? Used in training only."""

import torch
from torch import Tensor, nn

WIDTH = 128


class SiameseMatch(nn.Module):
    """Compares the (N, C, H, W) last maps of pairs of images, position by position."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Conv2d(channels, 3 * WIDTH, 1, bias=False), nn.BatchNorm2d(3 * WIDTH))
        self.decide = nn.Sequential(nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, 1))
        nn.init.constant_(self.decide.get_parameter("1.weight"), -1 / WIDTH)  # large differences mean "no"

    def logits(self, maps: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """The log-odds that images first[n] and second[n] of a batch of maps match."""
        theta, phi, g = self.project(maps).flatten(2).transpose(1, 2).chunk(3, 2)
        # Each position of the first image gathers the positions of the second that resemble it.
        affinity = (theta[first] @ phi[second].transpose(1, 2) / WIDTH**0.5).softmax(2)
        difference = (g[first] - affinity @ g[second]).square().mean(1)
        odds: Tensor = self.decide(difference)[:, 0]
        return odds

    def forward(self, maps: Tensor, units: Tensor, labels: Tensor) -> Tensor:
        """The loss on two pairs for each image: its least similar match, and its most similar other."""
        anchors = torch.arange(len(labels), device=labels.device)
        similarity = units.detach() @ units.detach().T
        same = labels[:, None] == labels
        positives = similarity.masked_fill(~same | (anchors[:, None] == anchors), torch.inf).argmin(1)
        negatives = similarity.masked_fill(same, -torch.inf).argmax(1)
        first = anchors.repeat(2)
        second = torch.cat([positives, negatives])
        return nn.functional.binary_cross_entropy_with_logits(
            self.logits(maps, first, second), same[first, second].float()
        )
