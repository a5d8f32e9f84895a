"""Embeds many files into a folder of Parquet, here or on Ray Data, and loads that into a gallery."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.indexing import Outcome, stamp_of
from vreid_infer.models.record import ModelInfo
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike, atomic_folder
from vreid_infer.support.system import import_extra

FORMAT_VERSION = 1  # of the Parquet columns
COLUMNS = "key", "vector", "readable", "time", "stamp", "model", "format_version"
FILES_PER_TASK, ROWS_PER_COMMIT, CORES_PER_WORKER = 512, 8192, 4


class EmbedFiles:
    """A Ray worker: turns a batch of paths into a table. An unreadable file keeps its row, marked as such."""

    def __init__(self, model: str | None, device: str, threads: int | None) -> None:
        self._embedder = Embedder(model, device, threads)

    def __call__(self, batch: dict[str, Any]) -> Any:
        arrow, info = import_extra("pyarrow", "ray"), self._embedder.info
        keys = [str(key) for key in batch["item"]]
        states = [os.stat(key) if os.path.isfile(key) else None for key in keys]
        vectors = self._embedder.embed(keys, on_error="nan")
        columns = {
            "key": keys,
            "vector": arrow.FixedSizeListArray.from_arrays(vectors.ravel(), info.dim),
            "readable": np.isfinite(vectors[:, 0]),
            "time": [state.st_mtime if state else 0.0 for state in states],
            "stamp": [stamp_of(state) if state else "" for state in states],
            "model": [info.fingerprint] * len(keys),
            "format_version": [FORMAT_VERSION] * len(keys),
        }
        return arrow.table(columns)


def embed_here(files: Sequence[PathLike], out: PathLike, worker: EmbedFiles) -> None:
    parquet, keys = import_extra("pyarrow.parquet", "ray"), _keys(files)
    with atomic_folder(out) as folder:
        for start in range(0, len(keys), ROWS_PER_COMMIT):
            parquet.write_table(
                worker({"item": keys[start : start + ROWS_PER_COMMIT]}), folder / f"{start:012}.parquet"
            )


def embed_on_ray(
    files: Sequence[PathLike],
    out: PathLike,
    model: PathLike | None = None,
    threads: int | None = None,
    worker: Callable[..., Any] = EmbedFiles,
) -> None:
    """One worker for each of the cluster's GPUs or, without any, for each `threads` cores.

    Uses the Ray that is running, or else starts one. Every node must see the files, `model` and `out`.
    """
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray, data = import_extra("ray", "ray"), import_extra("ray.data", "ray")
    if not ray.is_initialized():
        ray.init(os.environ.get("RAY_ADDRESS", "local"), include_dashboard=False)
    nodes, keys = [node["Resources"] for node in ray.nodes() if node["Alive"]], _keys(files)
    gpus, cores = int(sum(node.get("GPU", 0) for node in nodes)), [int(node.get("CPU", 0)) for node in nodes]
    threads = max(1, min(threads or CORES_PER_WORKER, max(cores)))
    tasks = -(-len(keys) // FILES_PER_TASK)
    workers = min(tasks, gpus or sum(count // threads for count in cores))
    embedded = data.from_items(keys, override_num_blocks=max(tasks, workers)).map_batches(
        worker,
        batch_size=None,
        fn_constructor_args=(model and os.path.abspath(model), "cuda" if gpus else "cpu", threads),
        compute=data.ActorPoolStrategy(size=workers),
        **{"num_gpus": 1} if gpus else {"num_cpus": threads},
    )
    with atomic_folder(out) as folder:
        embedded.write_parquet(str(folder), ray_remote_args={"num_cpus": 0})  # the workers hold every core


def open_parquet(source: Path, model: ModelInfo) -> Any:
    """The data set, if `model` made it."""
    arrow = import_extra("pyarrow", "ray")
    try:
        table = import_extra("pyarrow.dataset", "ray").dataset(source, format="parquet")
        origin = ["model", "format_version"]
        makers = table.to_table(origin).group_by(origin).aggregate([]).to_pylist()
        table.head(0, columns=list(COLUMNS))
    except arrow.ArrowException as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{source}: expected Parquet from `vreid embed`, got other or damaged data ({reason})"
        ) from error
    if versions := {maker["format_version"] for maker in makers} - {FORMAT_VERSION}:
        raise InputError(
            f"{source}: expected format {FORMAT_VERSION}, got {versions.pop()}. Upgrade vreid-infer."
        )
    if (models := [maker["model"] for maker in makers]) != [model.fingerprint]:
        raise InputError(
            f"{source}: expected vectors of the model {model.fingerprint}, got {models}. Pass its --model."
        )
    return table


def index_parquet(gallery: Gallery, table: Any, camera: str | None = None) -> Outcome:
    """Add the rows that are new or changed."""
    stored, outcome = {item.key: item for item in gallery.items()}, Outcome()
    for batch in table.to_batches(batch_size=ROWS_PER_COMMIT):
        rows, fresh = batch.select(["key", "readable", "time", "stamp"]).to_pylist(), []
        for n, row in enumerate(rows):
            if not row["readable"]:
                outcome.unreadable.append(Path(row["key"]))
            elif outcome.needs(stored.get(row["key"]), row["stamp"], camera):
                fresh.append(n)
        if fresh:
            vectors = batch["vector"].flatten().to_numpy().reshape(len(rows), -1)[fresh]
            entries = [(rows[n]["key"], rows[n]["time"], rows[n]["stamp"], camera) for n in fresh]
            outcome.store(gallery, vectors, entries, stored)
    return outcome


def _keys(files: Sequence[PathLike]) -> list[str]:
    if not files:
        raise InputError("expected at least one file to embed")
    return list(dict.fromkeys(map(os.path.abspath, files)))
