"""Fits large's own parts into WORK/large.safetensors. SigLIP 2 and small stay as they are.

Both parts have closed forms. Gradient descent on these tracks would learn to trust small alone, since none of
them shows a vehicle from another side.
"""

import random

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from recipes.descriptions import described_directions
from recipes.sources import Sources, side_of, sources_from_command_line
from recipes.trunk_vectors import LARGE, pretrained_large, trunk_vectors
from vreid_infer import Embedder, Sample
from vreid_infer.datasets.dataset import by_vehicle
from vreid_infer.datasets.trained_on import PROVENANCE_KEY, marks_for
from vreid_infer.models.named import SMALL
from vreid_infer.models.trunk import REPOSITORY, REVISION
from vreid_infer.retrieval.whitening import Matrix, within_covariance
from vreid_infer.support.arrays import Vectors
from vreid_infer.train.models.checkpoint import load_checkpoint, save_checkpoint
from vreid_infer.train.models.fused import DETAIL

TRACKS = 700
CLASSIFIED_CROPS = 1000
CHANGE_WEIGHTS = 4.0, 1.0  # of what varies between two cameras in twocam, and along a track
EVEN_SIDE = 44  # pixels; where the gate is half open
LOGIT_PER_HALVING = 3.0
LOGIT_RANGE = -4.0, 3.0
CLASSIFIED_SIDE = 64  # those crops were enlarged to 100
TWO_WHEELED = "motorcycle", "bike"  # start the ids in twocam and in the classified crops
RIDGE = 1.0


def _pairs(data: Sources) -> list[list[Sample]]:
    """For twocam and for the tracks, a list in which each two crops show one vehicle."""
    twocam = [crops for _, crops in sorted(by_vehicle(data.twocam).items())]
    tracks = random.Random(0).sample([crops for _, crops in sorted(by_vehicle(data.tracks).items())], TRACKS)
    return [[crops[end] for crops in origin for end in (0, -1)] for origin in (twocam, tracks)]


def _changes_between_pictures(pairs: list[list[Sample]], data: Sources) -> Matrix:
    """How SigLIP 2's vector differs between two crops of a vehicle. Each origin adds its weight."""
    covariances = []
    for crops, weight in zip(pairs, CHANGE_WEIGHTS, strict=True):
        vectors = trunk_vectors([crop.path for crop in crops], data.work)
        covariance = within_covariance(np.split(vectors, len(vectors) // 2))
        covariances.append(weight * covariance / np.trace(covariance))
    return np.asarray(sum(covariances))


def _wanted_logit(sample: Sample, side: float) -> float:
    """High where SigLIP 2 fails: on motorcycles, and on crops of few pixels."""
    if sample.vehicle.startswith(TWO_WHEELED):
        return LOGIT_RANGE[1]
    return float(np.clip(LOGIT_PER_HALVING * np.log2(EVEN_SIDE / side), *LOGIT_RANGE))


def _ridge_regression(features: Vectors, targets: NDArray[np.float64]) -> tuple[Matrix, Matrix]:
    """The (D, 1) weights and the bias."""
    mean = features.mean(0, dtype=np.float64)
    centred = features - mean
    weights = np.linalg.solve(centred.T @ centred + RIDGE * np.eye(len(mean)), centred.T @ targets[:, None])
    return weights, targets.mean() - mean @ weights


def _fill(layer: nn.Linear, weights: Matrix, bias: Matrix) -> None:
    layer.load_state_dict({"weight": torch.tensor(weights.T.copy()), "bias": torch.tensor(bias)})


def main() -> None:
    """Fit the projection and the gate, and write the checkpoint."""
    data = sources_from_command_line(__doc__)
    pairs = _pairs(data)
    paired = [crop for crops in pairs for crop in crops]
    classified = random.Random(0).sample(data.classified, CLASSIFIED_CROPS)
    files = [crop.path for crop in (*paired, *classified)]
    pooled = trunk_vectors(files, data.work)
    details = Embedder(SMALL.file, "cpu").embed(files)

    network = pretrained_large()
    network.detail.load_state_dict(load_checkpoint(SMALL.file).state_dict())

    directions = described_directions(
        LARGE.dim - DETAIL.dim, data.work, _changes_between_pictures(pairs, data)
    )
    _fill(network.kind, directions, -pooled.mean(0) @ directions)

    logits = [_wanted_logit(crop, side_of(crop)) for crop in paired]
    logits += [_wanted_logit(crop, CLASSIFIED_SIDE) for crop in classified]
    _fill(network.gate, *_ridge_regression(np.hstack([pooled, details]), np.array(logits)))

    provenance = {
        "recipe": "recipes.fit_large",
        "trunk": f"{REPOSITORY}@{REVISION}",
        "detail": SMALL.fingerprint,
        PROVENANCE_KEY: marks_for(data.twocam),
    }
    save_checkpoint(network, data.work / "large.safetensors", provenance)


if __name__ == "__main__":
    main()
