"""How boxes lie on each other. A box is x1, y1, x2, y2, and any further columns are ignored."""

import numpy as np
from numpy.typing import NDArray

BoxRows = NDArray[np.float64]


def areas(boxes: BoxRows) -> BoxRows:
    """The (N,) areas of N boxes."""
    return np.asarray((boxes[:, 2:4] - boxes[:, :2]).clip(0).prod(1))


def shared_areas(first: BoxRows, second: BoxRows) -> BoxRows:
    """The (N, M) areas that N boxes have in common with M others."""
    sides = np.minimum(first[:, None, 2:4], second[:, 2:4]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.asarray(sides.clip(0).prod(2))


def overlaps(first: BoxRows, second: BoxRows) -> BoxRows:
    """The (N, M) intersections over unions of N boxes with M others."""
    shared = shared_areas(first, second)
    return np.asarray(shared / (areas(first)[:, None] + areas(second) - shared + 1e-9))


def clipped(boxes: BoxRows, width: int, height: int) -> BoxRows:
    """The (N, 4) parts of boxes that lie within a frame."""
    return boxes[:, :4].clip(0, (width, height, width, height))


def stay_in_place(boxes: BoxRows) -> bool:
    """Whether each of one or more boxes is at least half the same as the first."""
    return bool(overlaps(boxes[:1], boxes).min() >= 0.5)
