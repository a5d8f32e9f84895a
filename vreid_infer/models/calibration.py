"""Which score means "the same vehicle", for a gallery of any size.

Each item is one more chance of a false match, so the threshold rises with the gallery. A
calibration keeps the upper tail of the scores of different vehicles, and search reads it there.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from vreid_infer.support.arrays import Indices
from vreid_infer.support.checks import require_number
from vreid_infer.support.errors import InputError

MIN_PAIRS = 1000
MIN_ABOVE = 10  # pairs that must lie above a score for their share to count as measured
TAIL_PAIRS, POINTS = 100, 32


@dataclass(frozen=True)
class Calibration:
    false_match_rate: float  # the chance that a search for an absent vehicle finds a match
    shares: tuple[float, ...]  # of wrong pairs, falling,
    scores: tuple[float, ...]  # that score above these
    tail: float  # beyond them, atanh(score) rises by this for each factor e in the share

    def __post_init__(self) -> None:
        require_number("the false-match rate", self.false_match_rate, 1e-12, 1 - 1e-12)
        require_number("the tail", self.tail, -1e-9, 100)
        for share, score in zip(self.shares, self.scores, strict=True):
            require_number("a share", share, 1e-30, 1 + 1e-9)
            require_number("a score", score, -1 + 1e-9, 1)
        if not self.shares or np.any(np.diff(self.shares) > 0) or np.any(np.diff(self.scores) < 0):
            raise InputError("expected falling shares with rising scores")

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Calibration":
        return cls(
            fields["false_match_rate"], tuple(fields["shares"]), tuple(fields["scores"]), fields["tail"]
        )

    @classmethod
    def fit(cls, wrong: Indices, false_match_rate: float) -> "Calibration":
        """From `Metrics.wrong`, the score histogram of pairs of different vehicles."""
        if not 0 < false_match_rate < 1:
            raise InputError(
                f"expected a false-match rate between 0 and 1, such as 0.01, got {false_match_rate}"
            )
        if (pairs := int(wrong.sum())) < MIN_PAIRS:
            raise InputError(
                f"expected {MIN_PAIRS} pairs of different vehicles, got {pairs}. Label more vehicles."
            )
        tops = 1 - 2 * np.arange(len(wrong)) / len(wrong)  # each bin's upper edge, from the best down
        above = wrong[::-1].cumsum()
        counts = np.geomspace(pairs, MIN_ABOVE, POINTS)
        scores = tops[np.searchsorted(above, np.minimum(counts, pairs))]
        best = np.arctanh(tops[np.searchsorted(above, np.arange(1, TAIL_PAIRS + 1))].clip(-0.9999, 0.9999))
        tail = float((best[:-1] - best[-1]).mean())
        return cls(false_match_rate, tuple((counts / pairs).tolist()), tuple(scores.tolist()), tail)

    def threshold(self, gallery_size: int) -> float:
        share = self._share(gallery_size)
        if not self.extrapolates(gallery_size):
            return float(np.interp(-math.log(share), -np.log(self.shares), self.scores))
        return math.tanh(
            math.atanh(min(self.scores[-1], 0.9999)) + self.tail * math.log(self.shares[-1] / share)
        )

    def extrapolates(self, gallery_size: int) -> bool:
        """Whether this size needs a rarer score than the calibration data could show."""
        return self._share(gallery_size) < self.shares[-1]

    def _share(self, gallery_size: int) -> float:
        return -math.expm1(math.log1p(-self.false_match_rate) / max(1, gallery_size))
