"""Each vector's nearest neighbours within a set, for re-ranking, in time that grows about as the set does.

Those of the queries and of the items near them, which decide the top of a ranking, are exact. In a large
set the others are estimated: first within cells of similar vectors, and then through neighbours' neighbours.
"""

from typing import NamedTuple

import numpy as np

from vreid_infer import _native
from vreid_infer.retrieval.nearest import Nearest, encode, encode_all, nearest_in, nearest_rows
from vreid_infer.support.arrays import Indices, Vectors

EXACT_ROWS = 20_000  # are always worth their time
EXACT_HOPS = 3  # from a query. The first is made whatever it costs.
CELL_ROWS = 256  # that a cell is the nearest for, on average
CELLS_OF_A_ROW = 4  # in which it can be found
MAX_CELLS = 4096  # beyond which they grow, since placing a vector takes time for every cell
SAMPLED_PER_CELL = 40
FITTING_ROUNDS = 3
REFINING_ROUNDS = 3
FOLLOWED = 6  # neighbours in each direction, whose own neighbours are tried
REFINED_AT_ONCE = 4096
SAMPLED_FOR_LOWEST = 1024


class Neighbourhoods(NamedTuple):
    """What surrounds each of N vectors."""

    ids: Indices  # (N, k) rows, best first
    lowest_cosines: Vectors  # to any other


def neighbourhoods(units: Vectors, queries: int, k: int, threads: int) -> Neighbourhoods:
    """Those of (N, D) unit vectors, of which the first `queries` are the queries."""
    count = len(units)
    blocks = encode_all(units)

    def exactly(vectors: Vectors, depth: int) -> Nearest:
        return nearest_in(blocks, vectors, units, depth, threads)

    k = min(k, count)
    if count <= max(EXACT_ROWS, 2 * queries):
        return Neighbourhoods(exactly(units, k).ids, -exactly(-units, 1).scores[:, 0])

    ids = np.empty((count, k), np.int64)
    is_exact = np.zeros(count, bool)
    wanted = np.arange(queries)
    for hop in range(EXACT_HOPS + 1):
        if not len(wanted) or (hop > 1 and is_exact.sum() + len(wanted) > EXACT_ROWS):
            break
        ids[wanted] = exactly(units[wanted], k).ids
        is_exact[wanted] = True
        reached = np.unique(ids[wanted])
        wanted = reached[~is_exact[reached]]

    others = np.flatnonzero(~is_exact)
    if len(others) > count // 2:
        _estimate(units, ids, others, threads)
    elif len(others):  # which takes no longer
        ids[others] = exactly(units[others], k).ids

    # An item's lowest cosine only scales its weights, so a sample serves.
    sample = units[np.random.default_rng(0).choice(count, min(count, SAMPLED_FOR_LOWEST), replace=False)]
    opposite = [exactly(-units[:queries], 1), nearest_rows(-units[queries:], sample, 1, threads)]
    return Neighbourhoods(ids, -np.concatenate([found.scores[:, 0] for found in opposite]))


def _estimate(units: Vectors, ids: Indices, rows: Indices, threads: int) -> None:
    """Fill in these rows of `ids`."""
    k = ids.shape[1]
    places = nearest_rows(units, _centres(units, threads), CELLS_OF_A_ROW, threads).ids
    rows_by_cell = np.argsort(places, axis=None) // places.shape[1]
    cells = np.split(rows_by_cell, np.cumsum(np.bincount(places.ravel())))
    homes = places[rows, 0]
    for home in np.unique(homes).tolist():
        members = np.union1d(cells[home], np.arange(k))  # so that there are enough
        block = encode(units[members], 0)
        block.rows["id"] = members
        own = rows[homes == home]
        ids[own] = nearest_in([block], units[own], units, k, threads).ids
    for _ in range(REFINING_ROUNDS):
        _refine(units, ids, rows, threads)


def _centres(units: Vectors, threads: int) -> Vectors:
    """Those of the cells, by k-means."""
    rng = np.random.default_rng(0)
    count = min(MAX_CELLS, max(1, len(units) // CELL_ROWS))
    sample = units[rng.choice(len(units), min(len(units), SAMPLED_PER_CELL * count), replace=False)]
    centres = sample[:count]
    for _ in range(FITTING_ROUNDS):
        sums = 1e-3 * centres  # so that one without members stays where it is
        np.add.at(sums, nearest_rows(sample, centres, 1, threads).ids[:, 0], sample)
        centres = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return centres


def _refine(units: Vectors, ids: Indices, rows: Indices, threads: int) -> None:
    """One round of NN-descent (Dong et al., 2011): a neighbour's neighbour is likely to be one too."""
    joined = np.hstack([ids[:, 1 : 1 + FOLLOWED], _named_by(ids, FOLLOWED)])
    for start in range(0, len(rows), REFINED_AT_ONCE):
        own = rows[start : start + REFINED_AT_ONCE]
        first_hand = joined[own]
        second_hand = joined[first_hand].reshape(len(own), -1)
        candidates = np.sort(np.hstack([ids[own], first_hand, second_hand]), axis=1)
        is_first = np.diff(candidates, axis=1, prepend=-1) > 0
        cosines = np.full(candidates.shape, -np.inf, np.float32)
        owners = own[np.nonzero(is_first)[0]]
        cosines[is_first] = _native.pair_dots(units, owners, units, candidates[is_first], threads)
        best = np.argsort(-cosines, axis=1)[:, : ids.shape[1]]
        ids[own] = np.take_along_axis(candidates, best, axis=1)


def _named_by(ids: Indices, width: int) -> Indices:
    """For each row, up to `width` of those that rank it highest. The row itself fills the rest."""
    count = len(ids)
    named = ids[:, 1:].T.ravel()  # by rank, and then by the row that names it
    by_row_then_place = named * len(named) + np.arange(len(named))
    order = np.argsort(by_row_then_place)  # which is faster than a stable sort
    targets = named[order]
    starts = np.searchsorted(targets, np.arange(count))
    places = np.arange(len(order)) - starts[targets]
    kept = places < width
    namers = np.arange(count).repeat(width).reshape(count, width)
    namers[targets[kept], places[kept]] = order[kept] % count
    return namers
