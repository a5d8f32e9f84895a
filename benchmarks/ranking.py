"""Re-ranking and evaluation beside torchreid.  python -m benchmarks.ranking PEER [DATA]

PEER is a folder that holds torchreid's rerank.py and its compiled rank_cy module.
With DATA the vectors are real embeddings; without, they are clustered, and the large sizes run too.
"""

import importlib
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import vectors as sources
from benchmarks.timing import compare
from vreid_infer import evaluate, rerank

QUERIES, ITEMS = 1678, 11_579


def measured(title: str, work: Callable[[], object]) -> object:
    """Prints the time, and the peak memory above what the process held before (Linux)."""

    def peak() -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    Path("/proc/self/clear_refs").write_text("5")  # resets this process's own peak
    before, start = peak(), time.perf_counter()
    result = work()
    print(
        f"{title:44} {time.perf_counter() - start:7.2f} s {(peak() - before) * 1024 / 1e9:6.2f} GB",
        flush=True,
    )
    return result


def at_veri_size() -> None:
    rows, ids = (
        sources.real(sys.argv[2], QUERIES + ITEMS) if sys.argv[2:] else sources.clustered(QUERIES + ITEMS, 66)
    )
    query, gallery, cameras = (
        rows[:QUERIES],
        rows[QUERIES:],
        np.random.default_rng(0).integers(0, 20, len(rows)),
    )
    labels = ids[:QUERIES], ids[QUERIES:], cameras[:QUERIES], cameras[QUERIES:]
    their_rerank, their_rank = (
        importlib.import_module("rerank").re_ranking,
        importlib.import_module("rank_cy").evaluate_cy,
    )

    rerank(query[:9], gallery[:99])  # imports SciPy
    best, distances = measured("rerank", lambda: rerank(query, gallery))
    pairs = (query, gallery), (query, query), (gallery, gallery)
    expected = measured("torchreid's re_ranking", lambda: their_rerank(*(1 - a @ b.T for a, b in pairs)))
    gaps = np.abs(distances - np.take_along_axis(expected, best, 1))
    print(f"distances within 1e-4: {(gaps <= 1e-4).mean():.4%}; largest gap {gaps.max():.1e}")

    candidates = {
        "evaluate": lambda n: evaluate(query, gallery, *labels),
        "product and torchreid's Cython evaluator": lambda n: their_rank(
            1 - query @ gallery.T, *labels, 50, False
        ),
        "the product alone": lambda n: query @ gallery.T,
    }
    compare("Evaluation", candidates, 5, 1)
    ours, (cmc, mean_ap), _ = (run(0) for run in candidates.values())
    print(f"mAP {ours.mAP:.6f} and {mean_ap:.6f}; largest CMC gap {np.abs(ours.cmc[:50] - cmc).max():.1e}\n")


def at_large_sizes() -> None:
    rows, ids = sources.clustered(2000 + 1_097_649, 30)
    measured(
        "evaluate at 2,000 x 1,097,649", lambda: evaluate(rows[:2000], rows[2000:], ids[:2000], ids[2000:])
    )
    fewer = sources.clustered(QUERIES + 10 * ITEMS, 66)[0]
    measured("rerank at 1,678 x 115,790", lambda: rerank(fewer[:QUERIES], fewer[QUERIES:]))


if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    at_veri_size()
    if not sys.argv[2:]:
        at_large_sizes()
