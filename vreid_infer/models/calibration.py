"""Which score means "the same vehicle", for a gallery of any size. Models and galleries both store one.

Each item is one more chance of a false match, so the threshold rises with the gallery. A
calibration keeps the upper tail of the scores of different vehicles, and search reads it there.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vreid_infer.support.arrays import Indices
from vreid_infer.support.checks import require_number
from vreid_infer.support.errors import InputError

MIN_PAIRS = 1000
MIN_ABOVE = 10  # pairs that must lie above a score for their share to count as measured
POINTS = 32  # at which the distribution is kept
TAIL_PAIRS = 100  # the highest scores, from which rarer ones are extrapolated
MARGIN = 2  # standard errors, by which each estimate is moved to the safe side
MAX_SCORE = 0.9999  # keeps atanh finite


@dataclass(frozen=True)
class Calibration:
    """The cosines of different vehicles, from which `Gallery.search` derives its "no match" threshold.

    Make one with `Calibration.fit(evaluate(...).wrong, 0.01)`, and store it with `Gallery.calibrate`.

    Attributes:
        false_match_rate: The chance that a search for an absent vehicle finds a match.
        shares: Falling shares of the pairs of different vehicles.
        scores: The cosine that each of those shares exceeds.
        tail: Beyond the last share, how much atanh(score) rises each time the share falls by a factor of e.
    """

    false_match_rate: float
    shares: tuple[float, ...]
    scores: tuple[float, ...]
    tail: float

    def __post_init__(self) -> None:
        require_rate(self.false_match_rate)
        require_number("the tail", self.tail, -1e-9, 100)
        for share, score in zip(self.shares, self.scores, strict=True):
            require_number("a share", share, 1e-30, 1 + 1e-9)
            require_number("a score", score, -1 + 1e-9, 1)
        if not self.shares or np.any(np.diff(self.shares) > 0) or np.any(np.diff(self.scores) < 0):
            raise InputError("expected falling shares with rising scores")

    @classmethod
    def from_fields(cls, stored: dict[str, Any]) -> "Calibration":
        """Build one from the JSON object that a model record or a gallery stores.

        For this library's own use.
        """
        return cls(
            stored["false_match_rate"], tuple(stored["shares"]), tuple(stored["scores"]), stored["tail"]
        )

    @classmethod
    def fit(cls, wrong: Indices, false_match_rate: float) -> "Calibration":
        """Calibrate on the scores of at least 1,000 pairs of different vehicles.

        The fewer the pairs, the higher the threshold, so that the rate errs towards too few false matches.

        Args:
            wrong: `Metrics.wrong`, which counts those pairs in equal bins of their cosine from -1 to 1.
            false_match_rate: The accepted chance that a search for an absent vehicle finds a match.
        """
        require_rate(false_match_rate)
        pairs = int(wrong.sum())
        if pairs < MIN_PAIRS:
            raise InputError(
                f"expected {MIN_PAIRS} pairs of different vehicles, got {pairs}. Label more vehicles."
            )
        # Both run from the best bin down.
        upper_edges = 1 - 2 * np.arange(len(wrong)) / len(wrong)
        pairs_so_far = wrong[::-1].cumsum()

        counts = np.geomspace(pairs, MIN_ABOVE, POINTS)
        scores = upper_edges[np.searchsorted(pairs_so_far, np.minimum(counts, pairs))]

        highest = upper_edges[np.searchsorted(pairs_so_far, np.arange(1, TAIL_PAIRS + 1))]
        stretched = stretch(highest)
        mean_excess = float((stretched[:-1] - stretched[-1]).mean())

        most_counts = np.minimum(pairs, counts + MARGIN * np.sqrt(counts) + MARGIN**2 / 2)
        longest_tail = mean_excess * (1 + MARGIN / math.sqrt(TAIL_PAIRS))
        return cls(
            false_match_rate, tuple((most_counts / pairs).tolist()), tuple(scores.tolist()), longest_tail
        )

    def threshold(self, gallery_size: int) -> float:
        """The lowest cosine that counts as a match, in a search among this many items."""
        share = allowed_share(self.false_match_rate, gallery_size)
        if not self.extrapolates(gallery_size):
            return float(np.interp(-math.log(share), -np.log(self.shares), self.scores))
        last_measured = math.atanh(min(self.scores[-1], MAX_SCORE))
        return math.tanh(last_measured + self.tail * math.log(self.shares[-1] / share))

    def extrapolates(self, gallery_size: int) -> bool:
        """Whether a search among this many items needs a rarer score than the calibration data could show."""
        return allowed_share(self.false_match_rate, gallery_size) < self.shares[-1]


def stretch(cosines: NDArray[Any]) -> NDArray[np.float64]:
    """Their atanh, which spreads out the highest ones, so that their tail is about exponential."""
    return np.asarray(np.arctanh(cosines.clip(-MAX_SCORE, MAX_SCORE)))


def allowed_share(false_match_rate: float, gallery_size: float) -> float:
    """The share s of wrong pairs that may pass: (1 - s) ** gallery_size = 1 - false_match_rate."""
    return -math.expm1(math.log1p(-false_match_rate) / max(1, gallery_size))


def require_rate(rate: float) -> None:
    """Refuse a false-match rate that is not between 0 and 1."""
    require_number("the false-match rate, such as 0.01,", rate, 1e-12, 1 - 1e-12)
