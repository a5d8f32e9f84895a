"""Learns from tracks alone a linear map under which a vehicle's vectors stay together, and scores one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vreid_infer.retrieval.whitening import inverse_root, within_covariance
from vreid_infer.support.arrays import Vectors, unit_rows

SHRINKAGES = 3.0, 1.0, 0.3, 0.1, 0.03  # the most cautious first, which wins a tie
FOLDS = 3


class LinearMap(NamedTuple):
    """Takes a (D,) centre out of vectors, and multiplies them by a (D, D) matrix."""

    centre: Vectors
    matrix: Vectors

    def apply(self, vectors: Vectors) -> Vectors:
        """The (N, D) unit vectors that these become."""
        return unit_rows((vectors - self.centre) @ self.matrix, "the adapted vectors")


def fit_map(tracks: Sequence[Vectors]) -> LinearMap:
    """The map for tracks of (n, D) unit vectors, each in order of time.

    It whitens the changes along a track. How far it trusts them is chosen by cross-validation.
    """
    scores = np.zeros(len(SHRINKAGES))
    for fold in range(FOLDS):
        known = [track for number, track in enumerate(tracks) if number % FOLDS != fold]
        for place, candidate in enumerate(_whitenings(known, SHRINKAGES)):
            scores[place] += end_precisions([candidate.apply(track) for track in tracks[fold::FOLDS]]).sum()
    return _whitenings(tracks, [SHRINKAGES[scores.argmax()]])[0]


def _whitenings(tracks: Sequence[Vectors], shrinkages: Sequence[float]) -> list[LinearMap]:
    centre = np.mean([track.mean(0) for track in tracks], 0)
    covariance = within_covariance(tracks)
    return [LinearMap(centre, inverse_root(covariance, one).astype(np.float32)) for one in shrinkages]


def end_precisions(tracks: Sequence[Vectors]) -> NDArray[np.float64]:
    """For each track, the AP of finding its last vector from its first, and the reverse."""
    firsts, lasts = (np.array([track[end] for track in tracks]) for end in (0, -1))
    cosines = firsts @ lasts.T
    ranks = [(scores >= scores.diagonal()[:, None]).sum(1) for scores in (cosines, cosines.T)]
    return np.asarray(np.mean(1 / np.array(ranks), 0))
