"""Decides which detection continues which trail."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from vreid_infer.ingest.tracking.shots import Shot
from vreid_infer.ingest.tracking.trail import Trail
from vreid_infer.pixels.overlaps import BoxRows, areas, overlaps
from vreid_infer.support.arrays import Pixels, Vectors

Pairs = list[tuple[int, int]]  # the places of a trail and of a detection
Embed = Callable[[list[Pixels]], Vectors]

WEAK_SCORE = 0.3
MIN_OVERLAP = 0.2
MIN_OVERLAP_IF_WEAK = 0.45
MIN_LIKENESS = 0.2  # of consecutive looks
SCORE_WEIGHT = 0.5
SURE_TRAIL_BONUS = 0.3

MAX_SIZE_RATIO = 2.0
MAX_REACH = 3.0  # in a vehicle's own sizes
NEW_TRAIL_SPEED = 12.0  # in sizes a second, by which a trail without a speed may be off
KNOWN_TRAIL_SPEED = 1.0


def by_position(trails: Sequence[Trail], expected: BoxRows, shots: Sequence[Shot], found: BoxRows) -> Pairs:
    """Pair trails with the detections that lie where they are `expected`, and look as they last did."""
    if not trails or not shots:
        return []
    scores = found[:, 4]
    overlap = overlaps(expected, found)
    likeness = np.array([trail.look for trail in trails]) @ np.array([shot.look for shot in shots]).T
    is_near = overlap > np.where(scores < WEAK_SCORE, MIN_OVERLAP_IF_WEAK, MIN_OVERLAP)
    bonus = SURE_TRAIL_BONUS * np.array([[bool(trail.id)] for trail in trails])
    merits = overlap + likeness + SCORE_WEIGHT * scores + bonus
    return _best_pairs(merits, is_near & (likeness > MIN_LIKENESS))


def by_appearance(
    trails: Sequence[Trail], shots: Sequence[Shot], time: float, embed: Embed, min_cosine: float
) -> Pairs:
    """Pair trails with detections that they could have reached, and that the small model takes for them.

    Only the crops of such pairs are embedded.
    """
    if not trails or not shots:
        return []
    is_reachable = _reachable(trails, np.array([shot.box for shot in shots]), time)
    rows = np.flatnonzero(is_reachable.any(1))
    columns = np.flatnonzero(is_reachable.any(0))
    if not len(rows):
        return []
    crops = [trails[row].shots[0].crop for row in rows.tolist()]
    crops += [shots[column].crop for column in columns.tolist()]
    of_trails, of_shots = np.split(embed(crops), [len(rows)])
    cosines = np.zeros(is_reachable.shape)
    cosines[np.ix_(rows, columns)] = of_trails @ of_shots.T
    return _best_pairs(cosines, is_reachable & (cosines >= min_cosine))


def _reachable(trails: Sequence[Trail], boxes: BoxRows, time: float) -> NDArray[np.bool_]:
    expected = np.array([trail.motion.box_at(time) for trail in trails])
    sizes = np.sqrt(areas(expected))[:, None] + 1e-9
    speeds = np.array([NEW_TRAIL_SPEED if trail.detections == 1 else KNOWN_TRAIL_SPEED for trail in trails])
    gaps = np.array([time - trail.motion.time for trail in trails])
    reaches = np.minimum(MAX_REACH, 0.5 + speeds * gaps)[:, None] * sizes

    shifts = expected[:, None] - boxes
    distances = np.linalg.norm(shifts[..., :2] + shifts[..., 2:], axis=2) / 2
    ratios = np.sqrt(areas(boxes)) / sizes
    return np.asarray((distances <= reaches) & (ratios < MAX_SIZE_RATIO) & (ratios > 1 / MAX_SIZE_RATIO))


def _best_pairs(merits: BoxRows, allowed: NDArray[np.bool_]) -> Pairs:
    rows, columns = linear_sum_assignment(merits * allowed, maximize=True)
    return [pair for pair in zip(rows.tolist(), columns.tolist(), strict=True) if allowed[pair]]
