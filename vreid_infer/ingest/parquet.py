"""The Parquet folder of `vreid embed`: writes one from image files, and loads one into a gallery."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vreid_infer.datasets.manifest import Capture
from vreid_infer.embedder import Embedder
from vreid_infer.ingest.counts import IndexCounts
from vreid_infer.ingest.keys import key_of_file, why_skipped
from vreid_infer.ingest.pictures import Picture, PictureUpdate
from vreid_infer.models.record import ModelInfo, require_same_model
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.stamps import ImageStamp
from vreid_infer.support.arrays import unit_rows
from vreid_infer.support.errors import InputError
from vreid_infer.support.extras import import_extra
from vreid_infer.support.files import PathLike, atomic_folder

FORMAT_VERSION = 1  # of the columns
COLUMNS = "key", "vector", "readable", "time", "stamp", "model", "format_version"
ROWS_AT_ONCE = 8192  # in one file, and in one commit


Row = dict[str, Any]  # the key of a file to embed, with its camera and time


class WorkerSettings(NamedTuple):
    """The arguments of `EmbedFiles`."""

    model: PathLike | None
    device: str
    threads: int | None
    skip_unreadable: bool


class EmbedFiles:
    """Turns a batch of rows into an Arrow table, here or as a Ray worker.

    With `skip_unreadable`, such a file keeps its row, marked as such. Without, it raises `ImageError`.
    """

    def __init__(
        self, model: PathLike | None, device: str, threads: int | None, skip_unreadable: bool
    ) -> None:
        self._embedder = Embedder(model, device, threads)
        self._skip_unreadable = skip_unreadable

    def __call__(self, batch: Mapping[str, Any]) -> Any:
        """A table with the `COLUMNS` and the cameras, for a batch with a sequence for each field of a row."""
        arrow = import_extra("pyarrow", "ray")
        info = self._embedder.info
        keys = [str(key) for key in batch["key"]]
        stamps = [ImageStamp.of(key) for key in keys]
        vectors = self._embedder.embed(keys, on_error="nan")
        readable = np.isfinite(vectors[:, 0]) & [stamp is not None for stamp in stamps]
        if not self._skip_unreadable and not readable.all():
            raise ImageError(why_skipped(keys[readable.argmin()]))
        modified = [stamp.status.modified if stamp else 0.0 for stamp in stamps]
        columns = {
            "key": keys,
            "vector": arrow.FixedSizeListArray.from_arrays(vectors.ravel(), info.dim),
            "readable": readable,
            "time": np.where(np.isnan(batch["time"]), modified, batch["time"]),
            "camera": arrow.array([str(camera) or None for camera in batch["camera"]], arrow.string()),
            "stamp": [str(stamp or "") for stamp in stamps],
            "model": [info.fingerprint] * len(keys),
            "format_version": [FORMAT_VERSION] * len(keys),
        }
        return arrow.table(columns)


def rows_for(files: Mapping[Path, Capture]) -> list[Row]:
    """A row for each of one or more distinct files, in order. No field is None, so each has one type."""
    if not files:
        raise InputError("expected at least one file to embed")
    captures = {key_of_file(path): capture for path, capture in files.items()}
    return [
        {"key": key, "camera": camera or "", "time": math.nan if time is None else time}
        for key, (camera, time) in captures.items()
    ]


def write_parquet(rows: Sequence[Row], out: PathLike, settings: WorkerSettings) -> list[str]:
    """Embed files in this process, into the new folder `out`. Returns a message for each unreadable one."""
    parquet = import_extra("pyarrow.parquet", "ray")
    worker = EmbedFiles(*settings)
    with atomic_folder(out) as folder:
        for start in range(0, len(rows), ROWS_AT_ONCE):
            part = rows[start : start + ROWS_AT_ONCE]
            table = worker({field: [row[field] for row in part] for field in part[0]})
            parquet.write_table(table, folder / f"{start:012}.parquet")
        return unreadable_in(folder)


def unreadable_in(folder: Path) -> list[str]:
    """A message for each file that a Parquet folder marks as unreadable."""
    datasets = import_extra("pyarrow.dataset", "ray")
    table = datasets.dataset(folder, format="parquet").to_table(["key"], filter=~datasets.field("readable"))
    return [why_skipped(key) for key in table["key"].to_pylist()]


def open_parquet(source: Path, model: ModelInfo) -> Any:
    """The Arrow data set in a Parquet folder or file, once it is known that `model` made all of it."""
    table, makers = _open(source)
    for maker in makers:
        require_same_model(source, maker, model)
    return table


def parquet_maker(source: Path) -> str:
    """The fingerprint of the model that made a Parquet folder or file, or of one of them."""
    return _open(source)[1][0]


def _open(source: Path) -> tuple[Any, list[str]]:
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
    return table, [str(maker["model"]) for maker in makers]  # as text, so that a null does not pass


def index_parquet(gallery: Gallery, table: Any, camera: str | None = None) -> IndexCounts:
    """Store the rows of `open_parquet`'s data set, under `camera` if one is given. Newer items stay."""
    update = PictureUpdate(set(table.to_table(["key"])["key"].to_pylist()))
    for batch in _batches_of(table):
        labels = [name for name in batch.column_names if name != "vector"]
        pictures = {}  # by row
        for number, row in enumerate(batch.select(labels).to_pylist()):
            if row["readable"] and (stamp := ImageStamp.parse(row["stamp"])):
                is_files_own = abs(row["time"] - stamp.status.modified) < 1e-5  # so that a known time stays
                time = None if is_files_own else row["time"]
                pictures[number] = Picture(row["key"], stamp, camera or row.get("camera"), time)
            else:
                update.counts.unreadable.append(f"{row['key']}: it could not be embedded")
        if pictures:
            vectors = batch["vector"].flatten().to_numpy().reshape(len(batch), -1)[list(pictures)]
            with gallery.records(write=True) as records:
                units = unit_rows(vectors, "vectors", records.settings.dim)
                for picture, unit in zip(pictures.values(), units, strict=True):
                    update.store(records, picture, unit)
    return update.counts


def _batches_of(table: Any) -> Iterator[Any]:
    """File by file, since a scan of the whole set reads on however slowly its batches are taken."""
    for file in table.get_fragments():
        yield from file.to_batches(batch_size=ROWS_AT_ONCE)
