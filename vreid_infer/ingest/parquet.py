"""The Parquet folder of `vreid embed`: writes one from image files, and loads one into a gallery."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.update import GalleryUpdate, IndexCounts, stamp_of
from vreid_infer.models.record import ModelInfo, require_same_model
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.support.errors import InputError
from vreid_infer.support.extras import import_extra
from vreid_infer.support.files import PathLike, atomic_folder

FORMAT_VERSION = 1  # of the columns
COLUMNS = "key", "vector", "readable", "time", "stamp", "model", "format_version"
ROWS_AT_ONCE = 8192  # in one file, and in one commit


class EmbedFiles:
    """Turns a batch of paths into an Arrow table, here or as a Ray worker.

    An unreadable file keeps its row, marked as such.
    """

    def __init__(self, model: PathLike | None, device: str, threads: int | None) -> None:
        self._embedder = Embedder(model, device, threads)

    def __call__(self, batch: dict[str, Any]) -> Any:
        """A table with the `COLUMNS` for the paths in `batch["item"]`, Ray's name for plain items."""
        arrow = import_extra("pyarrow", "ray")
        info = self._embedder.info
        keys = [str(key) for key in batch["item"]]
        statuses = [os.stat(key) if os.path.isfile(key) else None for key in keys]
        vectors = self._embedder.embed(keys, on_error="nan")
        columns = {
            "key": keys,
            "vector": arrow.FixedSizeListArray.from_arrays(vectors.ravel(), info.dim),
            "readable": np.isfinite(vectors[:, 0]),
            "time": [status.st_mtime if status else 0.0 for status in statuses],
            "stamp": [stamp_of(status) if status else "" for status in statuses],
            "model": [info.fingerprint] * len(keys),
            "format_version": [FORMAT_VERSION] * len(keys),
        }
        return arrow.table(columns)


def file_keys(files: Sequence[PathLike]) -> list[str]:
    """The distinct absolute paths of one or more files, in order."""
    if not files:
        raise InputError("expected at least one file to embed")
    return list(dict.fromkeys(map(os.path.abspath, files)))


def write_parquet(files: Sequence[PathLike], out: PathLike, worker: EmbedFiles) -> None:
    """Embed image files in this process, into the new folder `out`, which appears only when it is whole."""
    parquet = import_extra("pyarrow.parquet", "ray")
    keys = file_keys(files)
    with atomic_folder(out) as folder:
        for start in range(0, len(keys), ROWS_AT_ONCE):
            table = worker({"item": keys[start : start + ROWS_AT_ONCE]})
            parquet.write_table(table, folder / f"{start:012}.parquet")


def open_parquet(source: Path, model: ModelInfo) -> Any:
    """The Arrow data set in a Parquet folder or file, once it is known that `model` made all of it."""
    arrow = import_extra("pyarrow", "ray")
    origin = ["model", "format_version"]
    try:
        table = import_extra("pyarrow.dataset", "ray").dataset(source, format="parquet")
        makers = table.to_table(origin).group_by(origin).aggregate([]).to_pylist()
        table.head(0, columns=list(COLUMNS))  # raises if one is missing
    except arrow.ArrowException as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{source}: expected Parquet from `vreid embed`, got other or damaged data ({reason})"
        ) from error
    if not makers:
        raise InputError(f"{source}: expected Parquet from `vreid embed`, got no rows")
    if versions := {maker["format_version"] for maker in makers} - {FORMAT_VERSION}:
        raise InputError(
            f"{source}: expected format {FORMAT_VERSION}, got {versions.pop()}. Upgrade vreid-infer."
        )
    for maker in makers:
        require_same_model(source, str(maker["model"]), model)  # as text, so that a null does not pass
    return table


def index_parquet(gallery: Gallery, table: Any, camera: str | None = None) -> IndexCounts:
    """Store the rows of `open_parquet`'s data set that are new or changed, under `camera` if one is given."""
    update = GalleryUpdate(gallery)
    for batch in table.to_batches(batch_size=ROWS_AT_ONCE):
        changed = {}  # by row
        for number, row in enumerate(batch.select(["key", "readable", "time", "stamp"]).to_pylist()):
            item = Item(row["key"], camera, row["time"], row["stamp"])
            if not row["readable"]:
                update.counts.unreadable.append(Path(item.key))
            elif update.is_current(item):
                update.counts.unchanged += 1
            else:
                changed[number] = item
        if changed:
            vectors = batch["vector"].flatten().to_numpy().reshape(len(batch), -1)
            update.commit(list(changed.values()), vectors[list(changed)])
    return update.counts
