"""Prepares vectors for grouping: takes out what each camera adds to them, and lists their neighbours."""

import numpy as np

from vreid_infer import _native
from vreid_infer.retrieval.nearest import nearest_rows
from vreid_infer.support.arrays import Indices, Vectors, unit_rows

NEIGHBOURS = 16
SAMPLE = 2000
REPEAT_COSINE = 0.6  # above it, sightings share their weight in a mean, as those of a parked car must
PRIOR_SIGHTINGS = 3  # a mean of this many is trusted by half
PROJECT_FROM = 20_000  # items
PROJECTED_DIM = 128
SHORTLIST = 24  # found in those dimensions, and scored in all
ROWS_AT_ONCE = 8192


def centre_by_camera(units: Vectors, cameras: Indices) -> None:
    """Take each camera's mean out of its (N, D) unit vectors, in place, and scale them to 1 again."""
    overall = _cautious_mean(units, np.arange(len(units)), np.zeros(units.shape[1], np.float32))
    order = np.argsort(cameras, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(cameras[order])) + 1):
        mean = _cautious_mean(units, rows, overall)
        for start in range(0, len(rows), ROWS_AT_ONCE):
            part = rows[start : start + ROWS_AT_ONCE]
            units[part] = unit_rows(units[part] - mean, "the centred vectors")


def neighbours_of(units: Vectors, threads: int) -> Indices:
    """For each of (N, D) unit vectors, the nearest rows, its own among them. Exact unless N is large."""
    count, dim = units.shape
    if count < PROJECT_FROM or dim <= PROJECTED_DIM:
        return nearest_rows(units, units, NEIGHBOURS + 1, threads).ids
    sample = units[:: count // (4 * SAMPLE)]
    _, directions = np.linalg.eigh(sample.T @ sample)
    projected = unit_rows(units @ directions[:, -PROJECTED_DIM:] + 1e-9, "the projected vectors")
    rough = nearest_rows(projected, projected, SHORTLIST, threads).ids
    owners = np.repeat(np.arange(count), rough.shape[1])
    cosines = _native.pair_dots(units, owners, units, rough.ravel(), threads).reshape(rough.shape)
    return np.take_along_axis(rough, np.argsort(-cosines, 1)[:, : NEIGHBOURS + 1], 1)


def _cautious_mean(units: Vectors, rows: Indices, prior: Vectors) -> Vectors:
    sample = units[rows[:: 1 + len(rows) // SAMPLE]]
    repeats = ((sample @ sample.T - REPEAT_COSINE) / (1 - REPEAT_COSINE)).clip(0) ** 2
    weights = 1 / repeats.sum(1)
    mean = (weights @ sample + PRIOR_SIGHTINGS * prior) / (weights.sum() + PRIOR_SIGHTINGS)
    return np.asarray(mean, np.float32)
