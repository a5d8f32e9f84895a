"""A searchable set of vectors, on disk or in memory."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import starmap
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from vreid_infer.models.calibration import Calibration
from vreid_infer.models.named import SMALL
from vreid_infer.models.record import ModelInfo, require_same_model
from vreid_infer.retrieval import labels, upkeep
from vreid_infer.retrieval.hits import Hits
from vreid_infer.retrieval.labels import Time
from vreid_infer.retrieval.nearest import BLOCK_ROWS, Scanner, scan
from vreid_infer.retrieval.searching import Request, Searcher, exact_scanner
from vreid_infer.retrieval.sightings import GalleryInfo, Sighting, info_of, sighting_of
from vreid_infer.retrieval.storage import block_table, detail_table, item_table
from vreid_infer.retrieval.storage.database import Database
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.retrieval.storage.layout_table import delete_layout
from vreid_infer.retrieval.storage.records import Records
from vreid_infer.retrieval.storage.settings import (
    likely_model,
    read_settings,
    write_calibrations,
    write_setting,
)
from vreid_infer.support.arrays import Vectors, checked_rows
from vreid_infer.support.checks import require_number
from vreid_infer.support.cores import thread_count
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike


class Gallery:
    """Vectors under string keys, each with an optional camera and time, to search by cosine similarity.

    One gallery is safe among threads, and its file among processes. It goes on working after a fork.
    Close it, or use it in a `with` block.

    Args:
        path: The file to open or create. A read-only one can be searched. Without one, the gallery lives
            in memory.
        model: The `Embedder.info` of the model that makes the vectors. A gallery records the first that
            is named for it, and then refuses to open for another.
        threads: How many cores one search uses. By default, all.
        device: "cpu", or "cuda" or "cuda:N" to scan on a GPU with PyTorch.

    Example:
        with Gallery("cars.gallery", embedder.info) as gallery:
            gallery.add(embedder.embed(["a.jpg", "b.jpg"]), keys=["a", "b"])
            best = gallery.search(embedder.embed("query.jpg"), k=1).keys[0]
    """

    def __init__(
        self,
        path: PathLike | None = None,
        model: ModelInfo | None = None,
        *,
        threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._model = model
        self._threads = thread_count(threads)
        scanner = exact_scanner(device)
        self._database = Database(None if path is None else Path(path))
        self._searcher = self._new_searcher(scanner)
        try:
            if model:
                self.claim_for(model)
        except BaseException:
            self.close()
            raise

    @property
    def path(self) -> Path | None:
        """Its file, or None for a gallery in memory."""
        return self._database.path

    def add(
        self,
        vectors: ArrayLike,
        keys: str | Iterable[str],
        cameras: Iterable[str | int | None] | str | int | None = None,
        times: Iterable[Time | None] | Time | None = None,
        ends: Iterable[Time | None] | Time | None = None,
        *,
        names: Iterable[str | None] | str | None = None,
        stamps: Iterable[str | None] | None = None,
        thumbnails: Iterable[bytes | None] | None = None,
        replace: bool = False,
    ) -> None:
        """Store N vectors, all or none. They are on the disk when this returns.

        Args:
            vectors: (N, D) finite, non-zero vectors, or one of shape (D,). They are scaled to unit length.
            keys: N distinct strings, or one string for one vector.
            cameras: N camera names, or one for all. They are stored as text.
            times: N times, or one for all: POSIX seconds, datetimes or `numpy.datetime64`s. A time
                without a zone, as the last always is, is local.
            ends: N times at which the sightings ended, or one for all.
            names: For a watch list, N names of vehicles, or one for all. A search gives each name once.
            stamps: N free texts, which `items` gives back.
            thumbnails: N encoded pictures, which `thumbnail` gives back.
            replace: Whether to replace the item of a key that is stored already, which is otherwise an error.
        """
        items = labels.items_of(keys, cameras, times, stamps)
        details = labels.details_of(items, ends, names)
        pictures = labels.thumbnails_of(thumbnails, len(items))
        with self.records(write=True) as records:
            db = records.db
            dim = records.settings.dim
            rows, lengths = checked_rows(vectors, "vectors", dim)
            if len(rows) != len(items):
                raise InputError(f"expected {len(rows)} keys, one for each vector, got {len(items)}")

            taken = item_table.ids_of(db, [item.key for item in items])
            if taken and not replace:
                raise InputError(f"expected new keys, got {next(iter(taken))!r} again. Pass replace=True.")
            records.remove_ids(taken.values())

            if not dim:
                write_setting(db, "dim", rows.shape[1])
            for start in range(0, len(rows), BLOCK_ROWS):
                part = slice(start, start + BLOCK_ROWS)
                units = rows[part] / lengths[part, None]
                records.add(units, items[part], pictures[part], details[part])

    def remove(self, keys: str | Iterable[str]) -> None:
        """Erase the items of one key or several, leaving no trace of them in the gallery's files.

        Args:
            keys: The keys. If any is unknown, `KeyError` is raised and none is erased.
        """
        keys = labels.keys_of(keys)
        with self.records(write=True, erasing=True) as records:
            records.remove_ids(set(records.ids(keys)))

    def search(
        self,
        vectors: ArrayLike,
        k: int = 10,
        *,
        cameras: Iterable[str | int] | str | int | None = None,
        since: Time | None = None,
        until: Time | None = None,
        seen_by: str | int | None = None,
        pool: bool = False,
        threshold: float | None = None,
        rerank: bool = False,
        approximate: bool = False,
    ) -> Hits:
        """Find each query's most similar items, exactly unless `approximate`. Ties go to the earlier item.

        The filters apply before the best are chosen, and leave out items that lack the camera or the time.

        Args:
            vectors: (Q, D) queries, or one of shape (D,), from the model that filled the gallery.
            k: How many items to return for each query, at most.
            cameras: Keeps only the items of this camera, or of these. One that no item has is an error.
            since: Keeps only the items that last until this time or later. It takes the forms of `add`.
            until: Keeps only the items that have begun by this time.
            seen_by: The queries' camera. If none of its items is searched, a gallery that has calibrated
                itself uses its lower threshold for other cameras.
            pool: Averages the vectors, such as a tracklet's, into one query.
            threshold: The lowest cosine that counts as a match, in place of the calibrated one.
            rerank: Reorders the best 200 by k-reciprocal distance. Scores stay cosines.
            approximate: Uses faiss, which is faster on a large gallery and may miss an item.

        Returns:
            `Hits`, whose keys, scores, cameras and times are indexed [query][rank], best first.
        """
        require_number("k", k, 1, math.inf, whole=True)
        if threshold is not None:
            require_number("the threshold", threshold, -math.inf, math.inf)

        rows = np.asarray(vectors, np.float32)
        searched = labels.camera_names(cameras)
        window = labels.window_of(since, until)
        origin = None if seen_by is None else str(seen_by)
        request = Request(rows, k, searched, window, origin, pool, threshold, rerank, approximate)
        return self._searcher.search(request)

    def vectors(self, keys: str | Iterable[str]) -> Vectors:
        """The (N, D) stored unit vectors of one key or several. An unknown key raises `KeyError`."""
        with self.records() as records:
            return records.vectors(labels.keys_of(keys))

    def sightings(self, keys: str | Iterable[str] | None = None) -> list[Sighting]:
        """A `Sighting` for each of these keys, or for every item. An unknown key raises `KeyError`."""
        with self.records() as records:
            found = (
                detail_table.described(records.db)
                if keys is None
                else records.described(labels.keys_of(keys))
            )
            return list(starmap(sighting_of, found))

    def items(self) -> list[Item]:
        """Every item's key, camera, time in POSIX seconds and stamp, oldest first."""
        with self._database.transaction() as db:
            return item_table.all_items(db)

    def cameras(self) -> list[str]:
        """The names of the items' cameras, sorted."""
        with self._database.transaction() as db:
            return sorted(item_table.camera_ids(db), key=str)

    def thumbnail(self, key: str) -> bytes | None:
        """The encoded picture that was stored with a key, or its best crop; None if it has neither."""
        with self.records() as records:
            for one in records.stored([key]):
                return one.thumbnail or next(iter(one.details.crops), None)
        return None

    def crops(self, key: str) -> list[bytes]:
        """The JPEG crops of a key that came from video, the best first. `Embedder.embed` takes them."""
        with self.records() as records:
            return [crop for one in records.stored([key]) for crop in one.details.crops]

    def info(self) -> GalleryInfo:
        """Its model, size, cameras and span of time."""
        with self._database.transaction() as db:
            return info_of(db)

    def backup(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Copy the gallery's present state into one file, which is a gallery too. Others may go on writing.

        Args:
            path: The copy. It appears only once it is whole.
            overwrite: Whether it may replace a file.
        """
        self._database.back_up(Path(path), overwrite)

    def expire(self, before: Time | timedelta) -> int:
        """Erase what ended before a time, as `remove` does, and keep indexing from storing it again.

        Args:
            before: POSIX seconds or a datetime; or a timedelta, for that long ago. Items without a time stay.

        Returns:
            How many items were erased.
        """
        if isinstance(before, timedelta):
            require_number("the age, in seconds,", before.total_seconds(), 0, math.inf)
            before = time.time() - before.total_seconds()
        return upkeep.expire_items(self.records, labels.seconds_of(before))

    def move(self, old: PathLike, new: PathLike) -> int:
        """Follow indexed files that have moved, without reading them. If it is interrupted, call it again.

        Args:
            old: The file or folder where they were.
            new: Where that is now.

        Returns:
            How many items got a new key.
        """
        return upkeep.move_items(self.records, old, new)

    def calibrate(self, calibration: Calibration | None) -> None:
        """Store what `search` derives its threshold from, in preference to the model's own.

        Args:
            calibration: A `Calibration`, or None to remove the stored one.
        """
        with self._database.transaction(write=True) as db:
            write_calibrations(db, calibration)

    def claim_for(self, model: ModelInfo) -> None:
        """For this library's own use: refuse another model than the gallery's, or record its first."""
        with self._database.transaction() as db:
            claiming = read_settings(db).model is None and self._database.is_writable
        with self._database.transaction(write=claiming) as db:
            settings = read_settings(db)  # again, since another process may have come first
            # Today's default model cannot have filled a gallery that is older than it.
            maker = likely_model(db) if model.fingerprint == SMALL.fingerprint else settings.model
            require_same_model(self._database.name, maker, model, settings.dim)
            if claiming:
                write_setting(db, "dim", model.dim)
                write_setting(db, "model", model.fingerprint)

    @contextmanager
    def records(self, write: bool = False, erasing: bool = False) -> Iterator[Records]:
        """For this library's own use: yield the stored items, to look up or change in one transaction.

        Args:
            write: Whether they will be changed.
            erasing: Whether what is removed must leave no trace.
        """
        with self._database.transaction(write, erasing) as db:
            records = Records(db)
            yield records
            records.finish()
            if erasing and records.has_removed:
                delete_layout(db)

    def close(self) -> None:
        """Release the file and the memory. A gallery without a file is lost. Later calls are errors."""
        self._database.close()
        self._searcher = self._new_searcher(scan)

    def __len__(self) -> int:
        with self._database.transaction() as db:
            return block_table.count_items(db)

    def __contains__(self, key: object) -> bool:
        with self._database.transaction() as db:
            return isinstance(key, str) and bool(item_table.ids_of(db, [key]))

    def __enter__(self) -> "Gallery":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _new_searcher(self, scanner: Scanner) -> Searcher:
        calibration = self._model.calibration if self._model else None
        return Searcher(self._database, scanner, self._threads, calibration)
