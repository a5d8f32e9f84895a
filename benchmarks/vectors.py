"""Vectors to rank: synthetic clusters, or small-1's 512-d embeddings of real crops."""

import cv2
import numpy as np

from benchmarks.options import Options
from vreid_infer import Embedder
from vreid_infer.support.arrays import Indices, Vectors, unit_rows
from vreid_infer.train.augment import distort, repaint

DIM, CHUNK = 512, 50_000
REAL_VIEWS = 13_257


def clustered(count: int, per_vehicle: int) -> tuple[Vectors, Indices]:
    """Vehicles around 200 makes, and sightings around vehicles, with a fading spectrum."""
    rng = np.random.default_rng(0)
    fade = 1 / np.sqrt(8 + np.arange(DIM, dtype=np.float32))
    basis = fade[:, None] * np.linalg.qr(rng.standard_normal((DIM, DIM), np.float32))[0]
    vehicles = count // per_vehicle
    makes = rng.standard_normal((200, DIM), np.float32)[rng.integers(0, 200, vehicles)]
    centres, ids = makes + rng.standard_normal((vehicles, DIM), np.float32), rng.integers(0, vehicles, count)
    rows = np.empty((count, DIM), np.float32)
    for start in range(0, count, CHUNK):
        own = centres[ids[start : start + CHUNK]]
        rows[start : start + CHUNK] = unit_rows(
            (own + 1.5 * rng.standard_normal(own.shape, np.float32)) @ basis, ""
        )
    return rows, ids


def real(options: Options, count: int) -> tuple[Vectors, Indices]:
    """Embeddings of 13,257 distorted views of 200 vehicles; for more, of every vehicle in several paints.

    Embedding a million takes an hour, so past that number each is a random blend of three real ones.
    """
    rng, samples = np.random.default_rng(0), options.data.samples()
    views = options.size(REAL_VIEWS, 100)
    names, vehicle = np.unique([sample.vehicle for sample in samples], return_inverse=True)
    images = [cv2.resize(cv2.imread(str(sample.path)), (96, 96)) for sample in samples]
    picks = rng.choice(np.flatnonzero(vehicle < (200 if count <= views else len(names))), views)
    paints = rng.integers(0, 1 if count <= views else 4, views)
    painted = (
        repaint(images[n], np.random.default_rng([vehicle[n], p])) if p else images[n]
        for n, p in zip(picks, paints, strict=True)
    )
    seen = Embedder("small-1", "cpu").embed(distort(image, rng, 1) for image in painted)
    if count <= views:
        return seen[:count], vehicle[picks[:count]]
    rows, main = np.empty((count, DIM), np.float32), rng.integers(0, views, count)
    for start in range(0, count, CHUNK):
        blend = seen[main[start : start + CHUNK]]
        for _ in range(2):
            blend += (
                rng.uniform(0, 0.5, (len(blend), 1)).astype(np.float32)
                * seen[rng.integers(0, views, len(blend))]
            )
        rows[start : start + CHUNK] = unit_rows(blend, "")
    return rows, vehicle[picks[main]]
