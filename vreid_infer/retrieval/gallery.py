"""A searchable set of vectors, on disk or in memory."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vreid_infer import _native
from vreid_infer.arrays import Indices, Vectors, checked_rows, unit_rows
from vreid_infer.backend import parse_device
from vreid_infer.info import ModelInfo
from vreid_infer.retrieval import store
from vreid_infer.retrieval.approximate import ApproximateScanner
from vreid_infer.retrieval.database import Database
from vreid_infer.retrieval.nearest import BLOCK_ROWS, Candidates, Filter, Scanner, nearest, scan
from vreid_infer.retrieval.reranking import rerank as reranked
from vreid_infer.retrieval.store import Db, Item
from vreid_infer.system import PathLike, import_extra, thread_count
from vreid_infer.thresholds import Calibration

Time = float | datetime | np.datetime64
SHORTLIST = 200  # items that a live query is re-ranked among
RESCORED_AT_ONCE = 8192
THREADS_FROM_PRODUCTS = 10_000  # below this, starting a thread costs more than it saves


@dataclass(frozen=True)
class Hits:
    """The first four fields are indexed [query][rank], best first."""

    keys: list[list[str]]
    scores: Vectors  # cosine similarity
    cameras: list[list[str | None]]
    times: list[list[float | None]]
    threshold: float | None = None  # the lowest score that counts as a match, if calibrated

    @property
    def matches(self) -> list[list[str]]:
        """Each query's keys that reach the threshold. An empty list means "no match"."""
        if self.threshold is None:
            raise ValueError("there is no threshold. Run `vreid calibrate`, or pass threshold= to search.")
        pairs = (zip(keys, scores, strict=True) for keys, scores in zip(self.keys, self.scores, strict=True))
        return [[key for key, score in row if score >= self.threshold] for row in pairs]


class Gallery:
    """Vectors under string keys, each with an optional camera and time. Safe among threads and processes.

    `path` is opened or created; without one the gallery lives in memory. A new gallery records
    `model`, and refuses to open for another. `device="cuda"` scans there, with PyTorch.
    """

    def __init__(
        self,
        path: PathLike | None = None,
        model: ModelInfo | None = None,
        *,
        threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._threads, self._model = thread_count(threads), model
        self._scanner: Scanner = scan
        if parse_device(device)[0] == "cuda":
            import_extra("torch", "train")
            from vreid_infer.gpu.torch_scan import TorchScanner

            self._scanner = TorchScanner(device)
        self._database = Database(None if path is None else Path(path))
        self._cache, self._approximate = store.BlockCache(), ApproximateScanner()
        try:
            if model:
                self._claim(model)
        except BaseException:
            self.close()
            raise

    def add(
        self,
        vectors: ArrayLike,
        keys: str | Iterable[str],
        cameras: Iterable[str | int | None] | str | int | None = None,
        times: Iterable[Time | None] | Time | None = None,
        *,
        stamps: Iterable[str] | None = None,
        thumbnails: Iterable[bytes | None] | None = None,
        replace: bool = False,
    ) -> None:
        """Store (N, D) vectors under N keys, all or none. They are on the disk when this returns.

        One camera or time stands for all. Times are POSIX seconds or datetimes. `stamps` are free
        text that `items` gives back. A key that is stored already is an error unless `replace`.
        """
        keys = _keys(keys)
        labels = (
            [None if camera is None else str(camera) for camera in _column(cameras, len(keys), "cameras")],
            [None if time is None else _seconds(time) for time in _column(times, len(keys), "times")],
            _column(stamps, len(keys), "stamps"),
        )
        items, pictures = list(map(Item, keys, *labels)), _column(thumbnails, len(keys), "thumbnails")
        if len(set(keys)) < len(keys):
            raise ValueError(f"expected distinct keys, got {Counter(keys).most_common(1)[0][0]!r} twice")
        with self._database.transaction(write=True) as db:
            dim = store.settings(db).get("dim")
            rows, lengths = checked_rows(vectors, "vectors", dim)
            if len(rows) != len(keys):
                raise ValueError(f"expected {len(rows)} keys, one for each vector, got {len(keys)}")
            if taken := store.ids_of(db, keys):
                if not replace:
                    raise ValueError(
                        f"expected new keys, got {next(iter(taken))!r} again. Pass replace=True."
                    )
                store.delete(db, np.array(list(taken.values())))
            if not dim:
                store.put_setting(db, "dim", rows.shape[1])
            for start in range(0, len(rows), BLOCK_ROWS):
                part = slice(start, start + BLOCK_ROWS)
                store.insert(db, rows[part] / lengths[part, None], items[part], pictures[part])

    def remove(self, keys: str | Iterable[str]) -> None:
        """Erase these keys. If any is unknown, none is erased."""
        keys = _keys(keys)
        with self._database.transaction(write=True) as db:
            ids = store.ids_of(db, keys)
            if unknown := [key for key in keys if key not in ids]:
                raise KeyError(f"{unknown[0]!r} is not in the gallery")
            if ids:
                store.delete(db, np.array(list(ids.values())))

    def search(
        self,
        vectors: ArrayLike,
        k: int = 10,
        *,
        cameras: Iterable[str | int] | str | int | None = None,
        since: Time | None = None,
        until: Time | None = None,
        pool: bool = False,
        threshold: float | None = None,
        rerank: bool = False,
        approximate: bool = False,
    ) -> Hits:
        """Each query's k best items among those that pass the filters. Ties go to the earlier item.

        `pool` averages the vectors, such as a tracklet's, into one query. `threshold` overrides
        the calibrated one. `rerank` reorders a shortlist by k-reciprocal distance.
        """
        if k < 1:
            raise ValueError(f"k must be at least 1, got {k}")
        with self._database.transaction() as db:
            stored = store.settings(db)
            queries = unit_rows(vectors, "queries", stored.get("dim"))
            if pool:
                queries = unit_rows(queries.sum(0), "the pooled query")
            blocks, only = self._cache.current(db), _filter(db, cameras, since, until)
            threads = self._threads if len(queries) * len(blocks) * BLOCK_ROWS > THREADS_FROM_PRODUCTS else 1
            scanner = self._approximate if approximate else self._scanner
            wanted = min(max(k, SHORTLIST) if rerank else k, 2**40)
            ids, scores, considered = nearest(
                blocks, queries, wanted, only, threads, scanner, partial(_rescore, db)
            )
            if rerank and ids.size:
                order = np.vstack(
                    [_reorder(db, query, row, k) for query, row in zip(queries, ids, strict=True)]
                )
                ids, scores = np.take_along_axis(ids, order, 1), np.take_along_axis(scores, order, 1)
            items = store.items_at(db, ids.ravel())
        if threshold is None and (calibration := self._calibration(stored)):
            threshold = calibration.threshold(considered)
        rows = [[items[n] for n in row] for row in ids.tolist()]
        keys, seen_by, times = ([[item[field] for item in row] for row in rows] for field in range(3))
        return Hits(keys, scores, seen_by, times, threshold)  # type: ignore[arg-type]

    def items(self) -> list[Item]:
        """Every item's key, camera, time and stamp, oldest first."""
        with self._database.transaction() as db:
            return list(store.all_items(db))

    def thumbnail(self, key: str) -> bytes | None:
        """The encoded picture that was stored with a key, if any."""
        with self._database.transaction() as db:
            return store.thumbnail_of(db, key)

    def calibrate(self, calibration: Calibration) -> None:
        """Store what `search` derives its threshold from. It takes precedence over the model's."""
        with self._database.transaction(write=True) as db:
            store.put_setting(db, "calibration", json.dumps(asdict(calibration)))

    def close(self) -> None:
        self._database.close()
        self._cache, self._approximate, self._scanner = store.BlockCache(), ApproximateScanner(), scan

    def __len__(self) -> int:
        with self._database.transaction() as db:
            return store.count(db)

    def __contains__(self, key: object) -> bool:
        with self._database.transaction() as db:
            return isinstance(key, str) and bool(store.ids_of(db, [key]))

    def __enter__(self) -> "Gallery":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _claim(self, model: ModelInfo) -> None:
        with self._database.transaction() as db:
            unclaimed = not store.settings(db)
        with self._database.transaction(write=unclaimed) as db:
            if not (stored := store.settings(db)):
                store.put_setting(db, "dim", model.dim)
                store.put_setting(db, "model", model.fingerprint)
        owner, dim = stored.get("model", model.fingerprint), stored.get("dim", model.dim)
        if (owner, dim) != (model.fingerprint, model.dim):
            raise ValueError(
                f"{self._database.name}: holds {dim}-d vectors of the model {stored.get('model', '?')}, "
                f"but this is {model.fingerprint} ({model.dim}-d). Use that model, or make a new gallery."
            )

    def _calibration(self, stored: dict[str, Any]) -> Calibration | None:
        if "calibration" in stored:
            return Calibration.from_fields(json.loads(stored["calibration"]))
        return self._model.calibration if self._model else None


def _rescore(db: Db, queries: Vectors, found: Candidates) -> Vectors:
    """The candidates' exact cosines. They are read in id order, a bounded number at a time."""
    order, scores = np.argsort(found.ids), np.empty(len(found.ids), np.float32)
    for start in range(0, len(order), RESCORED_AT_ONCE):
        part = order[start : start + RESCORED_AT_ONCE]
        ids, rows = np.unique(found.ids[part], return_inverse=True)
        scores[part] = _native.pair_dots(
            queries, found.queries[part], store.vectors_at(db, ids, queries.shape[1]), rows, 1
        )
    return scores


def _reorder(db: Db, query: Vectors, shortlist: Indices, k: int) -> Indices:
    ids, rows = np.unique(shortlist, return_inverse=True)
    return reranked(query, store.vectors_at(db, ids, len(query))[rows], k, threads=1)[0]


def _filter(db: Db, cameras: Any, since: Time | None, until: Time | None) -> Filter:
    allowed = window = None
    if cameras is not None:
        known = store.camera_ids(db)
        allowed = [
            known[name] for name in map(str, cameras if _is_many(cameras) else [cameras]) if name in known
        ]
    if since is not None or until is not None:
        window = (
            -math.inf if since is None else _seconds(since),
            math.inf if until is None else _seconds(until),
        )
        if window[0] > window[1]:
            raise ValueError(f"expected since to be no later than until, got {since} and {until}")
    return Filter(allowed, window)


def _seconds(time: Any) -> float:
    if isinstance(time, np.datetime64):
        time = (time - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    seconds = time.timestamp() if isinstance(time, datetime) else time
    if not isinstance(seconds, (int, float, np.integer, np.floating)) or math.isnan(seconds):
        raise ValueError(
            f"expected a time as POSIX seconds or a datetime, got {time!r}. Use None for no time."
        )
    return float(seconds)


def _is_many(values: object) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str)


def _column(values: Any, count: int, name: str) -> list[Any]:
    column = list(values) if _is_many(values) else [values] * count
    if len(column) != count:
        raise ValueError(f"expected {count} {name}, one for each key, got {len(column)}")
    return column


def _keys(keys: Any) -> list[str]:
    listed = list(keys) if _is_many(keys) else [keys]
    for key in listed:
        if not isinstance(key, str):
            raise TypeError(f"expected string keys, got {type(key).__name__}. Convert them with str().")
    return list(map(str, listed))
