"""A network with its training-only parts, as one module that turns a batch into a loss."""

from torch import Tensor, nn
from torch.nn import functional

from vreid_infer.train import losses
from vreid_infer.train.match import SiameseMatch
from vreid_infer.train.models.network import Network, full_precision
from vreid_infer.train.settings import Recipe


class Objective(nn.Module):
    """A network with the classifier and the match head that its recipe's losses need."""

    def __init__(self, network: Network, classes: int, recipe: Recipe) -> None:
        super().__init__()
        self.network = network
        self.recipe = recipe
        self.classifier = nn.Linear(network.info.dim, classes, bias=False) if recipe.identity_weight else None
        if self.classifier:
            nn.init.normal_(self.classifier.weight, std=0.01 if recipe.identity_loss == "arcface" else 0.001)
        self.match = SiameseMatch(network.channels[-1]) if recipe.match_weight else None

    def forward(self, pixels: Tensor, labels: Tensor, taught: Tensor | None = None) -> Tensor:
        """The weighted sum of the losses. `taught` holds a teacher's vectors for the same pictures."""
        recipe = self.recipe
        vectors, views = self.network.analyse(pixels)
        with full_precision(vectors):
            units = functional.normalize(vectors, dim=1)
            loss = vectors.new_zeros(())
            if self.classifier:
                loss = loss + recipe.identity_weight * self._identity(self.classifier, vectors, labels)
            if recipe.triplet_weight:
                loss = loss + recipe.triplet_weight * losses.batch_hard_triplet(units, labels)
            if self.match:
                loss = loss + recipe.match_weight * self.match(views["last"].float(), units, labels)
            if recipe.contrastive_weight:
                loss = loss + recipe.contrastive_weight * losses.contrastive(units, labels)
            if taught is not None:
                loss = loss + recipe.distill_weight * losses.distillation(units, taught)
        return loss

    def _identity(self, classifier: nn.Linear, vectors: Tensor, labels: Tensor) -> Tensor:
        real = labels < classifier.out_features  # repainted vehicles have no class
        vectors = functional.dropout(vectors[real], self.recipe.dropout, self.training)
        labels = labels[real]
        if self.recipe.identity_loss == "arcface":
            logits = losses.arcface_logits(functional.normalize(vectors, dim=1), classifier.weight, labels)
        else:
            logits = classifier(vectors)
        return functional.cross_entropy(logits, labels, label_smoothing=self.recipe.label_smoothing)
