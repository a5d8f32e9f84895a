"""Losses on a batch of (N, D) vectors with integer vehicle labels."""

import torch
from torch import Tensor
from torch.nn import functional

TRIPLET_MARGIN = 0.3
TEMPERATURE = 0.07
ARCFACE_SCALE = 10.0
ARCFACE_MARGIN = 0.3


def arcface_logits(units: Tensor, centres: Tensor, labels: Tensor, margin: float = ARCFACE_MARGIN) -> Tensor:
    """LFASM's Eq. 8: scaled cosines to the class centres, with a margin on the true class's angle."""
    cosines = (units @ functional.normalize(centres, dim=1).T).clamp(-1 + 1e-6, 1 - 1e-6)
    angles = cosines.gather(1, labels[:, None]).acos()
    return ARCFACE_SCALE * cosines.scatter(1, labels[:, None], (angles + margin).clamp_max(torch.pi).cos())


def batch_hard_triplet(vectors: Tensor, labels: Tensor, margin: float = TRIPLET_MARGIN) -> Tensor:
    """SDLAU's Eq. 12 with a hinge, on each anchor's farthest positive and nearest negative."""
    squares = vectors.square().sum(1)
    distances = (squares[:, None] + squares - 2 * vectors @ vectors.T).clamp_min(1e-8).sqrt()
    same = labels[:, None] == labels
    farthest = distances.masked_fill(~same, 0).amax(1)
    nearest = distances.masked_fill(same, torch.inf).amin(1)
    return functional.relu(farthest - nearest + margin).mean()


def contrastive(units: Tensor, labels: Tensor) -> Tensor:
    """The supervised contrastive loss: each of (N, D) unit vectors should pick its own vehicle's others."""
    positives = _without_self(labels[:, None] == labels).float()
    return functional.cross_entropy(_neighbour_logits(units), positives / positives.sum(1, keepdim=True))


def distillation(student: Tensor, teacher: Tensor) -> Tensor:
    """How differently two sets of N unit vectors rank their batch. Their dimensions may differ."""
    ours = _neighbour_logits(student, 2 * TEMPERATURE).log_softmax(1)
    theirs = _neighbour_logits(teacher, 2 * TEMPERATURE).log_softmax(1)
    return 4 * functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)


def _neighbour_logits(units: Tensor, temperature: float = TEMPERATURE) -> Tensor:
    return _without_self(units @ units.T / temperature)


def _without_self(square: Tensor) -> Tensor:
    others = ~torch.eye(len(square), dtype=torch.bool, device=square.device)
    return square[others].view(len(square), -1)
