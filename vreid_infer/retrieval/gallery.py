"""A searchable set of vectors, on disk or in memory."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from vreid_infer import _native
from vreid_infer.backends.loading import parse_device
from vreid_infer.models.calibration import Calibration
from vreid_infer.models.record import ModelInfo
from vreid_infer.retrieval import labels
from vreid_infer.retrieval.approximate import ApproximateScanner
from vreid_infer.retrieval.labels import Time
from vreid_infer.retrieval.nearest import BLOCK_ROWS, Block, Filter, Scanner, nearest, scan
from vreid_infer.retrieval.reranking import rerank as reranked
from vreid_infer.retrieval.storage import store
from vreid_infer.retrieval.storage.database import Database
from vreid_infer.retrieval.storage.rows import Rows
from vreid_infer.retrieval.storage.store import Db, Item
from vreid_infer.support.arrays import Vectors, checked_rows, unit_rows
from vreid_infer.support.checks import require_number
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike
from vreid_infer.support.system import import_extra, thread_count

SHORTLIST = 200  # items that a live query is re-ranked among
MAX_RESULTS = 100_000_000  # of one search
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
            raise InputError("there is no threshold. Run `vreid calibrate`, or pass threshold= to search.")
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
            from vreid_infer.train.inference.gallery_scan import TorchScanner

            self._scanner = TorchScanner(device)
        self._database = Database(None if path is None else Path(path))
        self._cache, self._approximate = store.BlockCache(), ApproximateScanner()
        self._rows: Rows | None = None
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
        items = labels.items_of(keys, cameras, times, stamps)
        keys, pictures = [item.key for item in items], labels.thumbnails_of(thumbnails, len(items))
        with self._database.transaction(write=True) as db:
            dim = store.settings(db).dim
            rows, lengths = checked_rows(vectors, "vectors", dim)
            if len(rows) != len(keys):
                raise InputError(f"expected {len(rows)} keys, one for each vector, got {len(keys)}")
            if taken := store.ids_of(db, keys):
                if not replace:
                    raise InputError(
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
        keys = labels.keys_of(keys)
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
        require_number("k", k, 1, math.inf, whole=True)
        if threshold is not None:
            require_number("the threshold", threshold, -math.inf, math.inf)
        with self._database.transaction() as db:
            stored = store.settings(db)
            queries = unit_rows(vectors, "queries", stored.dim)
            if pool:
                queries = unit_rows(queries.sum(0), "the pooled query")
            blocks, only = self._cache.current(db), _filter(db, cameras, labels.window_of(since, until))
            size, rows = sum(len(block.rows) for block in blocks), self._rows_for(blocks, queries.shape[1])
            wanted = min(max(k, SHORTLIST) if rerank else k, max(1, size))
            if len(queries) * wanted > MAX_RESULTS:
                raise InputError(
                    f"expected up to {MAX_RESULTS:,} results, got {len(queries):,} queries of {wanted:,}. "
                    "Lower k, or search in parts."
                )
            threads = self._threads if len(queries) * size > THREADS_FROM_PRODUCTS else 1
            scanner = self._approximate if approximate else self._scanner
            ids, scores, considered = nearest(
                blocks, queries, wanted, only, threads, scanner, partial(rows.rescore, db)
            )
            if rerank and ids.size:
                pairs = zip(queries, ids, strict=True)
                order = np.vstack(
                    [reranked(query, rows.vectors(db, row), k, threads=1)[0] for query, row in pairs]
                )
                ids, scores = np.take_along_axis(ids, order, 1), np.take_along_axis(scores, order, 1)
            keys, seen_by, times = rows.labels(db, ids).transpose(2, 0, 1).tolist()
        if threshold is None and (
            calibration := stored.calibration or (self._model and self._model.calibration)
        ):
            threshold = calibration.threshold(considered)
        return Hits(keys, scores, seen_by, times, threshold)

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
        self._rows = None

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
            unclaimed = not store.settings(db).dim
        with self._database.transaction(write=unclaimed) as db:
            if not (stored := store.settings(db)).dim:
                store.put_setting(db, "dim", model.dim)
                store.put_setting(db, "model", model.fingerprint)
        if stored.model not in (None, model.fingerprint) or stored.dim not in (None, model.dim):
            raise InputError(
                f"{self._database.name}: holds {stored.dim}-d vectors of the model {stored.model or '?'}, "
                f"but this is {model.fingerprint} ({model.dim}-d). Use that model, or make a new gallery."
            )

    def _rows_for(self, blocks: list[Block], dim: int) -> Rows:
        if not blocks:
            return Rows(dim)
        if blocks[0].codes.shape[1] - dim not in range(_native.CODE_ALIGNMENT):
            raise self._database.damaged("its codes are of another length than its vectors")
        rows = self._rows = self._rows or Rows(dim)
        rows.fit(int(blocks[0].rows["id"][0]), int(blocks[-1].rows["id"][-1]))
        return rows


def _filter(db: Db, cameras: object, window: tuple[float, float] | None) -> Filter:
    if cameras is None:
        return Filter(None, window)
    known = store.camera_ids(db)
    return Filter([known[name] for name in map(str, labels.listed(cameras)) if name in known], window)
