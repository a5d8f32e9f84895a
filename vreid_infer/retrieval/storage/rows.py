"""Gives a search the exact vectors and the labels of its candidates."""

import threading

import numpy as np
from numpy.typing import NDArray

from vreid_infer import _native
from vreid_infer.retrieval.nearest import Candidates
from vreid_infer.retrieval.storage import store
from vreid_infer.retrieval.storage.store import Db
from vreid_infer.support.arrays import Indices, Vectors

KEPT_BYTES, KEPT_ROWS = 2**26, 2**16
RESCORED_AT_ONCE = 8192


class Rows:
    """Reads them from the database. In a small gallery that is most of a search, so they are kept.

    An id is never reused and its item never changes, so what is kept cannot go stale.
    """

    def __init__(self, dim: int) -> None:
        self.dim, self._capacity = dim, min(KEPT_ROWS, KEPT_BYTES // (4 * dim))
        self._lock, self._ids = threading.Lock(), np.zeros(0, np.int64)  # item n lives in slot n % slots
        self._vectors, self._labels = np.empty((0, dim), np.float32), np.empty((0, 3), object)

    def fit(self, first_id: int, last_id: int) -> None:
        """Make a slot for each id in this range, or none if they are too many."""
        span = last_id - first_id + 1
        slots = 0 if span > self._capacity else min(self._capacity, 2 * span)
        with self._lock:
            if (len(self._ids) and not slots) or len(self._ids) < span <= slots:
                self._ids, self._labels = np.zeros(slots, np.int64), np.empty((slots, 3), object)
                self._vectors = np.empty((slots, self.dim), np.float32)

    def rescore(self, db: Db, queries: Vectors, found: Candidates) -> Vectors:
        """The candidates' exact cosines."""
        with self._lock:
            if (slots := self._slots(db, found.ids)) is not None:
                return _native.pair_dots(queries, found.queries, self._vectors, slots, 1)
        order, scores = np.argsort(found.ids), np.empty(len(found.ids), np.float32)
        for start in range(0, len(order), RESCORED_AT_ONCE):  # in id order, a bounded number at a time
            part = order[start : start + RESCORED_AT_ONCE]
            ids, rows = np.unique(found.ids[part], return_inverse=True)
            vectors = store.vectors_at(db, ids, self.dim)
            scores[part] = _native.pair_dots(queries, found.queries[part], vectors, rows, 1)
        return scores

    def vectors(self, db: Db, ids: Indices) -> Vectors:
        distinct, rows = np.unique(ids, return_inverse=True)
        return store.vectors_at(db, distinct, self.dim)[rows]

    def labels(self, db: Db, ids: Indices) -> NDArray[np.object_]:
        """Each id's key, camera and time, along a new last axis."""
        with self._lock:
            if (slots := self._slots(db, ids)) is not None:
                return self._labels[slots]
        distinct, rows = np.unique(ids, return_inverse=True)
        return store.labels_at(db, distinct)[rows.reshape(ids.shape)]

    def _slots(self, db: Db, ids: Indices) -> Indices | None:
        """Where these are kept, once the missing ones are read."""
        if not len(self._ids):
            return None
        slots = ids % len(self._ids)
        if len(missing := ids[self._ids[slots] != ids]):
            missing = np.unique(missing)
            if len(np.unique(homes := missing % len(self._ids))) < len(missing):
                return None
            read = store.vectors_at(db, missing, self.dim), store.labels_at(db, missing)
            self._ids[homes] = 0  # so that an interrupt leaves no slot under the wrong id
            self._vectors[homes], self._labels[homes] = read
            self._ids[homes] = missing
            if (self._ids[slots] != ids).any():  # a reader of an older state may span more ids than fit
                return None
        return slots
