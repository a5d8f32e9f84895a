"""Readies a network for each bucket as a backend opens: records it, checks the recording and times it."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vreid_infer.backends.cuda.graphs import Enqueue
from vreid_infer.support.arrays import Vectors

ATTEMPTS = 3  # another thread's wait for the whole device breaks a recording
TIMED_RUNS = 2
TOLERANCE = 2e-3

log = logging.getLogger(__name__)


class Ready(NamedTuple):
    """How one bucket runs."""

    enqueue: Enqueue
    seconds: float
    is_graph: bool


def ready_buckets(
    buckets: Sequence[int],
    prepare: Callable[[int], Enqueue],
    record: Callable[[Enqueue], Enqueue | None],
    run: Callable[[Enqueue, int], Vectors],
) -> dict[int, Ready]:
    """A graph for each bucket; or its direct run, if recording fails or the replay gives other vectors.

    Args:
        buckets: The batch sizes.
        prepare: Gives the direct run of a batch size.
        record: Gives the replay of a direct run, or None.
        run: Clears the output, runs the network on a fixed input, and returns so many vectors.
    """
    direct = {}
    expected = {}
    replays = {}
    for bucket in buckets:
        direct[bucket] = prepare(bucket)
        for _ in range(2):  # the first runs of a shape plan and allocate, which cannot be recorded
            expected[bucket] = run(direct[bucket], bucket)
        attempts = (record(direct[bucket]) for _ in range(ATTEMPTS))
        replays[bucket] = next(filter(None, attempts), None)

    ready = {}
    for bucket, replay in replays.items():  # only now, when the runtime has done all its other work
        if replay and not np.allclose(run(replay, bucket), expected[bucket], atol=TOLERANCE, equal_nan=True):
            replay = None
        if not replay:
            log.info("batches of %d run without a CUDA graph", bucket)
        enqueue = replay or direct[bucket]
        ready[bucket] = Ready(enqueue, _seconds(run, enqueue), is_graph=replay is not None)
    return ready


def _seconds(run: Callable[[Enqueue, int], Vectors], enqueue: Enqueue) -> float:
    times = []
    for _ in range(TIMED_RUNS):
        start = time.perf_counter()
        run(enqueue, 1)
        times.append(time.perf_counter() - start)
    return min(times)
