"""Prints what the timing code of `vreid bench` measures."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from vreid_infer.bench.memory import peak_memory
from vreid_infer.bench.timing import Call, time_in_turns

T = TypeVar("T")
THREADS = 2
SETTLE_SECONDS = 0.15


def medians(candidates: Mapping[str, Call], rounds: int = 9, burst: int = 3) -> dict[str, float]:
    """In milliseconds."""
    times = time_in_turns(candidates, rounds, burst, settle=SETTLE_SECONDS if rounds > 1 else 0)
    return {name: latency.p50 for name, latency in times.items()}


def compare(title: str, candidates: Mapping[str, Call], rounds: int = 9, burst: int = 3) -> dict[str, float]:
    """Print each candidate's median time, and its ratio to the first."""
    times = medians(candidates, rounds, burst)
    print(f"\n{title}")
    for name, median in times.items():
        print(f"  {name:48} {median:10.3f} ms {median / next(iter(times.values())):8.2f}x", flush=True)
    return times


def once(title: str, work: Callable[[], T]) -> T:
    """Print the time of long work, and its peak memory above what the process held before (Linux)."""
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's own peak
    before, start = peak_memory(), time.perf_counter()
    result = work()
    print(
        f"{title:50} {time.perf_counter() - start:8.2f} s {(peak_memory() - before) / 1e9:6.2f} GB",
        flush=True,
    )
    return result
