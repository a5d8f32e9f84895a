"""Embeds many files on Ray Data."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from vreid_infer.ingest.parquet import EmbedFiles, file_keys
from vreid_infer.models.named import model_file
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
        model: A model file or a training run's folder. By default, the bundled model.
        threads: The cores of one worker. By default, 4.
        worker: The class that embeds a batch; it is given the model, the device and the threads.
    """
    keys = file_keys(files)
    model_file(model)  # a mistake that a worker met would arrive as a dead actor
    ray = _started_ray()
    data = import_extra("ray.data", "ray")
    tasks = math.ceil(len(keys) / FILES_PER_TASK)
    workers = _workers_for(ray, tasks, threads or CORES_PER_WORKER)
    log.info("embedding %d files with %d workers on %s", len(keys), workers.number, workers.device)

    resources = {"num_gpus": 1} if workers.device == "cuda" else {"num_cpus": workers.threads}
    embedded = data.from_items(keys, override_num_blocks=tasks).map_batches(
        worker,
        batch_size=None,
        fn_constructor_args=(model and os.path.abspath(model), workers.device, workers.threads),
        compute=data.ActorPoolStrategy(size=workers.number),
        **resources,
    )
    with atomic_folder(out) as folder:
        embedded.write_parquet(str(folder), ray_remote_args={"num_cpus": 0})  # the workers hold every core


def _started_ray() -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray = import_extra("ray", "ray")
    if not ray.is_initialized():
        ray.init(os.environ.get("RAY_ADDRESS", "local"), include_dashboard=False)
    return ray


def _workers_for(ray: Any, tasks: int, wanted_threads: int) -> _Workers:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    cores = [int(node.get("CPU", 0)) for node in nodes]
    threads = max(1, min(wanted_threads, max(cores)))
    if gpus:
        return _Workers(min(tasks, gpus), "cuda", threads)
    places = sum(count // threads for count in cores)
    return _Workers(min(tasks, places), "cpu", threads)
