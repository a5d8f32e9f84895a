"""Exact nearest neighbours by dot product, in bounded memory."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from vreid_infer.arrays import Vectors

SCORES_PER_BLOCK = 2**25


def score_rows(queries: Vectors, items: Vectors) -> Iterator[Vectors]:
    """Each query's scores against all the items."""
    block = max(1, SCORES_PER_BLOCK // max(1, len(items)))
    for start in range(0, len(queries), block):
        yield from queries[start : start + block] @ items.T


def best_first(scores: Vectors, floor: float) -> NDArray[np.intp]:
    """The positions of the scores from `floor` up, best first. Ties keep their order."""
    ahead = np.flatnonzero(scores >= floor)
    return ahead[np.argsort(-scores[ahead], kind="stable")]


def top_k(queries: Vectors, items: Vectors, k: int) -> tuple[NDArray[np.intp], Vectors]:
    """The rows and cosines of each unit query's min(k, len(items)) best unit items."""
    k = min(k, len(items))
    rows, best = np.empty((len(queries), k), np.intp), np.empty((len(queries), k), np.float32)
    if k:
        for q, scores in enumerate(score_rows(queries, items)):
            sample = scores[:: max(1, min(16, len(scores) // (64 * k)))]  # its kth best is a safe floor
            rows[q] = best_first(scores, np.partition(sample, -k)[-k])[:k]
            best[q] = scores[rows[q]]
    return rows, best.clip(-1, 1)
