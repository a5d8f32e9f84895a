"""Re-ranking and evaluation beside torchreid, at VeRi's size and far beyond."""

import sys
from functools import partial
from importlib import import_module
from unittest import mock

import numpy as np

from benchmarks import vectors as sources
from benchmarks.options import Options
from benchmarks.timing import compare, once
from vreid_infer import evaluate, rerank
from vreid_infer.retrieval import neighbourhoods
from vreid_infer.support.arrays import Indices, Vectors

QUERIES, ITEMS = 1678, 11_579


def beside_torchreid(options: Options, rows: Vectors, ids: Indices, queries: int) -> None:
    query, gallery, cameras = (
        rows[:queries],
        rows[queries:],
        np.random.default_rng(0).integers(0, 20, len(rows)),
    )
    labels = ids[:queries], ids[queries:], cameras[:queries], cameras[queries:]
    best, distances = once("rerank", lambda: rerank(query, gallery))
    candidates = {
        "evaluate": lambda n: evaluate(query, gallery, *labels),
        "the product alone": lambda n: query @ gallery.T,
    }
    if options.torchreid:
        sys.path.append(str(options.torchreid))
        their_rerank, their_rank = import_module("rerank").re_ranking, import_module("rank_cy").evaluate_cy
        pairs = (query, gallery), (query, query), (gallery, gallery)
        expected = once("torchreid's re_ranking", lambda: their_rerank(*(1 - a @ b.T for a, b in pairs)))
        gaps = np.abs(distances - np.take_along_axis(expected, best, 1))
        print(f"distances within 1e-4: {(gaps <= 1e-4).mean():.4%}; largest gap {gaps.max():.1e}")

        def theirs(n: int) -> tuple[Vectors, float]:
            return their_rank(1 - query @ gallery.T, *labels, 50, False)

        candidates["product and torchreid's Cython evaluator"] = theirs
        ours, (cmc, mean_ap) = evaluate(query, gallery, *labels), theirs(0)
        print(
            f"mAP {ours.mAP:.6f} and {mean_ap:.6f}; largest CMC gap {np.abs(ours.cmc[:50] - cmc).max():.1e}"
        )
    else:
        print("torchreid is skipped: pass --torchreid")
    compare("Evaluation", candidates, *options.turns(5, 1))


def estimated_beside_exact(rows: Vectors, ids: Indices, queries: int) -> None:
    sides = rows[:queries], rows[queries:], ids[:queries], ids[queries:]
    estimated = evaluate(*sides, rerank=True).mAP
    with mock.patch.object(neighbourhoods, "EXACT_ROWS", len(rows)):
        exact = once("  with exact neighbours for all", lambda: evaluate(*sides, rerank=True).mAP)
    print(f"  {ids.max() + 1:,} vehicles: mAP {estimated:.2%}, and {exact:.2%} with exact neighbours")


def run(options: Options) -> None:
    queries, items = options.size((QUERIES, ITEMS), (20, 80))
    rerank(np.eye(3), np.eye(3))  # imports SciPy
    print("Clustered vectors")
    beside_torchreid(options, *sources.clustered(queries + items, 66), queries)
    print("\nReal embeddings")
    beside_torchreid(options, *sources.real(options, queries + items), queries)
    rows, ids = sources.clustered(queries + 10 * items, 66)
    print()
    once(f"rerank at {queries:,} x {10 * items:,}", lambda: rerank(rows[:queries], rows[queries:]))
    for per_vehicle in 66, 8:
        estimated_beside_exact(*sources.clustered(queries + 10 * items, per_vehicle), queries)
    queries, items = options.size((2000, 1_097_649), (20, 800))
    rows, ids = sources.clustered(queries + items, 30)
    for size in items // 10, items:
        sides = rows[:queries], rows[queries:][:size], ids[:queries], ids[queries:][:size]
        once(f"evaluate at {queries:,} x {size:,}", partial(evaluate, *sides))
