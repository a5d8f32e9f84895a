"""The opt-in approximate scan: a faiss inverted file that tunes how many of its lists to visit."""

import functools
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from vreid_infer.retrieval.inverted_file import filled, ids_in, learn
from vreid_infer.retrieval.nearest import Block, Candidates, Filter, scan
from vreid_infer.retrieval.storage.block_cache import BlockCache
from vreid_infer.retrieval.storage.database import Database
from vreid_infer.retrieval.storage.layout_table import Layout, read_layout, write_layout
from vreid_infer.retrieval.storage.schema import Db, is_current
from vreid_infer.support.arrays import Indices, Vectors
from vreid_infer.support.extras import import_extra

FROM_ITEMS = 20_000  # smaller galleries are scanned exactly in less time
REBUILD_AT_SHARE = 0.2  # of the items added or removed since the build

_first_process = functools.cache(os.getpid)  # to use faiss; a fork inherits the answer


class ApproximateScanner:
    """Makes its index on first use, from the stored layout or a new one. Later items get the exact scan."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._built: tuple[Any, int, int] | None = None  # index, its last id, its size
        self._unsaved: Layout | None = None

    def scan(
        self, db: Db, blocks: Sequence[Block], queries: Vectors, k: int, only: Filter, threads: int
    ) -> Candidates | None:
        """Candidates for each of the (Q, D) unit queries, which may miss some of its true best k."""
        faiss = import_extra("faiss", "faiss")
        if _first_process() != os.getpid():
            faiss.omp_set_num_threads(1)  # after a fork, OpenMP would wait for its parent's threads for ever
        total = sum(len(block.rows) for block in blocks)
        if total < max(FROM_ITEMS, 100 * k) or only != Filter():
            return scan(blocks, queries, k, only, threads)
        index, last_id, removed, added = self._index_for(faiss, db, blocks, queries.shape[1], total)
        ids = index.search(queries, 2 * k)[1]
        good = (ids >= 0) & (ids <= blocks[-1].rows["id"][-1])
        if removed:
            good &= _are_stored(ids, blocks)
        newer = [block for block in blocks if block.rows["id"][-1] > last_id] if added else []
        rest = scan(newer, queries, k, Filter(after_id=last_id), threads)
        if rest is None or good.sum(1).min() < k:
            return scan(blocks, queries, k, only, threads)
        return Candidates(np.append(np.nonzero(good)[0], rest.queries), np.append(ids[good], rest.ids), total)

    def save(self, database: Database, block_cache: BlockCache) -> None:
        """Store a layout that `scan` has learned, for other processes, if the gallery can take it now."""
        layout, self._unsaved = self._unsaved, None
        if layout is None or not database.path or not database.is_writable:
            return
        with suppress(OSError), database.transaction(write=True) as db:  # a search needs no write to succeed
            if np.isin(layout.ids, ids_in(block_cache.current(db))).all():  # so that it holds nothing erased
                write_layout(db, layout)

    def _index_for(
        self, faiss: Any, db: Db, blocks: Sequence[Block], dim: int, total: int
    ) -> tuple[Any, int, int, int]:
        """The index, its last id, and how many items were removed and added since it was made."""
        with self._lock:
            if self._built:
                index, last_id, size = self._built
                if changes := _few_changes(blocks, total, last_id, size):
                    return index, last_id, *changes

            layout = read_layout(db)
            if layout and _few_changes(blocks, total, int(layout.ids[-1]), len(layout.ids)):
                index = filled(faiss, layout, blocks)
            else:
                layout, index = learn(faiss, blocks, dim)
                self._unsaved = layout if is_current(db) else None  # a search leaves format 1 as it is
            self._built = index, int(layout.ids[-1]), index.ntotal
            return index, int(layout.ids[-1]), 0, total - index.ntotal


def _few_changes(blocks: Sequence[Block], total: int, last_id: int, size: int) -> tuple[int, int] | None:
    """How many items were removed and added since there were `size`, up to this id. None if too many."""
    newer = (block.rows["id"] for block in blocks if block.rows["id"][-1] > last_id)
    added = sum(int((ids > last_id).sum()) for ids in newer)
    removed = size + added - total
    return (removed, added) if removed + added <= REBUILD_AT_SHARE * size else None


def _are_stored(ids: Indices, blocks: Sequence[Block]) -> np.typing.NDArray[np.bool_]:
    homes = np.searchsorted([block.rows["id"][0] for block in blocks], ids, "right") - 1
    stored = np.zeros(ids.shape, bool)
    for home in np.unique(homes).tolist():
        stored[homes == home] = np.isin(ids[homes == home], blocks[home].rows["id"])
    return stored
