"""Joins sightings by average linkage along their lists of neighbours, and notes each group's rivals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vreid_infer.retrieval.nearest import score_blocks
from vreid_infer.retrieval.vehicles.neighbours import NEIGHBOURS
from vreid_infer.support.arrays import Indices, Vectors

MIN_COHESION = 0.25  # a cosine of centred vectors, below which nothing is joined
RIVALS = 4

CanJoin = Callable[[list[int], list[int]], bool]


class Tree(NamedTuple):
    """M joins of N items. Nodes below N are the items, and node N + m is the result of join m."""

    children: Indices  # (M, 2) nodes
    sizes: Indices  # (M,) items
    cohesion: NDArray[np.float64]  # (M,) the mean cosine between the two children's items
    rivals: NDArray[np.float64]  # (N + M, RIVALS) mean cosines to the best items outside, or NaN for none


def build_tree(units: Vectors, neighbours: Indices, can_join: CanJoin) -> Tree:
    """The tree of (N, D) unit vectors, given each one's nearest rows. It never makes an N x N matrix."""
    forest = _Forest(units, neighbours, can_join)
    for item in range(len(units)):
        forest.grow_from(item)
    return forest.finished()


class _Forest:
    """The groups so far. Each goes by one of its items, its head."""

    def __init__(self, units: Vectors, neighbours: Indices, can_join: CanJoin) -> None:
        count = len(units)
        self._units = units
        self._can_join = can_join
        self._heads = np.arange(count)  # of each item
        self._members = [[item] for item in range(count)]
        self._means = units.copy()
        self._nodes = list(range(count))
        self._is_final = np.zeros(count, bool)
        self._outsiders = list(neighbours)
        self._joins: list[tuple[int, int, int, float]] = []
        self._rivals = np.full((2 * count, RIVALS), np.nan)
        self._closed: list[tuple[int, int, int]] = []  # groups short of rivals: node, head and size
        for item in range(count):
            self._rank_outsiders(item)

    def grow_from(self, item: int) -> None:
        """Follow best neighbours from an item until two choose each other, join those, and so on."""
        chain: list[tuple[int, float]] = []  # heads, each with its cosine to the one before
        while chain or not self._is_final[self._heads[item]]:
            chain = chain or [(int(self._heads[item]), MIN_COHESION)]
            head, to_previous = chain[-1]
            if better := self._best_partner(head, to_previous, [earlier for earlier, _ in chain]):
                chain.append(better)
            elif len(chain) > 1:
                self._join(chain[-2][0], head, to_previous)
                del chain[-2:]
            else:
                self._is_final[head] = True
                chain.clear()

    def finished(self) -> Tree:
        """The tree. Groups that have swallowed their lists get their rivals from a scan of all items."""
        count = len(self._units)
        for start in range(0, len(self._closed), 1024):
            self._scan_for_rivals(self._closed[start : start + 1024])
        joins = np.array(self._joins).reshape(-1, 4)
        numbers = joins[:, :3].astype(np.int64)
        return Tree(numbers[:, :2], numbers[:, 2], joins[:, 3], self._rivals[: count + len(joins)])

    def _best_partner(self, head: int, above: float, barred: list[int]) -> tuple[int, float] | None:
        others = list(set(self._heads[self._outsiders[head]].tolist()).difference(barred))
        cosines = (self._means[others] @ self._means[head]).tolist()
        for cosine, other in sorted(zip(cosines, others, strict=True), reverse=True):
            if cosine <= above + 1e-6:
                break
            if self._can_join(self._members[head], self._members[other]):
                return other, cosine
        return None

    def _join(self, first: int, second: int, cohesion: float) -> None:
        head, other = sorted((first, second), key=lambda one: -len(self._members[one]))
        members = self._members[head]
        members += self._members[other]  # so every group that a head has led is a prefix of its list
        share = len(self._members[other]) / len(members)
        self._means[head] += share * (self._means[other] - self._means[head])
        self._heads[self._members[other]] = head
        self._is_final[head] = False
        self._outsiders[head] = np.union1d(self._outsiders[head], self._outsiders[other])
        self._joins.append((self._nodes[head], self._nodes[other], len(members), cohesion))
        self._nodes[head] = len(self._units) + len(self._joins) - 1
        self._rank_outsiders(head)

    def _rank_outsiders(self, head: int) -> None:
        listed = self._outsiders[head]
        outside = listed[self._heads[listed] != head]
        cosines = self._units[outside] @ self._means[head]
        best = np.argsort(-cosines)[: 2 * NEIGHBOURS]
        self._outsiders[head] = outside[best]
        if len(best) >= RIVALS:
            self._rivals[self._nodes[head]] = cosines[best[:RIVALS]]
        else:
            self._closed.append((self._nodes[head], head, len(self._members[head])))

    def _scan_for_rivals(self, groups: list[tuple[int, int, int]]) -> None:
        members = [self._members[head][:size] for _, head, size in groups]
        means = np.array([self._units[rows].mean(0) for rows in members])
        for first, block in score_blocks(means, self._units):
            for place, cosines in enumerate(block, first):
                cosines[members[place]] = -np.inf
                for rank in range(min(RIVALS, len(cosines) - len(members[place]))):
                    best = cosines.argmax()
                    self._rivals[groups[place][0], rank] = cosines[best]
                    cosines[best] = -np.inf
