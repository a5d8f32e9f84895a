"""Times candidates in turns, so that a drifting machine treats them alike."""

import statistics
import time
from collections.abc import Callable

THREADS = 2
SETTLE_SECONDS = 0.02  # lets the last candidate's worker threads stop spinning


def compare(
    title: str, candidates: dict[str, Callable[[int], object]], rounds: int = 9, burst: int = 3
) -> None:
    """Print each candidate's median time, and its ratio to the first. Each call gets its number."""
    times: dict[str, list[float]] = {name: [] for name in candidates}
    for turn in range(rounds):
        for name, run in candidates.items():
            time.sleep(SETTLE_SECONDS)
            run(0)  # refills the caches
            for call in range(turn * burst, (turn + 1) * burst):
                start = time.perf_counter()
                run(call)
                times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(values) for name, values in times.items()}
    print(f"\n{title}")
    for name, median in medians.items():
        print(
            f"  {name:44} {1000 * median:10.3f} ms {median / next(iter(medians.values())):8.2f}x", flush=True
        )
