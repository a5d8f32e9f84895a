"""Retrieval accuracy: mean average precision and the CMC curve."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vreid_infer.arrays import unit_rows
from vreid_infer.ranking import best_first, score_rows

AveragePrecision = Literal["mean", "trapezoid"]


@dataclass(frozen=True)
class Metrics:
    """Fractions, averaged over the queries that have a true match."""

    mAP: float
    cmc: NDArray[np.float64]  # cmc[k - 1] is Rank-k; one entry for each gallery item
    queries: int
    skipped: int  # queries with no true match in the gallery

    def rank(self, k: int) -> float:
        """The share of queries with a true match among their first k results."""
        return float(self.cmc[min(k, len(self.cmc)) - 1])


def evaluate(
    query: ArrayLike,
    gallery: ArrayLike,
    query_ids: ArrayLike,
    gallery_ids: ArrayLike,
    query_cameras: ArrayLike | None = None,
    gallery_cameras: ArrayLike | None = None,
    ap: AveragePrecision = "mean",
) -> Metrics:
    """Rank (G, D) gallery vectors for (Q, D) queries by cosine, and score the ranking.

    With cameras, gallery items of the query's own vehicle and camera are left out. Ties keep
    gallery order. `ap` is the mean of the precisions at the matches, or the trapezoid area under them.
    """
    if ap not in ("mean", "trapezoid"):
        raise ValueError(f"ap must be 'mean' or 'trapezoid', got {ap!r}")
    if (query_cameras is None) != (gallery_cameras is None):
        raise ValueError("expected cameras for both the queries and the gallery, or for neither")
    items = unit_rows(gallery, "gallery")
    queries = unit_rows(query, "query", items.shape[1])
    ids = _codes(query_ids, gallery_ids, len(queries), len(items), "ids")
    cameras = None
    if query_cameras is not None and gallery_cameras is not None:
        cameras = _codes(query_cameras, gallery_cameras, len(queries), len(items), "cameras")

    precisions, first_ranks = [], []
    for q, scores in enumerate(score_rows(queries, items)):
        matches = np.flatnonzero(ids[1] == ids[0][q])
        if cameras is not None:
            junk = cameras[1][matches] == cameras[0][q]
            scores[matches[junk]] = -np.inf
            matches = matches[~junk]
        if len(matches):
            ranks = np.flatnonzero(ids[1][best_first(scores, scores[matches].min())] == ids[0][q])
            first_ranks.append(ranks[0])
            precisions.append(_average_precision(ranks, ap))
    if not precisions:
        raise ValueError(
            "no query has a true match in the gallery. Check that both sides use the same ids, "
            "and that a vehicle is seen by more than one camera."
        )
    cmc = np.bincount(first_ranks, minlength=len(items)).cumsum() / len(first_ranks)
    return Metrics(float(np.mean(precisions)), cmc, len(precisions), len(queries) - len(precisions))


def _codes(
    query: ArrayLike, gallery: ArrayLike, queries: int, items: int, name: str
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Labels of any type as integers that both sides share."""
    sides = np.asarray(query), np.asarray(gallery)
    if sides[0].shape != (queries,) or sides[1].shape != (items,):
        raise ValueError(
            f"expected {queries} query and {items} gallery {name}, one for each vector, "
            f"got shapes {sides[0].shape} and {sides[1].shape}"
        )
    codes = np.unique(np.concatenate(sides), return_inverse=True)[1]
    return codes[:queries], codes[queries:]


def _average_precision(ranks: NDArray[np.intp], ap: AveragePrecision) -> float:
    found = np.arange(len(ranks))
    precision = (found + 1) / (ranks + 1)
    if ap == "trapezoid":
        precision = (precision + np.where(ranks > 0, found / np.maximum(ranks, 1), 1.0)) / 2
    return float(precision.mean())
