"""A gallery of a million beside faiss and NumPy.  python -m benchmarks.gallery [DATA]

With DATA the vectors come from real embeddings; without, they are clustered.
"""

import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import faiss
import numpy as np

from benchmarks import vectors as sources
from benchmarks.timing import THREADS, compare
from vreid_infer import Gallery
from vreid_infer.arrays import Indices, Vectors

ITEMS, QUERIES, K = 1_000_000, 256, 10


def numpy_search(queries: Vectors, items: Vectors) -> Indices:
    """Many queries go in blocks that stay in cache, and only scores above the kth best so far are kept."""
    if len(queries) == 1:
        scores = items @ queries[0]
        best = np.argpartition(scores, -K)[-K:]
        return best[np.argsort(-scores[best])][None]
    floor, found = np.partition(queries @ items[:32768].T, -K)[:, -K] - 1e-6, []
    for start in range(0, len(items), 4096):
        scores = items[start : start + 4096] @ queries.T
        row, query = np.divmod(np.flatnonzero(scores >= floor), len(queries))
        found.append((row + start, query, scores[row, query]))
    row, query, scores = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((-scores, query))
    return row[order[np.searchsorted(query[order], np.arange(len(queries)))[:, None] + np.arange(K)]]


def searching(gallery: Gallery, items: Vectors, queries: Vectors, size: int, approximate: bool) -> None:
    flat = faiss.IndexFlatIP(items.shape[1])
    flat.add(items)

    def some(n: int) -> Vectors:
        return queries[n % (QUERIES // size) * size :][:size]

    candidates = (
        {"approximate": lambda n: gallery.search(some(n), K, approximate=True)} if approximate else {}
    )
    candidates |= {
        "exact": lambda n: gallery.search(some(n), K),
        "faiss IndexFlatIP": lambda n: flat.search(some(n), K),
        "NumPy": lambda n: numpy_search(some(n), items),
    }
    compare(f"{size} queries in {len(items):,}", candidates, *((5, 4) if size == 1 else (2, 2)))


def main(folder: Path) -> None:
    rows = (
        sources.real(sys.argv[1], ITEMS + QUERIES) if sys.argv[1:] else sources.clustered(ITEMS + QUERIES, 50)
    )[0]
    queries, items, keys = rows[:QUERIES], rows[QUERIES:], [str(n) for n in range(ITEMS)]
    galleries = {size: Gallery(folder / str(size), threads=THREADS) for size in (1000, 30_000, ITEMS)}
    for size, gallery in galleries.items():
        start = time.perf_counter()
        for first in range(0, size, 50_000):
            gallery.add(items[first : min(first + 50_000, size)], keys[first : min(first + 50_000, size)])
    seconds, gigabytes = time.perf_counter() - start, (folder / str(ITEMS)).stat().st_size / 1e9
    print(f"Adding {ITEMS:,}: {seconds:.1f} s, {gigabytes:.2f} GB")

    exact, truth = np.array(gallery.search(queries, K).keys, int), numpy_search(queries, items)
    gap = np.abs(np.einsum("qkd,qd->qk", items[exact].astype(float) - items[truth], queries)).max()
    print(
        f"Same item as brute force at {(exact == truth).mean():.2%} of the ranks; largest score gap {gap:.1e}"
    )
    start = time.perf_counter()
    rough = np.array(gallery.search(queries, K, approximate=True).keys, int)
    recall = (rough[:, None] == truth[:, :, None]).any(2).mean()
    print(f"Approximate: built in {time.perf_counter() - start:.0f} s, recall {recall:.4f}")
    for size, gallery in galleries.items():
        for batch in 1, QUERIES:
            searching(gallery, items[:size], queries, batch, approximate=size == ITEMS)

    def reopen(n: int) -> None:
        with Gallery(folder / str(ITEMS), threads=THREADS) as again:
            again.search(queries[n], K)

    np.save(folder / "items.npy", items)
    compare(
        "Opening", {"numpy.load": lambda n: np.load(folder / "items.npy"), "open and search": reopen}, 3, 1
    )
    fresh = map("new {}".format, count())
    adds = {
        f"to {size:,}": lambda n, g=g: g.add(queries[n % QUERIES], next(fresh))
        for size, g in galleries.items()
    }
    compare("Adding one item", adds, 9, 20)


if __name__ == "__main__":
    faiss.omp_set_num_threads(THREADS)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
