"""An evaluation's CMC and ROC curves, laid out in a unit square for the page to draw."""

import math
from typing import NamedTuple

import numpy as np

from vreid_infer.retrieval.metrics import Metrics, Shares

CMC_RANKS = 20
ROC_DECADES = 4
ROC_POINTS = 200

Ticks = list[tuple[float, str]]  # a place from 0 to 1, and its label


class Chart(NamedTuple):
    """One curve with its axes."""

    title: str
    axis: str  # the horizontal one's name
    points: list[tuple[float, float]]
    ticks: Ticks  # horizontal
    levels: Ticks  # vertical


def charts_of(metrics: Metrics) -> list[Chart]:
    """The CMC and the ROC chart of an evaluation."""
    return [_cmc_chart(metrics), _roc_chart(metrics)]


def _cmc_chart(metrics: Metrics) -> Chart:
    ranks = np.arange(1, CMC_RANKS + 1)
    places = (ranks - 1) / (CMC_RANKS - 1)
    shares = np.array([metrics.rank(rank) for rank in ranks.tolist()])
    ticks = [((rank - 1) / (CMC_RANKS - 1), str(rank)) for rank in (1, 5, 10, 15, 20)]
    return _chart("CMC: queries with a true match", "rank", places, shares, ticks)


def _roc_chart(metrics: Metrics) -> Chart:
    wrong, right = metrics.roc
    places = np.linspace(0, 1, ROC_POINTS)
    wrong_shares = 10 ** (ROC_DECADES * (places - 1))
    right_shares = right[np.searchsorted(wrong, wrong_shares, "right") - 1]
    ticks = [(n / ROC_DECADES, f"{10.0 ** (n - ROC_DECADES):g}") for n in range(ROC_DECADES + 1)]
    title = f"ROC: true pairs accepted (AUC {metrics.auc:.4f})"
    return _chart(title, "share of wrong pairs accepted", places, right_shares, ticks)


def _chart(title: str, axis: str, places: Shares, shares: Shares, ticks: Ticks) -> Chart:
    """The vertical axis starts at a round share below the curve's lowest point."""
    low = min(math.floor(10 * shares.min()), 9) / 10
    heights = (shares - low) / (1 - low)
    points = list(zip(places.tolist(), heights.tolist(), strict=True))
    levels = [(height, f"{low + (1 - low) * height:.0%}") for height in (0.0, 0.5, 1.0)]
    return Chart(title, axis, points, ticks, levels)
