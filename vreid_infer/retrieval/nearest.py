"""Exact nearest neighbours at the speed of 8-bit arithmetic.

A scan of the codes leaves each query the few items whose error bounds reach its top k.
Those are scored again in float32.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vreid_infer import _native
from vreid_infer.support.arrays import Indices, Pixels, Vectors

BLOCK_ROWS = 2048
QUERIES_AT_ONCE = 2048
CANDIDATE_BUDGET = 2**21  # for 64 queries; galleries full of near-duplicates reach it
SCORES_PER_BLOCK = 2**25
MAX_SCORES_PER_BLOCK = 3 * 2**26
FAST_PRODUCT_ROWS = 256  # with fewer, reading the items takes longer than multiplying them
ROW = np.dtype([("id", "<i8"), ("time", "<f8"), ("camera", "<i8"), ("scale", "<f4"), ("error", "<f4")])
VARIANT = _native.scan_variants()[0]


class Block(NamedTuple):
    """Unit vector n is (codes[n] - 128) * rows["scale"][n], to within a distance of rows["error"][n]."""

    rows: NDArray[Any]
    codes: Pixels

    def decoded(self, dim: int) -> Vectors:
        """The block's (N, dim) vectors, as nearly as their codes give them."""
        return np.asarray((self.codes[:, :dim] - np.float32(128)) * self.rows["scale"][:, None])


class Filter(NamedTuple):
    """Which items a search considers: those of these camera numbers, in this window, after this id."""

    cameras: Sequence[int] | None = None
    window: tuple[float, float] | None = None  # both ends included
    after_id: int = -1


class Candidates(NamedTuple):
    """Pairs of a query's row and an item's id."""

    queries: Indices
    ids: Indices
    considered: int  # items that pass the filter


class Nearest(NamedTuple):
    """The best K items for each of Q queries, best first."""

    ids: Indices  # (Q, K)
    scores: Vectors  # (Q, K) cosines
    considered: int  # items that pass the filter

    def at(self, places: Indices) -> "Nearest":
        """Each query's results at these (Q, n) ranks."""
        ids = np.take_along_axis(self.ids, places, axis=1)
        return Nearest(ids, np.take_along_axis(self.scores, places, axis=1), self.considered)


Scanner = Callable[[Sequence[Block], Vectors, int, Filter, int], Candidates | None]
Rescorer = Callable[[Vectors, Candidates], Vectors]


def encode(units: Vectors, first_id: int) -> Block:
    """The block of 8-bit codes for (N, D) unit vectors, which get consecutive ids from `first_id`."""
    scales = np.abs(units).max(1) / 127
    steps = units / scales[:, None]
    rounded = np.rint(steps)
    steps -= rounded
    rows = np.zeros(len(units), ROW)
    rows["id"] = np.arange(first_id, first_id + len(units))
    rows["scale"] = scales
    rows["error"] = np.sqrt(np.einsum("ij,ij->i", steps, steps)) * scales
    return Block(rows, (_padded(rounded) + 128).astype(np.uint8))


def encode_all(units: Vectors) -> list[Block]:
    """Blocks for any number of unit vectors, whose ids are their rows."""
    return [encode(units[start : start + BLOCK_ROWS], start) for start in range(0, len(units), BLOCK_ROWS)]


def scan(blocks: Sequence[Block], queries: Vectors, k: int, only: Filter, threads: int) -> Candidates | None:
    """The items that could be among each unit query's best k, or None if they are too many to hold."""
    budget = 2**62  # a single query cannot be split, so it has no limit
    if len(queries) > 1:
        budget = max(1, CANDIDATE_BUDGET // math.ceil(len(queries) / 256))
    found = _native.scan(
        blocks, _padded(queries), k, only.cameras, only.window, only.after_id, budget, threads, VARIANT
    )
    return Candidates(*found) if found else None


def nearest(
    blocks: Sequence[Block],
    queries: Vectors,
    k: int,
    only: Filter,
    threads: int,
    scanner: Scanner,
    rescore: Rescorer,
) -> Nearest:
    """The k best items that pass the filter, for each of (Q, D) unit queries. Ties go to the lower id.

    `scanner` proposes candidates from the codes, and `rescore` gives their exact cosines.
    """
    if not len(queries):
        return Nearest(np.empty((0, 0), np.int64), np.empty((0, 0), np.float32), 0)
    is_one_batch = len(queries) <= QUERIES_AT_ONCE
    found = scanner(blocks, queries, k, only, threads) if is_one_batch else None
    if found is None:  # too many queries, or too many candidates to hold
        step = max(1, len(queries) // 8) if is_one_batch else QUERIES_AT_ONCE
        parts = [queries[start : start + step] for start in range(0, len(queries), step)]
        return _joined([nearest(blocks, part, k, only, threads, scanner, rescore) for part in parts])
    cosines = rescore(queries, found)
    best = _native.best_pairs(found.queries, found.ids, cosines, len(queries), min(k, found.considered))
    return Nearest(*best, found.considered)


def nearest_rows(queries: Vectors, items: Vectors, k: int, threads: int) -> Nearest:
    """The k best of (G, D) unit vectors for each of (Q, D) unit queries. An id is a row of `items`."""
    return nearest_in(encode_all(items), queries, items, k, threads)


def nearest_in(blocks: Sequence[Block], queries: Vectors, items: Vectors, k: int, threads: int) -> Nearest:
    """The same among some of the items, whose codes are these blocks."""

    def rescore(part: Vectors, found: Candidates) -> Vectors:
        return _native.pair_dots(part, found.queries, items, found.ids, threads)

    return nearest(blocks, queries, k, Filter(), threads, scan, rescore)


def score_blocks(queries: Vectors, items: Vectors) -> Iterator[tuple[int, Vectors]]:
    """Yield all (Q, G) dot products as a first row and a block of rows. Each block overwrites the last."""
    columns = max(1, len(items))
    rows_by_memory = SCORES_PER_BLOCK // columns
    rows_by_speed = min(FAST_PRODUCT_ROWS, MAX_SCORES_PER_BLOCK // columns)
    step = max(1, rows_by_memory, rows_by_speed)
    buffer = np.empty((min(step, len(queries)), len(items)), np.float32)
    for start in range(0, len(queries), step):
        part = queries[start : start + step]
        yield start, np.matmul(part, items.T, out=buffer[: len(part)])


def _joined(parts: list[Nearest]) -> Nearest:
    """The results of consecutive queries among the same items, as one."""
    ids = np.concatenate([part.ids for part in parts])
    scores = np.concatenate([part.scores for part in parts])
    return Nearest(ids, scores, parts[0].considered)


def _padded(rows: Vectors) -> Vectors:
    spare = -rows.shape[1] % _native.CODE_ALIGNMENT
    return np.pad(rows, ((0, 0), (0, spare))) if spare else rows
