"""A searchable set of vectors."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vreid_infer.arrays import Vectors, unit_rows
from vreid_infer.info import ModelInfo
from vreid_infer.ranking import top_k


@dataclass(frozen=True)
class Hits:
    """Each field is indexed [query][rank], best first."""

    keys: list[list[str]]
    scores: Vectors  # cosine similarity
    cameras: list[list[Any]]
    times: list[list[Any]]


class Gallery:
    """Holds vectors under string keys in memory, and finds the nearest exactly. Safe among threads.

    `model` fixes the vector length; without it the first `add` does.
    """

    def __init__(self, *, model: ModelInfo | None = None) -> None:
        self._dim = model.dim if model else None
        self._vectors: Vectors = np.empty((0, 0), np.float32)  # has spare rows, so that adding is cheap
        self._items: list[tuple[str, Any, Any]] = []  # key, camera and time of each row
        self._keys: set[str] = set()
        self._lock = threading.Lock()
        self._closed = False

    def add(
        self,
        vectors: ArrayLike,
        keys: str | Iterable[str],
        cameras: Iterable[Any] | None = None,
        times: Iterable[Any] | None = None,
    ) -> None:
        """Store (N, D) vectors under N new keys. If any is refused, none is stored."""
        keys = _key_list(keys)
        columns = {"cameras": cameras, "times": times}
        extras = [[None] * len(keys) if given is None else _one_or_many(given) for given in columns.values()]
        with self._lock:
            self._check_open()
            rows = unit_rows(vectors, "vectors", self._dim)
            for name, column in zip(("keys", *columns), (keys, *extras), strict=True):
                if len(column) != len(rows):
                    raise ValueError(f"expected {len(rows)} {name}, one for each vector, got {len(column)}")
            fresh: set[str] = set()
            for key in keys:
                if key in self._keys or key in fresh:
                    raise ValueError(f"expected new keys, got {key!r} again. Remove it first to replace it.")
                fresh.add(key)
            self._append(rows)
            self._items += zip(keys, *extras, strict=True)
            self._keys |= fresh

    def remove(self, keys: str | Iterable[str]) -> None:
        """Drop these keys. If any is unknown, none is dropped."""
        gone = set(_key_list(keys))
        with self._lock:
            self._check_open()
            if unknown := gone - self._keys:
                raise KeyError(f"{min(unknown)!r} is not in the gallery")
            kept = [row for row, item in enumerate(self._items) if item[0] not in gone]
            # New objects, because a search may still be reading the old ones.
            self._vectors, self._items = self._vectors[kept], [self._items[row] for row in kept]
            self._keys -= gone

    def search(self, vectors: ArrayLike, k: int = 10) -> Hits:
        """The k best items for each query, or all if there are fewer. Ties go to the earlier item."""
        if k < 1:
            raise ValueError(f"k must be at least 1, got {k}")
        with self._lock:
            self._check_open()
            items, stored, dim = self._items, self._vectors[: len(self._items)], self._dim
        rows, scores = top_k(unit_rows(vectors, "queries", dim), stored, k)
        keys, cameras, times = ([[items[row][n] for row in best] for best in rows.tolist()] for n in range(3))
        return Hits(keys, scores, cameras, times)

    def close(self) -> None:
        """Free the vectors."""
        with self._lock:
            self._vectors, self._items, self._keys = np.empty((0, 0), np.float32), [], set()
            self._closed = True

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __enter__(self) -> "Gallery":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _append(self, rows: Vectors) -> None:
        used, self._dim = len(self._items), rows.shape[1]
        if not used:
            self._vectors = rows
            return
        if used + len(rows) > len(self._vectors):
            grown = np.empty((2 * used + len(rows), self._dim), np.float32)
            grown[:used] = self._vectors[:used]
            self._vectors = grown
        self._vectors[used : used + len(rows)] = rows

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("the gallery is closed")


def _one_or_many(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _key_list(keys: str | Iterable[str]) -> list[str]:
    listed = _one_or_many(keys)
    for key in listed:
        if not isinstance(key, str):
            raise TypeError(f"expected string keys, got {type(key).__name__}. Convert them with str().")
    return [str(key) for key in listed]
