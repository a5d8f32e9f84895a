"""Scores for tracks and for groups."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from vreid_infer.pixels.overlaps import BoxRows, overlaps


def read_mot(file: Path) -> BoxRows:
    """Rows of frame, id, x1, y1, x2, y2."""
    rows = np.loadtxt(file, delimiter=",", ndmin=2)[:, :6]
    rows[:, 4:] += rows[:, 2:4]
    return rows


def idf1(clips: Iterable[tuple[BoxRows, BoxRows]]) -> float:
    """Ristani et al.'s IDF1 at an overlap of 0.5, over the true and the found rows of several clips."""
    matched = total = 0
    for truth, found in clips:
        shared = np.zeros((int(truth[:, 1].max()) + 1, int(found[:, 1].max(initial=0)) + 1))
        for frame in np.unique(found[:, 0]):
            true_now, found_now = truth[truth[:, 0] == frame], found[found[:, 0] == frame]
            rows, columns = np.nonzero(overlaps(true_now[:, 2:], found_now[:, 2:]) >= 0.5)
            np.add.at(shared, (true_now[rows, 1].astype(int), found_now[columns, 1].astype(int)), 1)
        matched += shared[linear_sum_assignment(shared, maximize=True)].sum()
        total += len(truth) + len(found)
    return 2 * matched / total


def pairwise_f1(groups: Sequence[Sequence[Hashable]]) -> float:
    """For groups that each list the true vehicles of their members."""

    def pairs(counts: Iterable[int]) -> int:
        return sum(count * (count - 1) // 2 for count in counts)

    right = sum(pairs(Counter(group).values()) for group in groups)
    true = pairs(Counter(vehicle for group in groups for vehicle in group).values())
    return 2 * right / (true + pairs(map(len, groups)))
