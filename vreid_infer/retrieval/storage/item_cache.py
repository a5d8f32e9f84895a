"""Gives a search the exact vectors and the labels of its candidates."""

import threading

import numpy as np
from numpy.typing import NDArray

from vreid_infer import _native
from vreid_infer.retrieval.nearest import Candidates
from vreid_infer.retrieval.storage.item_table import labels_at, vectors_at
from vreid_infer.retrieval.storage.schema import Db
from vreid_infer.support.arrays import Indices, Vectors

KEPT_BYTES = 2**26
KEPT_ROWS = 2**16
RESCORED_AT_ONCE = 8192


class ItemCache:
    """Reads items' float32 vectors and labels from the database, and in a small gallery keeps them.

    There, reading them would be most of a search. An id is never reused and its item never changes, so
    what is kept cannot go stale. Item n lives in slot n % slots.
    """

    def __init__(self, dim: int) -> None:
        self._dim = dim
        self._max_slots = min(KEPT_ROWS, KEPT_BYTES // (4 * dim))
        self._lock = threading.Lock()
        self._make_slots(0)

    def fit(self, first_id: int, last_id: int) -> None:
        """Make a slot for each id in this range, or keep nothing if they are too many."""
        span = last_id - first_id + 1
        with self._lock:
            slots = len(self._ids)
            if span > self._max_slots:
                if slots:
                    self._make_slots(0)
            elif span > slots:
                self._make_slots(min(self._max_slots, 2 * span))  # with room to grow

    def rescore(self, db: Db, queries: Vectors, found: Candidates) -> Vectors:
        """The exact cosine of each candidate pair, for (Q, D) unit queries."""
        with self._lock:
            if (slots := self._slots_holding(db, found.ids)) is not None:
                return _native.pair_dots(queries, found.queries, self._vectors, slots, 1)
        scores = np.empty(len(found.ids), np.float32)
        in_id_order = np.argsort(found.ids)
        for start in range(0, len(in_id_order), RESCORED_AT_ONCE):
            pairs = in_id_order[start : start + RESCORED_AT_ONCE]
            distinct, rows = np.unique(found.ids[pairs], return_inverse=True)
            vectors = vectors_at(db, distinct, self._dim)
            scores[pairs] = _native.pair_dots(queries, found.queries[pairs], vectors, rows, 1)
        return scores

    def vectors(self, db: Db, ids: Indices) -> Vectors:
        """The (N, D) unit vectors of N ids in any order."""
        distinct, rows = np.unique(ids, return_inverse=True)
        return vectors_at(db, distinct, self._dim)[rows]

    def labels(self, db: Db, ids: Indices) -> NDArray[np.object_]:
        """The key, camera and time of each id, along a new last axis: (Q, K) ids give (Q, K, 3)."""
        with self._lock:
            if (slots := self._slots_holding(db, ids)) is not None:
                return self._labels.take(slots, 0)
        distinct, rows = np.unique(ids, return_inverse=True)
        return np.asarray(labels_at(db, distinct)[rows.reshape(ids.shape)])

    def _make_slots(self, count: int) -> None:
        self._vectors = np.empty((count, self._dim), np.float32)
        self._labels = np.empty((count, 3), object)
        self._ids = np.zeros(count, np.int64)  # no item has the id 0

    def _slots_holding(self, db: Db, ids: Indices) -> Indices | None:
        """Where these ids are kept, once the missing ones are read; None if they do not all fit."""
        slots = _native.slots_of(ids, self._ids)
        if slots is not None or not len(self._ids):
            return slots
        kept = self._ids[ids % len(self._ids)]
        self._keep(db, np.unique(ids[kept != ids]))
        # A reader of an older state may span more ids than fit, so that some want the same slot.
        return _native.slots_of(ids, self._ids)

    def _keep(self, db: Db, ids: Indices) -> None:
        """Read distinct, ascending ids into their slots, unless two of them share one."""
        slots = ids % len(self._ids)
        if len(np.unique(slots)) < len(ids):
            return
        vectors = vectors_at(db, ids, self._dim)
        labels = labels_at(db, ids)
        self._ids[slots] = 0  # so that an interrupt leaves no slot under the wrong id
        self._vectors[slots] = vectors
        self._labels[slots] = labels
        self._ids[slots] = ids
