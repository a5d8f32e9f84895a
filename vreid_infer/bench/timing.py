"""Times candidates in turns, so that a machine that drifts or throttles treats them alike."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

Name = TypeVar("Name")
Call = Callable[[int], object]


@dataclass(frozen=True)
class Latency:
    """The times of repeated calls, in milliseconds. Each percentile is the time of a call that happened."""

    p50: float
    p95: float
    p99: float
    mean: float
    calls: int

    @classmethod
    def of(cls, seconds: Sequence[float]) -> "Latency":
        """Summarise the seconds that each call took."""
        times = 1000 * np.array(seconds)
        p50, p95, p99 = np.percentile(times, (50, 95, 99), method="inverted_cdf").tolist()
        return cls(p50, p95, p99, float(times.mean()), len(times))


def time_in_turns(
    candidates: Mapping[Name, Call], rounds: int, burst: int = 1, seconds: float = 0.0, settle: float = 0.0
) -> dict[Name, Latency]:
    """Time each candidate in each of `rounds` turns, and return their latencies by name.

    A call gets its number, to rotate inputs by, and must wait for its device before it returns. A turn is a
    pause of `settle` seconds, for the last candidate's threads to stop spinning; an untimed call with the
    number -1; and `burst` calls, or more until `seconds` are over.
    """
    times: dict[Name, list[float]] = {name: [] for name in candidates}
    for _ in range(rounds):
        for name, call in candidates.items():
            time.sleep(settle)
            own = times[name]
            deadline = time.perf_counter() + seconds
            call(-1)
            enough = len(own) + burst
            while len(own) < enough or time.perf_counter() < deadline:
                start = time.perf_counter()
                call(len(own))
                own.append(time.perf_counter() - start)
    return {name: Latency.of(own) for name, own in times.items()}
