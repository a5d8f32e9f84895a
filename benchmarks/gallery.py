"""Galleries of ten to a million beside faiss and NumPy."""

import tempfile
from collections.abc import Sequence
from functools import partial
from itertools import count
from pathlib import Path

import faiss
import numpy as np

from benchmarks import vectors as sources
from benchmarks.options import Options
from benchmarks.timing import THREADS, compare, once
from vreid_infer import Gallery, _native
from vreid_infer.retrieval import nearest
from vreid_infer.support.arrays import Indices, Vectors

POOL, BATCH, K = 2048, 256, 10  # queries to rotate through, queries in a call, and results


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


def searching(
    gallery: Gallery, items: Vectors, queries: Vectors, size: int, approximate: bool, turns: tuple[int, int]
) -> None:
    flat = faiss.IndexFlatIP(items.shape[1])
    flat.add(items)

    def some(n: int) -> Vectors:
        return queries[n % (len(queries) // size) * size :][:size]

    candidates = {"exact": lambda n: gallery.search(some(n), K)}
    candidates["faiss IndexFlatIP"] = lambda n: flat.search(some(n), K)
    keys = np.array(list(map(str, range(len(items)))), object)
    candidates["NumPy"] = lambda n: keys[numpy_search(some(n), items)].tolist()
    if approximate:
        for name in _native.scan_variants()[1:2]:  # what older processors get
            candidates[f"exact, with the {name} scan"] = lambda n, name=name: with_scan(
                name, gallery, some(n)
            )
        candidates["approximate"] = lambda n: gallery.search(some(n), K, approximate=True)
    compare(f"{size} queries in {len(items):,}", candidates, *turns)


def cache(path: Path) -> None:
    """The peers' vectors are in memory, so the file is brought into the page cache."""
    with path.open("rb") as file:
        while file.read(2**24):
            pass


def with_scan(variant: str, gallery: Gallery, queries: Vectors) -> None:
    usual, nearest.VARIANT = nearest.VARIANT, variant
    gallery.search(queries, K)
    nearest.VARIANT = usual


def filled(path: Path, items: Vectors) -> Gallery:
    gallery = Gallery(path, threads=THREADS)
    for first in range(0, len(items), 50_000):
        part = items[first : first + 50_000]
        gallery.add(part, map(str, range(first, first + len(part))))
    return gallery


def measure(options: Options, rows: Vectors, sizes: Sequence[int]) -> None:
    queries, items, folder = rows[:POOL], rows[POOL:], Path(tempfile.mkdtemp(dir=options.scratch))
    galleries = {
        size: once(f"Adding {size:,}", partial(filled, folder / str(size), items[:size])) for size in sizes
    }
    largest, path, some = galleries[len(items)], folder / str(len(items)), queries[:BATCH]
    print(f"The largest file has {path.stat().st_size / 1e9:.2f} GB")

    exact, truth = np.array(largest.search(some, K).keys, int), numpy_search(some, items)
    gap = np.abs(np.einsum("qkd,qd->qk", items[exact].astype(float) - items[truth], some)).max()
    print(
        f"Same item as brute force at {(exact == truth).mean():.2%} of the ranks; largest score gap {gap:.1e}"
    )
    rough = np.array(
        once("Building the approximate index", lambda: largest.search(some, K, approximate=True)).keys, int
    )
    with Gallery(path, threads=THREADS) as again:
        once("Filling it from the stored layout", lambda: again.search(some[0], K, approximate=True))
    print(f"Its recall: {(rough[:, None] == truth[:, :, None]).any(2).mean():.4f}")
    for size, gallery in galleries.items():
        for batch, turns in (
            (1, (7, max(10, min(300, 10**7 // size)))),
            (BATCH, (3, 2 if gallery is largest else 8)),
        ):
            cache(folder / str(size))
            searching(gallery, items[:size], queries, batch, gallery is largest, options.turns(*turns))

    def reopen(n: int) -> None:
        with Gallery(path, threads=THREADS) as again:
            again.search(queries[n], K)

    np.save(folder / "items.npy", items)
    opening = {"numpy.load": lambda n: np.load(folder / "items.npy"), "open and search": reopen}
    compare("Opening", opening, *options.turns(3, 1))
    fresh = map("new {}".format, count())
    adds = {f"to {size:,}": lambda n, g=g: g.add(queries[n], next(fresh)) for size, g in galleries.items()}
    compare("Adding one item", adds, *options.turns(9, 20))


def run(options: Options) -> None:
    faiss.omp_set_num_threads(THREADS)
    sizes = options.size((10, 1000, 30_000, 100_000, 1_000_000), (10, 1000))
    print("Clustered vectors")
    measure(options, sources.clustered(sizes[-1] + POOL, 50)[0], sizes)
    print("\nReal embeddings")
    measure(options, sources.real(options, sizes[-1] + POOL)[0], sizes[-1:])
