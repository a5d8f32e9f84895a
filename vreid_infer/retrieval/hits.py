"""The result of a search."""

from dataclasses import dataclass

from vreid_infer.support.arrays import Vectors
from vreid_infer.support.errors import InputError


@dataclass(frozen=True)
class Hits:
    """What `Gallery.search` found for Q queries. All but the threshold are indexed [query][rank], best first.

    Attributes:
        keys: The keys of the K best items, where K is less than `k` if too few items pass the filters.
        scores: Their cosine similarities to the query, from -1 to 1, as a (Q, K) float32 array.
        cameras: Their cameras, with None for an item that has none.
        times: Their times in POSIX seconds, likewise.
        threshold: The lowest score that counts as a match, if one was given or calibrated.
        names: In a watch list, their names, with None for an item that has none. Otherwise None.
    """

    keys: list[list[str]]
    scores: Vectors
    cameras: list[list[str | None]]
    times: list[list[float | None]]
    threshold: float | None = None
    names: list[list[str | None]] | None = None

    @property
    def matches(self) -> list[list[str]]:
        """Each query's keys that reach the threshold, which must be set. An empty list is "no match"."""
        if self.threshold is None:
            raise InputError("there is no threshold. Run `vreid calibrate`, or pass threshold= to search.")
        matches = []
        for keys, scores in zip(self.keys, self.scores, strict=True):
            matches.append([key for key, score in zip(keys, scores, strict=True) if score >= self.threshold])
        return matches
