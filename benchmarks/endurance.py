"""200,000 crops from 8 threads on one Embedder: the vectors of one thread, in steady memory (Linux)."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.options import Options
from benchmarks.timing import THREADS
from vreid_infer import Embedder
from vreid_infer.bench.memory import peak_memory

CALLERS, STAGES, LARGEST_CALL = 8, 10, 40
TOLERANCE, MAX_GROWTH = 1e-5, 0.05


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def run(options: Options) -> None:
    files = [sample.path.read_bytes() for sample in options.data.samples()]
    expected, shared = Embedder(None, "cpu", 1).embed(files), Embedder(None, "cpu", THREADS)
    share, start, held = options.size(200_000, 160) // STAGES // CALLERS, time.perf_counter(), []

    def caller(seed: int) -> float:
        rng, left, worst = np.random.default_rng(seed), share, 0.0
        while left:
            rows = rng.integers(0, len(files), min(left, rng.integers(1, LARGEST_CALL + 1)))
            worst = max(worst, np.abs(shared.embed([files[row] for row in rows]) - expected[rows]).max())
            left -= len(rows)
        return worst

    with ThreadPoolExecutor(CALLERS) as pool:
        for stage in range(STAGES):  # the first is the warm-up
            worst = max(pool.map(caller, range(stage * CALLERS, (stage + 1) * CALLERS)))
            held.append(resident())
            print(
                f"{(stage + 1) * share * CALLERS:8,} crops {time.perf_counter() - start:5.0f} s: "
                f"off by {worst:.1e}, {held[-1] / 2**20:.0f} MiB held, peak {peak_memory() / 2**20:.0f} MiB",
                flush=True,
            )
            if not worst <= TOLERANCE:
                raise SystemExit("the vectors differ from those of one thread")
    print(f"growth after the warm-up: {(growth := max(held) / held[0] - 1):.1%}")
    if growth > MAX_GROWTH and not options.quick:
        raise SystemExit("memory grew")
