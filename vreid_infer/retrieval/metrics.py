"""Retrieval accuracy in bounded memory: mAP, CMC, mINP and ROC."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vreid_infer import _native
from vreid_infer.retrieval.nearest import score_blocks
from vreid_infer.retrieval.reranking import K1, K2, LAMBDA, reranked_scores
from vreid_infer.support.arrays import Indices, checked_rows, unit_rows
from vreid_infer.support.checks import is_missing, require_choice, require_number
from vreid_infer.support.cores import thread_count
from vreid_infer.support.errors import InputError

AveragePrecision = Literal["mean", "trapezoid"]
Shares = NDArray[np.float64]


@dataclass(frozen=True)
class Metrics:
    """What `evaluate` measured. Accuracies are fractions, averaged over the queries that have a true match.

    Attributes:
        ap: The formula of `mAP`: "mean" or "trapezoid".
        mAP_mean: The mean of the precisions at a query's true matches.
        mAP_trapezoid: The trapezoid area under those precisions, as VeRi's scorer has it.
        mINP: The precision at a query's last true match.
        cmc: One entry for each gallery item; `cmc[k - 1]` is Rank-k.
        query_aps: The mean of the precisions of each query that was scored, in their order.
        queries: How many queries were scored.
        skipped: How many were not, for having no true match in the gallery.
        junk: How many pairs of one vehicle and one camera were ignored.
        right: The pairs of one vehicle, counted in 4,096 equal bins of their cosine from -1 to 1.
        wrong: The same for pairs of two vehicles, which is what `Calibration.fit` takes.
    """

    ap: AveragePrecision
    mAP_mean: float
    mAP_trapezoid: float
    mINP: float
    cmc: Shares
    query_aps: Shares
    queries: int
    skipped: int
    junk: int
    right: Indices
    wrong: Indices

    @property
    def mAP(self) -> float:
        """The mean average precision, from 0 to 1, by the formula `ap`."""
        return self.mAP_mean if self.ap == "mean" else self.mAP_trapezoid

    def rank(self, k: int) -> float:
        """The share of queries with a true match among their first k results."""
        require_number("k", k, 1, math.inf, whole=True)
        return float(self.cmc[min(k, len(self.cmc)) - 1])

    @property
    def roc(self) -> tuple[Shares, Shares]:
        """The shares of wrong and of right pairs that are accepted, as the threshold falls."""
        return _accepted_shares(self.wrong), _accepted_shares(self.right)

    @property
    def auc(self) -> float:
        """The area under the ROC curve: 1 if every right pair outscores every wrong one."""
        wrong, right = self.roc
        return float(np.diff(wrong) @ (right[1:] + right[:-1]) / 2) if self.wrong.any() else 1.0


def evaluate(
    query: ArrayLike,
    gallery: ArrayLike,
    query_ids: ArrayLike,
    gallery_ids: ArrayLike,
    query_cameras: ArrayLike | None = None,
    gallery_cameras: ArrayLike | None = None,
    ap: AveragePrecision = "mean",
    *,
    rerank: bool = False,
) -> Metrics:
    """Rank a gallery by cosine for each query, and score the rankings. Ties keep gallery order.

    Args:
        query: (Q, D) vectors of any length.
        gallery: (G, D) vectors from the same model.
        query_ids: Q vehicle labels, as numbers or text.
        gallery_ids: G vehicle labels of the same kind.
        query_cameras: Q camera labels. With them, a query ignores its own vehicle in its own camera.
        gallery_cameras: G camera labels, to be given together with the queries'.
        ap: "mean" for the mean of the precisions at the matches, or "trapezoid" for the area under them.
        rerank: Whether to rank by k-reciprocal distance instead.

    Returns:
        `Metrics`, with mAP, Rank-k and the rest as fractions from 0 to 1.
    """
    require_choice("ap", ap, ("mean", "trapezoid"))
    if (query_cameras is None) != (gallery_cameras is None):
        raise InputError("expected cameras for both the queries and the gallery, or for neither")
    items, lengths = checked_rows(gallery, "gallery")  # not normalised, which would copy it
    queries = unit_rows(query, "query", items.shape[1])
    sizes = len(queries), len(items)
    own_items = _OwnItems(*_codes(query_ids, gallery_ids, sizes, "ids"))
    cameras = None if query_cameras is None else _codes(query_cameras, gallery_cameras, sizes, "cameras")

    threads = thread_count(None)
    scales = np.reciprocal(lengths)
    if rerank:
        blocks = reranked_scores(queries, items * scales[:, None], K1, K2, LAMBDA, threads)
        scales = np.ones_like(scales)
    else:
        blocks = score_blocks(queries, items)

    summaries = [np.empty((4, 0))]
    histograms = np.zeros((2, _native.SCORE_BINS), np.int64)
    junk = 0
    for first, scores in blocks:
        starts, owners, own = own_items.of(first, len(scores))
        ignored = cameras[0][owners] == cameras[1][own] if cameras else np.zeros(len(own), bool)
        places, *counts = _native.count_ranks(scores, scales, starts, own, ignored, threads)
        summaries.append(_summarise(owners[~ignored], places[~ignored], len(items)))
        histograms += counts
        junk += int(ignored.sum())

    mean_aps, trapezoid_aps, last_precisions, first_places = np.hstack(summaries)
    scored = len(first_places)
    if not scored:
        raise InputError(
            "no query has a true match in the gallery. Check that both sides use the same ids, "
            "and that a vehicle is seen by more than one camera."
        )
    return Metrics(
        ap=ap,
        mAP_mean=float(mean_aps.mean()),
        mAP_trapezoid=float(trapezoid_aps.mean()),
        mINP=float(last_precisions.mean()),
        cmc=np.bincount(first_places.astype(int), minlength=len(items)).cumsum() / scored,
        query_aps=mean_aps,
        queries=scored,
        skipped=len(queries) - scored,
        junk=junk,
        right=histograms[0],
        wrong=histograms[1],
    )


def average(results: Sequence[Metrics]) -> Metrics:
    """The mean of several draws of one protocol."""
    means = {
        name: np.mean([getattr(r, name) for r in results], 0)
        for name in ("mAP_mean", "mAP_trapezoid", "mINP", "cmc")
    }
    counts = {
        name: np.sum([getattr(r, name) for r in results], 0) // len(results) for name in ("right", "wrong")
    }
    return replace(results[0], **means, **counts)


def _accepted_shares(bins: Indices) -> Shares:
    return np.asarray(np.append(0, bins[::-1].cumsum()) / max(1, bins.sum()))


class _OwnItems:
    """Finds the gallery items of each query's vehicle."""

    def __init__(self, query_ids: Indices, gallery_ids: Indices) -> None:
        self._order = np.argsort(gallery_ids, kind="stable")
        sorted_ids = gallery_ids[self._order]
        self._low = np.searchsorted(sorted_ids, query_ids, "left")
        self._high = np.searchsorted(sorted_ids, query_ids, "right")

    def of(self, first: int, count: int) -> tuple[Indices, Indices, Indices]:
        """For some queries: where each one's pairs start, and each pair's query and item."""
        low = self._low[first : first + count]
        sizes = self._high[first : first + count] - low
        starts = np.append(0, sizes.cumsum())
        own = self._order[np.repeat(low - starts[:-1], sizes) + np.arange(starts[-1])]
        return starts, np.repeat(np.arange(first, first + count), sizes), own


def _summarise(owners: Indices, places: Indices, items: int) -> Shares:
    """Both APs, the last precision and the first place of each query that has matches."""
    if not len(owners):
        return np.empty((4, 0))
    places = np.sort(owners * items + places) - owners * items
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    sizes = np.diff(starts, append=len(owners))
    found = np.arange(len(owners)) - np.repeat(starts, sizes)
    after = (found + 1) / (places + 1)  # the precisions with and without each match
    before = np.where(places > 0, found / np.maximum(places, 1), 1.0)
    mean = np.add.reduceat(after, starts) / sizes
    trapezoid = np.add.reduceat((after + before) / 2, starts) / sizes
    return np.stack([mean, trapezoid, after[starts + sizes - 1], places[starts]])


def _codes(query: Any, gallery: Any, sizes: tuple[int, int], name: str) -> tuple[Indices, Indices]:
    """Labels of any type as integers that both sides share."""
    shapes = np.shape(query), np.shape(gallery)
    if shapes != (sizes[:1], sizes[1:]):
        raise InputError(
            f"expected {sizes[0]} query and {sizes[1]} gallery {name}, one for each vector, "
            f"got shapes {shapes[0]} and {shapes[1]}"
        )
    # As Python's own values, since NumPy would round large integers to give both sides one type.
    labels = [*_plain_labels(query, name), *_plain_labels(gallery, name)]
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    if any(is_missing(label) or label == "" for label in numbers):
        raise InputError(f"expected {name} for all vectors, got some that are missing. Leave those out.")
    if len({isinstance(label, str) for label in numbers}) > 1:
        raise InputError(f"expected {name} that are all text or all numbers, got both. Convert them to one.")
    codes = np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))
    return codes[: sizes[0]], codes[sizes[0] :]


def _plain_labels(labels: Any, name: str) -> list[Any]:
    if isinstance(labels, (list, tuple)):
        plain = [label.item() if hasattr(label, "item") else label for label in labels]
        floats = np.array([label for label in plain if isinstance(label, float)])
    else:
        floats = np.asarray(labels)
        plain = floats.tolist()
    if floats.dtype.kind == "f" and (np.spacing(np.abs(floats)) > 1).any():
        raise InputError(
            f"expected exact {name}, got {floats.dtype} values too large to tell neighbours apart. "
            "Read them as integers or as text."
        )
    return plain
