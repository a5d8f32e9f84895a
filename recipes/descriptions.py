"""Finds the directions in SigLIP 2's vectors that say which vehicle it is, and not from where it is seen.

No training set at hand shows one vehicle from several sides. But SigLIP 2 puts a picture near its
description, and descriptions can be written for any side. So each of many vehicles is described in several
views and settings, and linear discriminant analysis keeps what tells vehicles apart and drops what varies.
"""

import random
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from vreid_infer.models.trunk import REPOSITORY, REVISION
from vreid_infer.retrieval.whitening import Matrix, inverse_root
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.caches import cached

COLOURS = (  # the commonest count twice
    *("white", "white", "black", "black", "silver", "silver", "grey", "dark grey", "dark blue", "blue"),
    *("light blue", "red", "dark red", "green", "yellow", "orange", "brown", "beige"),
)
VIEWS = (
    "front view",
    "rear view",
    "side view",
    "front three-quarter view",
    "rear three-quarter view",
    "seen from the front, headlights and grille",
    "seen from behind, tail lights and boot",
    "side profile, doors and wheels",
    "seen from above",
)
SETTINGS = (
    "a photo of a {}",
    "{}",
    "a blurry photo of a {}",
    "a {} parked on the street",
    "a {} driving on the road",
    "cctv image of a {}",
    "a {} at night",
    "a close-up of a {}",
    "a {} in a car park",
    "a used {} for sale",
    "a {} in bright sunlight",
    "a {} partly hidden behind another car",
)
COLOURS_EACH = 3
VIEWS_EACH = 3
TEXT_TOKENS = 64
SHRINKAGE = 2.0
EMPHASIS = 0.2  # the power of a direction's variance among vehicles that weights it


def described_directions(count: int, work: Path, also_varying: Matrix) -> Matrix:
    """A (768, count) projection of SigLIP 2's unit vectors, the most telling direction first.

    `also_varying` is a covariance to drop as well, in units of the descriptions' whole variance over views.
    """
    vectors = np.load(cached(work / "descriptions.npy", lambda out: np.save(out, _embed(_descriptions()))))
    vehicles = vectors.reshape(-1, VIEWS_EACH, vectors.shape[1]).astype(np.float64)
    deviations = (vehicles - vehicles.mean(1, keepdims=True)).reshape(vectors.shape)
    within = np.cov(deviations.T) * VIEWS_EACH / (VIEWS_EACH - 1)
    between = np.cov(vehicles.mean(1).T) - within / VIEWS_EACH

    whitening = inverse_root(within + np.trace(within) * also_varying, SHRINKAGE)
    variances, directions = np.linalg.eigh(whitening @ between @ whitening)
    best = np.argsort(-variances)[:count]
    projection: Matrix = whitening @ directions[:, best] * variances[best] ** EMPHASIS
    return projection


def _descriptions() -> list[str]:
    """Each run of `VIEWS_EACH` describes one vehicle."""
    names = []
    for line in Path(__file__).with_name("vehicle_names.txt").read_text().splitlines():
        make, models = line.split(":")
        names += [f"{make} {model.strip()}" for model in models.split(",")]
    rng = random.Random(0)
    descriptions = []
    for name in names * COLOURS_EACH:
        vehicle = f"{rng.choice(COLOURS)} {name}"
        for view in rng.sample(VIEWS, VIEWS_EACH):
            descriptions.append(f"{rng.choice(SETTINGS).format(vehicle)}, {view}".lower())
    return descriptions


def _embed(descriptions: list[str]) -> Vectors:
    from transformers import AutoTokenizer, SiglipTextModel

    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY, revision=REVISION)
    tower = SiglipTextModel.from_pretrained(REPOSITORY, revision=REVISION)
    tokens = tokenizer(descriptions, padding="max_length", max_length=TEXT_TOKENS, return_tensors="pt")
    with torch.no_grad():
        pooled = [tower(batch).pooler_output for batch in tqdm(tokens.input_ids.split(8), disable=None)]
    return torch.nn.functional.normalize(torch.cat(pooled)).numpy()
