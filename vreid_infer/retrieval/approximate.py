"""The opt-in approximate scan: a faiss inverted file that tunes how many of its lists to visit."""

import functools
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from vreid_infer.retrieval.nearest import Block, Candidates, Filter, scan
from vreid_infer.support.arrays import Indices, Vectors
from vreid_infer.support.extras import import_extra

FROM_ITEMS = 20_000  # smaller galleries are scanned exactly in less time
REBUILD_AT_SHARE = 0.2  # of the items added or removed since the build
TUNING_QUERIES = 256
TUNING_K = 11
TUNING_RECALL = 0.997

_first_process = functools.cache(os.getpid)  # to use faiss; a fork inherits the answer


class ApproximateScanner:
    """A `Scanner` that builds its index on first use. Later items and filters get the exact scan."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._built: tuple[Any, int, int] | None = None  # index, its last id, its size

    def __call__(
        self, blocks: Sequence[Block], queries: Vectors, k: int, only: Filter, threads: int
    ) -> Candidates | None:
        """Candidates for each of the (Q, D) unit queries, which may miss some of its true best k."""
        faiss = import_extra("faiss", "faiss")
        if _first_process() != os.getpid():
            faiss.omp_set_num_threads(1)  # after a fork, OpenMP would wait for its parent's threads for ever
        total = sum(len(block.rows) for block in blocks)
        if total < max(FROM_ITEMS, 100 * k) or only != Filter():
            return scan(blocks, queries, k, only, threads)
        index, last_id, removed, added = self._index_for(faiss, blocks, queries.shape[1], total)
        ids = index.search(queries, 2 * k)[1]
        good = (ids >= 0) & (ids <= blocks[-1].rows["id"][-1])
        if removed:
            good &= _are_stored(ids, blocks)
        newer = [block for block in blocks if block.rows["id"][-1] > last_id] if added else []
        rest = scan(newer, queries, k, Filter(after_id=last_id), threads)
        if rest is None or good.sum(1).min() < k:
            return scan(blocks, queries, k, only, threads)
        return Candidates(np.append(np.nonzero(good)[0], rest.queries), np.append(ids[good], rest.ids), total)

    def _index_for(
        self, faiss: Any, blocks: Sequence[Block], dim: int, total: int
    ) -> tuple[Any, int, int, int]:
        """The index, its last id, and how many items were removed and added since it was built."""
        with self._lock:
            if self._built:
                index, last_id, size = self._built
                added = sum(
                    int((b.rows["id"] > last_id).sum()) for b in blocks[::-1] if b.rows["id"][-1] > last_id
                )
                if (removed := size + added - total) + added <= REBUILD_AT_SHARE * size:
                    return index, last_id, removed, added
            self._built = _build(faiss, blocks, dim, total), int(blocks[-1].rows["id"][-1]), total
            return self._built[0], self._built[1], 0, 0


def _build(faiss: Any, blocks: Sequence[Block], dim: int, total: int) -> Any:
    lists = min(2 * int(total**0.5), total // 40)
    index = faiss.index_factory(dim, f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT)
    index.cp.min_points_per_centroid = 1
    rng = np.random.default_rng(0)

    def sample(count: int) -> Vectors:
        picks = (rng.random(len(block.rows)) < count / total for block in blocks)
        return np.vstack(
            [Block(b.rows[pick], b.codes[pick]).decoded(dim) for b, pick in zip(blocks, picks, strict=True)]
        )

    index.train(sample(40 * lists))
    for block in blocks:
        index.add_with_ids(block.decoded(dim), block.rows["id"].copy())
    probes = sample(TUNING_QUERIES)
    index.nprobe = lists
    truth = index.search(probes, TUNING_K)[1]
    index.nprobe = 1
    while index.nprobe < lists:
        found = index.search(probes, TUNING_K)[1]
        if (truth[:, :, None] == found[:, None]).any(2).mean() >= TUNING_RECALL:
            break
        index.nprobe += 1 + index.nprobe // 2
    return index


def _are_stored(ids: Indices, blocks: Sequence[Block]) -> np.typing.NDArray[np.bool_]:
    homes = np.searchsorted([block.rows["id"][0] for block in blocks], ids, "right") - 1
    stored = np.zeros(ids.shape, bool)
    for home in np.unique(homes).tolist():
        stored[homes == home] = np.isin(ids[homes == home], blocks[home].rows["id"])
    return stored
