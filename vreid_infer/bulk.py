"""Embeds many files on Ray Data."""

import logging
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vreid_infer.backends.loading import served_file
from vreid_infer.datasets.manifest import Capture
from vreid_infer.ingest.parquet import EmbedFiles, Row, WorkerSettings, rows_for, unreadable_in
from vreid_infer.models.named import model_file, model_reference, named_model
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.support.errors import InputError, RunError
from vreid_infer.support.extras import import_extra
from vreid_infer.support.files import PathLike, atomic_folder

FILES_PER_TASK = 512
CORES_PER_WORKER = 4

log = logging.getLogger(__name__)


class _Workers(NamedTuple):
    number: int
    device: str
    threads: int


def embed_on_ray(
    files: Sequence[PathLike],
    out: PathLike,
    model: PathLike | None = None,
    threads: int | None = None,
    worker: Callable[..., Any] = EmbedFiles,
) -> None:
    """Embed image files into a folder of Parquet, on the Ray that is running or else on a new local one.

    There is one worker for each of the cluster's GPUs or, without any, for each `threads` cores. Every node
    must see the files, `model` and `out`. `vreid index` loads the result into a gallery.

    Args:
        files: Paths of images. An unreadable one gets a row that says so.
        out: A new folder, which appears only when it is complete.
        model: A model's name or file, or a training run's folder. By default, "small".
        threads: The cores of one worker. By default, 4.
        worker: The class that embeds a batch; it is given the arguments of `EmbedFiles`.
    """
    rows = rows_for(dict.fromkeys(map(Path, files), Capture()))
    write_parquet_on_ray(rows, out, WorkerSettings(model, "auto", threads, skip_unreadable=True), worker)


def write_parquet_on_ray(
    rows: list[Row], out: PathLike, settings: WorkerSettings, worker: Callable[..., Any] = EmbedFiles
) -> list[str]:
    """Do as `embed_on_ray` does, with every setting. Returns a message for each unreadable file."""
    # A mistake that a worker met would arrive as a dead actor.
    model = model_reference(settings.model)
    if named := named_model(model):
        served_file(named, on_gpu=False)  # which downloads and assembles it, if need be
    else:
        model_file(model)
    if settings.device not in ("auto", "cpu", "cuda"):
        raise InputError(
            f"expected the device auto, cpu or cuda, got {settings.device}: Ray gives each worker its GPU."
        )
    with atomic_folder(out) as folder:
        ray = _started_ray()
        data = import_extra("ray.data", "ray")
        tasks = math.ceil(len(rows) / FILES_PER_TASK)
        workers = _workers_for(ray, tasks, settings.threads or CORES_PER_WORKER, settings.device)
        log.info("embedding %d files with %d workers on %s", len(rows), workers.number, workers.device)

        resources = {"num_gpus": 1} if workers.device == "cuda" else {"num_cpus": workers.threads}
        embedded = data.from_items(rows, override_num_blocks=tasks).map_batches(
            worker,
            batch_size=None,
            fn_constructor_args=(model, workers.device, workers.threads, settings.skip_unreadable),
            compute=data.ActorPoolStrategy(size=workers.number),
            **resources,
        )
        try:
            embedded.write_parquet(str(folder), ray_remote_args={"num_cpus": 0})  # workers hold every core
        except Exception as error:  # Ray wraps a worker's error in types of its own, with the traceback
            if unreadable := re.findall(r"ImageError: (.*)", str(error)):
                raise ImageError(unreadable[-1]) from None
            raise
        return unreadable_in(folder)


def _started_ray() -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray = import_extra("ray", "ray")
    if not ray.is_initialized():
        ray.init(os.environ.get("RAY_ADDRESS", "local"), include_dashboard=False)
    return ray


def _workers_for(ray: Any, tasks: int, wanted_threads: int, device: str) -> _Workers:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    cores = [int(node.get("CPU", 0)) for node in nodes]
    threads = max(1, min(wanted_threads, max(cores)))
    if device == "cuda" and not gpus:
        raise RunError("expected a GPU in the Ray cluster, but it has none. Leave out --device cuda.")
    if gpus and device != "cpu":
        return _Workers(min(tasks, gpus), "cuda", threads)
    places = sum(count // threads for count in cores)
    return _Workers(min(tasks, places), "cpu", threads)
