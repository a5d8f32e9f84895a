"""Decides how a call's images are divided into batches, and how the cores divide the batches.

There are two ways. Under *sharing*, one batch runs at a time on all the cores. Under *lanes*, each core
decodes, prepares and embeds batches of its own, and none waits for the others between layers.
"""

import math
from typing import NamedTuple

from vreid_infer.backends.protocol import MAX_THREADS_IN_A_BATCH, Backend

SERIAL_SHARE = 0.09  # of the network, which threads that share one batch cannot divide
LANE_COST = 0.05  # of a full batch: starting a thread, which reads the weights for itself


class Schedule(NamedTuple):
    """How one call runs."""

    batch_size: int
    lanes: int  # batches that run side by side; 1 means that each has all the cores


def schedule_for(backend: Backend, count: int | None) -> Schedule:
    """The fastest schedule for `count` images, or for a stream of unknown length if that is None."""
    if count is None or backend.device != "cpu":
        return Schedule(backend.batch_size, backend.lanes)
    if _sharing_is_faster(backend, count):
        return Schedule(backend.batch_size, lanes=1)
    if backend.info.fixed_batch:
        return Schedule(backend.batch_size, backend.lanes)
    return Schedule(_even_batch_size(backend, count), backend.lanes)


def _sharing_is_faster(backend: Backend, count: int) -> bool:
    """True for few images, or a number that divides unevenly. The unit of time is one image on one core."""
    threads = min(backend.lanes, MAX_THREADS_IN_A_BATCH)
    speed_up = threads / (1 + SERIAL_SHARE * (threads - 1))  # Amdahl's law
    time_sharing = count / speed_up

    images_in_fullest_lane = math.ceil(count / backend.lanes)
    time_in_lanes = images_in_fullest_lane + LANE_COST * backend.batch_size
    return time_sharing < time_in_lanes


def _even_batch_size(backend: Backend, count: int) -> int:
    """The size that gives every lane the same number of batches, so that all finish together."""
    batches_per_lane = math.ceil(count / (backend.batch_size * backend.lanes))
    return math.ceil(count / (batches_per_lane * backend.lanes))
