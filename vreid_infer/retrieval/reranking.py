"""k-reciprocal re-ranking (Zhong et al., CVPR 2017) with sparse neighbourhoods, never an N x N matrix.

The plain distance is torchreid's: (1 - cosine) squared, divided by its largest value in the row.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vreid_infer import _native
from vreid_infer.retrieval.nearest import score_blocks
from vreid_infer.retrieval.neighbourhoods import neighbourhoods
from vreid_infer.support.arrays import Indices, Vectors, unit_rows
from vreid_infer.support.checks import require_number
from vreid_infer.support.cores import thread_count

# The paper's defaults.
K1 = 20
K2 = 6
LAMBDA = 0.3


def rerank(
    query: ArrayLike,
    gallery: ArrayLike,
    k: int = 100,
    *,
    k1: int = K1,
    k2: int = K2,
    lambda_value: float = LAMBDA,
    threads: int | None = None,
) -> tuple[Indices, Vectors]:
    """Rank a gallery by k-reciprocal distance, which favours items whose neighbours are the query's too.

    Args:
        query: (Q, D) vectors of any length. They count as each other's neighbours as well.
        gallery: (G, D) vectors from the same model.
        k: How many gallery rows to return for each query.
        k1: How many neighbours of a vector are tested for being reciprocal.
        k2: Over how many neighbours a vector's neighbourhood is averaged.
        lambda_value: The plain distance's share of the result, from 0 to 1.
        threads: How many cores to use. By default, all.

    Returns:
        Each query's best gallery rows, and their distances from 0 to 1: two (Q, min(k, G)) arrays.
    """
    require_number("k", k, 1, math.inf, whole=True)
    items = unit_rows(gallery, "gallery")
    queries = unit_rows(query, "query", items.shape[1])
    k = min(k, len(items))
    rows = np.empty((len(queries), k), np.int64)
    distances = np.empty((len(queries), k), np.float32)
    for start, block in reranked_scores(queries, items, k1, k2, lambda_value, thread_count(threads)):
        for q, scores in enumerate(block, start):
            ahead = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
            rows[q] = ahead[np.argsort(-scores[ahead], kind="stable")[:k]]
            distances[q] = (1 - scores[rows[q]]) / 2
    return rows, distances


def reranked_scores(
    queries: Vectors, items: Vectors, k1: int, k2: int, lambda_value: float, threads: int
) -> Iterator[tuple[int, Vectors]]:
    """Yield blocks as `score_blocks` does for unit vectors, each score 1 - 2 x the re-ranked distance."""
    require_number("k1", k1, 1, 1000, whole=True)
    require_number("k2", k2, 1, 1000, whole=True)
    require_number("lambda_value", lambda_value, 0, 1)
    if not len(queries) or not len(items):
        return
    encoded, farthest = _encode(np.vstack([queries, items]), len(queries), k1, k2, threads)
    by_query = _csr_arrays(encoded[: len(queries)])
    by_neighbour = _csr_arrays(encoded[len(queries) :].T.tocsr())
    for start, block in score_blocks(queries, items):
        _native.blend_jaccard(block, start, by_query, by_neighbour, farthest, lambda_value, threads)
        yield start, block


def _csr_arrays(matrix: Any) -> tuple[Indices, Indices, Vectors]:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data.astype(np.float32)


def _encode(units: Vectors, queries: int, k1: int, k2: int, threads: int) -> tuple[Any, Vectors]:
    """Each vector as sparse weights on its expanded reciprocal neighbours, and its largest plain distance."""
    from scipy import sparse

    count = len(units)
    neighbours, lowest_cosines = neighbourhoods(units, queries, max(k1 + 1, k2), threads)
    farthest = np.maximum((1 - lowest_cosines) ** 2, 1e-12)

    def first(k: int) -> Any:
        columns = neighbours[:, :k]
        starts = np.arange(count + 1) * columns.shape[1]
        return sparse.csr_matrix(
            (np.ones(columns.size, np.float32), columns.flatten(), starts), (count, count)
        )

    def reciprocal(k: int) -> Any:
        among = first(k + 1)  # a vector is its own first neighbour
        return among.multiply(among.T).tocsr()

    mutual = reciprocal(k1)
    close = reciprocal(round(k1 / 2))
    # A neighbour brings its own close neighbours along if over two thirds of them are neighbours already.
    joining = (mutual @ close.T).multiply(mutual).tocsr()
    joining.data = (3 * joining.data > 2 * np.diff(close.indptr)[joining.indices]).astype(np.float32)
    # Among many identical vectors one can miss its own list, and would be left with no weights.
    weights = (mutual + joining @ close + sparse.identity(count, np.float32, "csr")).tocsr()
    rows = np.repeat(np.arange(count), np.diff(weights.indptr))
    values = np.exp(
        -((1 - _native.pair_dots(units, rows, units, weights.indices, threads)) ** 2) / farthest[rows]
    )
    weights.data = (values / np.bincount(rows, values)[rows]).astype(np.float32)
    return (first(k2) @ weights / min(k2, count) if k2 > 1 else weights).tocsr(), farthest
