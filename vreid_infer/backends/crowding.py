"""Chooses between sharing a batch among threads and running it on one, when other work crowds the cores.

Threads that share a batch wait for each other after every layer, so one that has lost its core holds up all.
"""

import time
from collections.abc import Callable

from vreid_infer.support.arrays import Vectors

CROWDED_BELOW = 0.8  # of the processor time that the threads would get on a quiet machine
MEMORY = 0.8  # the share of the past in each running mean
TRIAL_EVERY = 12  # calls, after which the slower way is timed again


class Crowding:
    """What recent calls of one batch size took. Threads may race to update it, which only blurs its means."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._share_obtained = 1.0
        self._seconds: dict[bool, float] = {}  # by whether the threads shared the batch
        self._calls = 0

    @property
    def is_crowded(self) -> bool:
        """Whether threads that shared a batch have lately had to wait for cores."""
        return self._share_obtained < CROWDED_BELOW

    def run(self, work: Callable[[bool], Vectors]) -> Vectors:
        """Call `work`, telling it whether to share its batch."""
        sharing = self.should_share()
        started = time.perf_counter()
        thread_before = time.thread_time()
        process_before = time.process_time()
        vectors = work(sharing)
        seconds = time.perf_counter() - started
        this_thread = time.thread_time() - thread_before
        mean_thread = (time.process_time() - process_before) / self._threads
        self.note(sharing, seconds, min(this_thread, mean_thread) / seconds)
        return vectors

    def should_share(self) -> bool:
        """Always on a quiet machine. On a crowded one, if that has lately been faster; but for trials."""
        self._calls += 1
        if not self.is_crowded:
            return True
        is_faster = self._seconds[True] < self._seconds.get(False, 0)
        is_trial = self._calls % TRIAL_EVERY == 0
        return not is_faster if is_trial else is_faster

    def note(self, sharing: bool, seconds: float, share_obtained: float) -> None:
        """Take in how long a call took, and what share of that time each of its threads had a core."""
        self._seconds[sharing] = _blended(self._seconds.get(sharing, seconds), seconds)
        if sharing:
            self._share_obtained = _blended(self._share_obtained, share_obtained)


def _blended(past: float, present: float) -> float:
    return MEMORY * past + (1 - MEMORY) * present
