"""Measures every setting of a model on this machine."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from vreid_infer.backends.loading import open_backend, read_info, served_file
from vreid_infer.backends.pipeline import embed_all
from vreid_infer.backends.protocol import Backend
from vreid_infer.bench.fresh import measure_footprint
from vreid_infer.bench.results import DRAWN, Agreement, Report
from vreid_infer.bench.served import Served, time_settings
from vreid_infer.bench.variants import Variant, VariantExporter, list_variants
from vreid_infer.bench.workload import Workload, fill_gallery, workload_for
from vreid_infer.models.named import SMALL, model_file, named_model
from vreid_infer.models.record import MAX_BATCH
from vreid_infer.reports.machine import describe_machine
from vreid_infer.support.checks import require_number
from vreid_infer.support.cores import thread_count
from vreid_infer.support.errors import RunError
from vreid_infer.support.files import PathLike

CPU_BATCHES = 1, 4, 16
GPU_BATCHES = *CPU_BATCHES, 64
MAX_GALLERY = 10_000_000
MAX_SETTINGS = 500
SECONDS_IN_A_DAY = 86_400

log = logging.getLogger(__name__)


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
    """Measure latency, throughput, memory and agreement with FP32 for each way to serve a model here.

    A timed call decodes and embeds a batch of crops, and searches a gallery file for each.

    Args:
        model: A model's name or file, or a training run's folder. By default, "small".
        crops: Paths of typical crops, to time and to calibrate INT8 on. By default, drawn vehicles.
        backends: Of "onnxruntime", "pytorch" and "tensorrt". By default, all that need no engine built.
        devices: Of "cpu", "cuda" and "cuda:N". By default, the CPU and the first GPU.
        precisions: Of "fp32", "fp16" and "int8". By default, all that each backend has.
        batches: Images in a call, up to 1,024. By default 1, 4 and 16, and 64 with a GPU.
        threads: Cores for a call. By default 1, 4 and all; on a GPU, only the largest is used.
        gallery_size: How many random vectors the gallery holds.
        seconds: The time spent on timing, which all the settings share.
        budget_ms: The p95 latency, in milliseconds, that the best setting must keep within.
        reference: The FP32 source of a finished export, to measure its agreement against.
        progress: Is called with a line about each step.

    Returns:
        A `Report` with the `results` of each setting, the `best` of them, and those `skipped` and why.
    """
    path = model_file(model)
    name = "" if model is None else str(model)
    info = read_info(path)
    variants = list_variants(path, info, backends, devices, precisions)
    batches = _batch_sizes(batches, variants)
    threads = _thread_counts(threads)
    require_number("the number of settings", len(variants) * len(batches) * len(threads), 1, MAX_SETTINGS)
    require_number("the gallery size", gallery_size, 1, MAX_GALLERY, whole=True)
    require_number("seconds", seconds, 0, SECONDS_IN_A_DAY, above=True)
    if budget_ms is not None:
        require_number("the budget", budget_ms, 0, 1000 * SECONDS_IN_A_DAY, above=True)
    workload = workload_for(path, info, crops, reference)
    named = named_model(model)
    ready_int8 = served_file(named, on_gpu=False) if named and named.is_int8_on_cpu else None

    served = []
    skipped = {}
    with tempfile.TemporaryDirectory(prefix="vreid-bench-") as scratch:
        exporter = VariantExporter(path, info, workload.calibration, Path(scratch), ready_int8)
        first_image = Path(scratch, "crop")
        first_image.write_bytes(workload.files[0])
        for variant in variants:
            progress(f"preparing {variant}")
            try:
                file = exporter.file_for(variant)
                command = exporter.export_command(variant, name)
                for count in threads if variant.device == "cpu" else threads[-1:]:
                    backend = open_backend(file, variant.device, count, variant.backend)
                    footprint = measure_footprint(file, variant.device, count, batches, first_image)
                    agreement = _agreement(backend, variant, workload)
                    served.append(Served(variant, count, backend, footprint, agreement, command))
            except (ValueError, RuntimeError, ImportError) as error:
                log.debug("skipping %s", variant, exc_info=True)
                skipped[str(variant)] = " ".join(str(error).split())
        if not served:
            reasons = " ".join(f"{variant}: {reason}" for variant, reason in skipped.items())
            raise RunError(f"no setting runs here. {reasons}")

        progress(f"timing {len(served) * len(batches)} settings")
        gallery_file = Path(scratch, "gallery")
        fill_gallery(gallery_file, info.dim, gallery_size)
        results = time_settings(served, batches, workload.files, gallery_file, seconds)

    described = {key: getattr(info, key) for key in ("architecture", "size", "dim", "fingerprint")}
    return Report(
        model={"name": name or SMALL.name, **described},
        machine=describe_machine(),
        inputs="your crops" if crops else DRAWN,
        gallery_size=gallery_size,
        results=results,
        skipped=skipped,
        budget_ms=budget_ms,
    )


def _batch_sizes(given: Sequence[int], variants: list[Variant]) -> list[int]:
    for size in given:
        require_number("a batch size", size, 1, MAX_BATCH, whole=True)
    on_gpu = any(variant.device != "cpu" for variant in variants)
    default = GPU_BATCHES if on_gpu else CPU_BATCHES
    return sorted(set(given or default))


def _thread_counts(given: Sequence[int]) -> list[int]:
    cores = thread_count(None)
    default = 1, min(4, cores), cores
    return sorted({thread_count(count) for count in given or default})


def _agreement(backend: Backend, variant: Variant, workload: Workload) -> Agreement | None:
    from vreid_infer.export.parity import Parity, required_cosine

    if workload.expected is None:
        return None
    cosines = (embed_all(backend, workload.files) * workload.expected).sum(1)
    parity = Parity.of(cosines[None])
    required = required_cosine(variant.precision, on_gpu=variant.device != "cpu")
    return Agreement(parity.mean, parity.worst, parity.meets(required))
