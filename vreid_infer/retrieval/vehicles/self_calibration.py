"""Finds a gallery's "no match" threshold without labels.

Sightings that one camera saw at once are certainly different vehicles, but they share their light and their
lane, so they score far higher than a later query's false matches do. They serve here to keep vehicles apart.
Each vehicle is then a stand-in for an absent one. Its best few rivals may be itself, unrecognised, so the
chance of a high score is extrapolated from the next ones, as an exponential tail in atanh of the cosine.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vreid_infer.models.calibration import MAX_SCORE, Calibration, allowed_share, require_rate, stretch
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.labels import Time
from vreid_infer.retrieval.nearest import score_blocks
from vreid_infer.retrieval.storage.settings import write_calibrations
from vreid_infer.retrieval.vehicles.grouping import Seen, label_sightings, read_seen
from vreid_infer.support.arrays import Indices
from vreid_infer.support.cores import thread_count
from vreid_infer.support.errors import InputError

Values = NDArray[np.float64]

MIN_VEHICLES = 30
MAX_STAND_INS = 2000
RIVALS = 13
DISTRUSTED = 2  # of the best rivals
LEVEL_RIVALS = 8  # down to this rank, they give a stand-in's level
TAIL_FACTOR = 0.93  # a tail is a little thinner than at those ranks
SAME_LIGHT_SECONDS = 60
SIZES = np.geomspace(1, 1e9, 46)  # of searches, at which the threshold is kept


class _Rivals(NamedTuple):
    """Of S stand-ins."""

    scores: Values  # (S, RIVALS) cosines of other vehicles, falling, and -inf where they run out
    among: Indices  # (S,) how many sightings those were chosen from


def calibrate_itself(
    gallery: Gallery,
    false_match_rate: float = 0.01,
    *,
    since: Time | None = None,
    threads: int | None = None,
    store: bool = True,
) -> Calibration:
    """Calibrate a gallery of 30 vehicles or more on its own sightings, so that searches can say "no match".

    Args:
        gallery: An open gallery.
        false_match_rate: The accepted chance that a search for an absent vehicle finds a match.
        since: Learns only from the sightings from this time on. Up to 500,000 can be used.
        threads: How many cores to use. By default, all.
        store: Whether to store the result in the gallery, in place of any earlier calibration.

    Returns:
        The `Calibration` for a query from any of its cameras, which can also be given to a watch list.
    """
    require_rate(false_match_rate)
    seen = read_seen(gallery, since=since)
    vehicles = label_sightings(seen, thread_count(threads)).sure
    if (count := len(np.unique(vehicles))) < MIN_VEHICLES:
        raise InputError(
            f"expected at least {MIN_VEHICLES} vehicles to calibrate on, got {count}. "
            "Index more, or calibrate on a larger gallery from the same model."
        )
    overall, within, across = (_fit(rivals, false_match_rate) for rivals in _rivals(seen, vehicles))
    if overall is None:
        raise InputError("expected vehicles that look different, but their vectors are all alike")
    if store:
        with gallery.records(write=True) as records:
            write_calibrations(records.db, overall, within, across)
    return overall


def _rivals(seen: Seen, vehicles: Indices) -> list[_Rivals]:
    """Among all sightings, among those of the stand-in's own camera, and among those of the others."""
    order = np.argsort(vehicles, kind="stable")  # all below is in this order, in which a vehicle is one run
    _, firsts, counts = np.unique(vehicles[order], return_index=True, return_counts=True)
    cameras, starts, _ = (column[order] for column in seen.presence)
    rng = np.random.default_rng(0)
    chosen = rng.permutation(len(firsts))[:MAX_STAND_INS]
    stand_ins = firsts[chosen] + rng.integers(counts[chosen])

    scores = np.full((3, len(chosen), RIVALS), -np.inf)
    among = np.zeros((3, len(chosen)), np.int64)
    for first, block in score_blocks(seen.units[order[stand_ins]], seen.units):
        for place, cosines in enumerate(block.take(order, axis=1), first):
            vehicle, own = chosen[place], stand_ins[place]
            is_own_camera = cameras == cameras[own]
            is_same_light = is_own_camera & (abs(starts - starts[own]) < SAME_LIGHT_SECONDS)
            is_rival = np.ones(len(order), bool)
            is_rival[firsts[vehicle] : firsts[vehicle] + counts[vehicle]] = False
            if is_same_light.sum() < is_own_camera.sum() / 2:  # or the footage is too short to have another
                is_rival &= ~is_same_light
            for kind, allowed in enumerate((is_rival, is_rival & is_own_camera, is_rival & ~is_own_camera)):
                by_vehicle = np.maximum.reduceat(np.where(allowed, cosines, -np.inf), firsts)
                scores[kind, place] = np.sort(np.partition(by_vehicle, -RIVALS)[-RIVALS:])[::-1]
                among[kind, place] = allowed.sum()
    return list(map(_Rivals, scores, among))


def _fit(rivals: _Rivals, rate: float) -> Calibration | None:
    """None if too few stand-ins have enough rivals."""
    usable = np.isfinite(rivals.scores[:, -1])
    if usable.sum() < MIN_VEHICLES / 2:
        return None
    stretched = stretch(rivals.scores[usable])
    # In an exponential tail, the gap below rank r is the tail's scale over r, on average.
    ranks = np.arange(1, RIVALS + 1)
    gaps = -np.diff(stretched) * ranks[:-1]
    tail = TAIL_FACTOR * float(gaps[:, DISTRUSTED:].mean())
    if tail < 1e-6:
        return None

    # A stand-in's level is the score that, by this tail, one rival would pass in a gallery of one item.
    log_counts = np.cumsum(1 / ranks) - 1 / ranks - np.euler_gamma  # expected, above each rank
    trusted = slice(DISTRUSTED, LEVEL_RIVALS)
    levels = (stretched + tail * log_counts)[:, trusted].mean(1) - tail * np.log(rivals.among[usable])

    # Every size shifts all levels alike, so one solution serves them all.
    for_one = _level_passed(levels, tail, rate)
    scores = np.tanh(for_one + tail * np.log(SIZES)).clip(-MAX_SCORE, MAX_SCORE)
    shares = [allowed_share(rate, size) for size in SIZES.tolist()]
    return Calibration(rate, tuple(shares), tuple(scores.tolist()), tail)


def _level_passed(levels: Values, tail: float, rate: float) -> float:
    """The bar that this share of stand-ins pass, if each expects exp((level - bar) / tail) above it."""
    low = float(levels.min()) - 5 * tail
    high = float(levels.max()) + (1 - math.log(rate)) * tail
    for _ in range(50):
        middle = (low + high) / 2
        passing = -np.expm1(-np.exp(((levels - middle) / tail).clip(max=50))).mean()
        low, high = (middle, high) if passing > rate else (low, middle)
    return high
