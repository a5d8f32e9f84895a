"""Measures every setting of a model on this machine."""

import random
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from vreid_infer.backends.loading import Backend, model_file, open_backend, parse_device, read_info
from vreid_infer.backends.pipeline import embed_all
from vreid_infer.bench.fresh import Footprint, measure_footprint
from vreid_infer.bench.results import Agreement, Report, Result
from vreid_infer.bench.stages import Requests, time_preparation, time_transfer
from vreid_infer.bench.timing import Call, time_in_turns
from vreid_infer.bench.variants import Maker, Variant, list_variants
from vreid_infer.embedder import BUNDLED_MODEL
from vreid_infer.export.parity import Parity, required_cosine
from vreid_infer.models.record import MAX_BATCH, ModelInfo
from vreid_infer.pixels.images import ImageInput, load
from vreid_infer.reports.drawing import draw_vehicle
from vreid_infer.reports.machine import describe_machine
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.errors import InputError, RunError
from vreid_infer.support.files import PathLike
from vreid_infer.support.system import thread_count

ROUNDS, TIMED_CROPS, DRAWN_CROPS = 5, 64, 64
MAX_GALLERY, MAX_SETTINGS = 10_000_000, 500
TORCH_SETTLE_SECONDS = 0.05


@dataclass(frozen=True)
class _Served:
    """A variant that is open with a number of threads."""

    variant: Variant
    threads: int
    backend: Backend
    footprint: Footprint
    agreement: Agreement | None
    export: str | None


def bench(
    model: PathLike | None = None,
    *,
    crops: Sequence[PathLike] = (),
    backends: Sequence[str] = (),
    devices: Sequence[str] = (),
    precisions: Sequence[str] = (),
    batches: Sequence[int] = (),
    threads: Sequence[int] = (),
    gallery_size: int = 10_000,
    seconds: float = 10.0,
    budget_ms: float | None = None,
    reference: PathLike | None = None,
    progress: Callable[[str], object] = lambda text: None,
) -> Report:
    """docs/bench.md describes each argument. `seconds` of timing are shared among all the settings."""
    path, cores = model_file(model or BUNDLED_MODEL), thread_count(None)
    info = read_info(path)
    variants = list_variants(path, info, backends, devices, precisions)
    on_gpu = any(variant.device != "cpu" for variant in variants)
    batches = sorted(set(batches or (1, 4, 16, 64)[: 3 + on_gpu]))
    threads = sorted({*map(thread_count, threads or (1, min(4, cores), cores))})
    _check_limits(batches, len(variants) * len(batches) * len(threads), gallery_size, seconds, budget_ms)
    files, calibration = _inputs(crops)
    expected = _fp32_vectors(path, info, reference, files)

    served, skipped, name = [], {}, "" if model is None else str(model)
    with tempfile.TemporaryDirectory(prefix="vreid-bench-") as scratch, ExitStack() as opened:
        maker, image = Maker(path, info, calibration, Path(scratch)), Path(scratch, "crop")
        image.write_bytes(files[0])
        for variant in variants:
            progress(f"preparing {variant}")
            try:
                file, export = maker.file_for(variant), maker.export_command(variant, name)
                for count in threads if variant.device == "cpu" else threads[-1:]:
                    backend = open_backend(file, variant.device, count)
                    footprint = measure_footprint(file, variant.device, count, batches, image)
                    agreement = _agreement(backend, variant, files, expected)
                    served.append(_Served(variant, count, backend, footprint, agreement, export))
            except (ValueError, RuntimeError, ImportError) as error:
                skipped[str(variant)] = " ".join(str(error).split())
        if not served:
            raise RunError("no setting runs here. " + " ".join(f"{k}: {v}" for k, v in skipped.items()))
        progress(f"timing {len(served) * len(batches)} settings")
        _fill(stored := Path(scratch, "gallery"), info.dim, gallery_size)
        galleries = {count: opened.enter_context(Gallery(stored, threads=count)) for count in threads}
        results = _time(served, batches, files, galleries, seconds)
    described = {key: getattr(info, key) for key in ("architecture", "size", "dim", "fingerprint")}
    inputs = "your crops" if crops else "drawn vehicles"
    return Report(
        {"name": name or "bundled", **described},
        describe_machine(),
        inputs,
        gallery_size,
        results,
        skipped,
        budget_ms,
    )


def _time(
    served: list[_Served],
    batches: list[int],
    files: list[bytes],
    galleries: dict[int, Gallery],
    seconds: float,
) -> list[Result]:
    requests = {
        (n, batch): Requests(one.backend, files, batch, galleries[one.threads])
        for n, one in enumerate(served)
        for batch in batches
    }
    in_torch = {n for n, one in enumerate(served) if one.variant.backend == "pytorch"}
    with ExitStack() as undo:
        calls = {
            (n, batch): _on_torch_threads(served[n].threads, call, undo) if n in in_torch else call
            for (n, batch), call in requests.items()
        }
        settle = TORCH_SETTLE_SECONDS if in_torch else 0.0
        latencies = time_in_turns(calls, ROUNDS, 1, seconds / ROUNDS / len(calls), settle)
    results = []
    for n, one in enumerate(served):
        (kind, gpu), info, footprint = parse_device(one.variant.device), one.backend.info, one.footprint
        per_image = time_preparation(files, info)
        for batch, memory, on_gpu in zip(batches, footprint.memory, footprint.gpu_memory, strict=True):
            latency = latencies[n, batch]
            transfer = time_transfer(gpu, info, batch) if kind == "cuda" else 0.0
            split = requests[n, batch].split(latency, per_image, transfer)
            measured = latency, split, one.agreement, footprint.cold_start, memory, on_gpu
            results.append(Result(one.variant, one.threads, batch, *measured, one.export))
    return results


def _check_limits(
    batches: list[int], settings: int, gallery_size: int, seconds: float, budget: float | None
) -> None:
    for name, value, limit in (
        ("a batch size", batches[0], MAX_BATCH),
        ("a batch size", batches[-1], MAX_BATCH),
        ("a number of settings", settings, MAX_SETTINGS),
        ("a gallery size", gallery_size, MAX_GALLERY),
        ("seconds", seconds, 86_400),
        ("a budget", 1 if budget is None else budget, 86_400_000),
    ):
        if not 0 < value <= limit:
            raise InputError(f"expected {name} above 0 and up to {limit:,}, got {value}")


def _inputs(crops: Sequence[PathLike]) -> tuple[list[bytes], Sequence[ImageInput]]:
    """Encoded files to time, and other crops to calibrate INT8 on."""
    if not crops:
        drawn = [draw_vehicle(n, 37 * n, 0.6 + n % 7 / 10) for n in range(DRAWN_CROPS)]
        return [cv2.imencode(".jpg", crop)[1].tobytes() for crop in drawn[::2]], drawn[1::2]
    mixed, count = random.Random(0).sample(list(crops), len(crops)), min(TIMED_CROPS, -(-len(crops) // 2))
    for crop in mixed[:count]:
        load(crop)  # so that an error names the file
    return [Path(crop).read_bytes() for crop in mixed[:count]], mixed[count:]


def _fp32_vectors(
    model: Path, info: ModelInfo, reference: PathLike | None, files: list[bytes]
) -> Vectors | None:
    """From the reference, or else from the model or the bundled one if either is its FP32 source."""
    for path in [model_file(reference)] if reference else [model, BUNDLED_MODEL]:
        own = info if path == model else read_info(path)
        if own.fingerprint == info.fingerprint and (own.convertible or own.precision == "fp32"):
            device = "auto" if path.suffix.lower() == ".engine" else "cpu"
            return embed_all(open_backend(path, device, thread_count(None)), files)
    if reference:
        raise InputError(
            f"{reference}: expected the checkpoint or FP32 export of the model {info.fingerprint}, "
            f"got {own.precision} of {own.fingerprint}"
        )
    return None


def _agreement(
    backend: Backend, variant: Variant, files: list[bytes], expected: Vectors | None
) -> Agreement | None:
    if expected is None:
        return None
    parity = Parity.of((embed_all(backend, files) * expected).sum(1)[None])
    return Agreement(
        parity.mean, parity.worst, parity.meets(required_cosine(variant.precision, variant.device != "cpu"))
    )


def _fill(path: Path, dim: int, size: int) -> None:
    rng = np.random.default_rng(0)
    with Gallery(path) as gallery:
        for start in range(0, size, 2**15):
            keys = [str(n) for n in range(start, min(size, start + 2**15))]
            gallery.add(rng.standard_normal((len(keys), dim), np.float32), keys)


def _on_torch_threads(threads: int, call: Call, undo: ExitStack) -> Call:
    """Torch has one thread pool for the whole process."""
    import torch

    undo.callback(torch.set_num_threads, torch.get_num_threads())

    def limited(number: int) -> None:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        call(number)

    return limited
