"""What only a new process can show: the cold start, and the memory that one setting needs by itself."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vreid_infer.bench.memory import free_gpu_memory, peak_memory
from vreid_infer.embedder import Embedder
from vreid_infer.support.errors import RunError

MIB = 2**20


@dataclass(frozen=True)
class Footprint:
    """What one setting costs a new process."""

    cold_start: float  # seconds from launching Python to the first vector
    memory: list[float]  # the peak in MiB, for each batch size
    gpu_memory: list[float | None]


def measure_footprint(
    model: Path, device: str, threads: int, batches: Sequence[int], image: Path
) -> Footprint:
    """Embed an image file in a new process, at each batch size. These must rise, since peaks only grow."""
    free = free_gpu_memory(device)
    command = [sys.executable, "-m", __name__, *map(str, (model, device, threads, image, *batches))]
    launched = time.time()
    child = subprocess.run(
        command,
        capture_output=True,
        text=True,
        check=False,
        env=os.environ | {"OMP_NUM_THREADS": str(threads)},
    )
    if child.returncode:
        reason = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
        raise RunError(f"it fails in a new process ({reason})")
    ready, peaks, left = json.loads(child.stdout.splitlines()[-1])
    on_gpu = [None if free is None else (free - now) / MIB for now in left]
    return Footprint(ready - launched, [peak / MIB for peak in peaks], on_gpu)


def _child(model: str, device: str, threads: str, image: str, *batches: str) -> None:
    embedder = Embedder(model, device, int(threads))
    embedder.embed(image)
    ready = time.time()
    peaks = []
    left = []
    for batch in batches:
        embedder.embed([image] * int(batch))
        peaks.append(peak_memory())
        left.append(free_gpu_memory(device))
    print(json.dumps([ready, peaks, left]))


if __name__ == "__main__":
    _child(*sys.argv[1:])
