"""Times settings that are open, in turns, and gathers each one's result."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from vreid_infer.backends.protocol import Backend
from vreid_infer.bench.fresh import Footprint
from vreid_infer.bench.results import Agreement, Result
from vreid_infer.bench.stages import Requests, time_preparation, time_transfer
from vreid_infer.bench.timing import Call, time_in_turns
from vreid_infer.bench.variants import Variant
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.support.devices import parse_device

ROUNDS = 5
TORCH_SETTLE_SECONDS = 0.05


@dataclass(frozen=True)
class Served:
    """A variant that is open with a number of threads, and what is known of it before it is timed."""

    variant: Variant
    threads: int
    backend: Backend
    footprint: Footprint
    agreement: Agreement | None
    export: str | None  # the command that makes it


def time_settings(
    served: list[Served], batches: list[int], files: list[bytes], gallery_file: Path, seconds: float
) -> list[Result]:
    """A result for each open variant at each batch size. `seconds` of timing are shared among them all."""
    with ExitStack() as undo:
        galleries = {
            threads: undo.enter_context(Gallery(gallery_file, threads=threads))
            for threads in {setting.threads for setting in served}
        }
        requests = {}
        calls: dict[tuple[int, int], Call] = {}
        settle = 0.0
        for number, setting in enumerate(served):
            for batch in batches:
                key = number, batch
                requests[key] = Requests(setting.backend, files, batch, galleries[setting.threads])
                calls[key] = requests[key]
                if setting.variant.backend == "pytorch":
                    calls[key] = _on_torch_threads(setting.threads, requests[key], undo)
                    settle = TORCH_SETTLE_SECONDS
        latencies = time_in_turns(calls, ROUNDS, seconds=seconds / ROUNDS / len(calls), settle=settle)

    results = []
    for number, setting in enumerate(served):
        info = setting.backend.info
        device = parse_device(setting.variant.device)
        per_image = time_preparation(files, info)
        for place, batch in enumerate(batches):
            latency = latencies[number, batch]
            transfer = time_transfer(device.gpu, info, batch) if device.kind == "cuda" else 0.0
            result = Result(
                variant=setting.variant,
                threads=setting.threads,
                batch=batch,
                latency_ms=latency,
                split_ms=requests[number, batch].split(latency, per_image, transfer),
                agreement=setting.agreement,
                cold_start_s=setting.footprint.cold_start,
                peak_memory_mib=setting.footprint.memory[place],
                gpu_memory_mib=setting.footprint.gpu_memory[place],
                export=setting.export,
            )
            results.append(result)
    return results


def _on_torch_threads(threads: int, call: Call, undo: ExitStack) -> Call:
    """Torch has one thread pool for the whole process."""
    import torch

    undo.callback(torch.set_num_threads, torch.get_num_threads())

    def limited(number: int) -> None:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        call(number)

    return limited
