"""Times candidates in turns, so that a drifting machine treats them alike."""

import statistics
import time
from collections.abc import Callable

THREADS = 2
SETTLE_SECONDS = 0.15  # lets the last candidate's worker threads stop spinning
Candidates = dict[str, Callable[[int], object]]


def medians(candidates: Candidates, rounds: int = 9, burst: int = 3) -> dict[str, float]:
    """Each candidate's median time in seconds. Each call gets its number, to rotate inputs by."""
    times: dict[str, list[float]] = {name: [] for name in candidates}
    for turn in range(rounds):
        for name, run in candidates.items():
            time.sleep(SETTLE_SECONDS)
            run(0)  # refills the caches
            for call in range(turn * burst, (turn + 1) * burst):
                start = time.perf_counter()
                run(call)
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def compare(title: str, candidates: Candidates, rounds: int = 9, burst: int = 3) -> None:
    """Print each candidate's median time, and its ratio to the first."""
    times = medians(candidates, rounds, burst)
    print(f"\n{title}")
    for name, median in times.items():
        print(f"  {name:48} {1000 * median:10.3f} ms {median / next(iter(times.values())):8.2f}x", flush=True)
