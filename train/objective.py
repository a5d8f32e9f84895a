"""A network with its training-only parts, as one module that turns a batch into a loss."""

import torch
from torch import Tensor, nn

from vreid_infer.train import losses
from vreid_infer.train.network import Network
from vreid_infer.train.settings import Recipe


class Objective(nn.Module):
    def __init__(self, network: Network, classes: int, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.classifier = nn.Linear(network.info.dim, classes, bias=False)
        nn.init.normal_(self.classifier.weight, std=0.001)

    def forward(self, pixels: Tensor, labels: Tensor, taught: Tensor | None = None) -> Tensor:
        """Eq. 13 and the optional terms. `taught` holds a teacher's vectors for the same pictures."""
        recipe = self.recipe
        vectors = self.network.embedding(pixels)
        with torch.autocast(pixels.device.type, enabled=False):
            units = nn.functional.normalize(vectors, dim=1)
            real = labels < self.classifier.out_features  # repainted vehicles have no class
            loss = recipe.identity_weight * nn.functional.cross_entropy(self.classifier(vectors[real]), labels[real])
            if recipe.triplet_weight:
                loss = loss + recipe.triplet_weight * losses.batch_hard_triplet(units, labels)
            if recipe.contrastive_weight:
                loss = loss + recipe.contrastive_weight * losses.contrastive(units, labels)
            if taught is not None:
                loss = loss + recipe.distill_weight * losses.distillation(units, taught)
        return loss
