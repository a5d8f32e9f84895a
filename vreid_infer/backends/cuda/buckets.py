"""The few batch sizes that a GPU backend runs, and how any number of images is divided among them.

A CUDA graph and its tuned kernels serve one shape: a bucket. Rows that a part leaves unused hold old
pictures; no row depends on another, and their vectors are dropped.
"""

from collections.abc import Mapping
from typing import NamedTuple

from vreid_infer.models.record import ModelInfo

BATCH_PIXELS = 2**22
LARGEST_DEFAULT_BATCH = 64
SMALLER_BUCKETS = 32, 12, 4, 1


class Part(NamedTuple):
    """Consecutive images that run as one batch."""

    start: int
    size: int
    bucket: int


def bucket_sizes(info: ModelInfo, batch_size: int) -> list[int]:
    """`batch_size` and the buckets below it. The largest is first, so that its memory serves all."""
    if info.fixed_batch:
        return [info.fixed_batch]
    return [batch_size, *(size for size in SMALLER_BUCKETS if size < batch_size)]


def default_batch_size(info: ModelInfo) -> int:
    """The largest batch on a GPU: 64, or the smaller power of two that keeps to 4 million pixels."""
    fitting = max(1, BATCH_PIXELS // info.size**2)
    previous_power_of_two = 1 << (fitting.bit_length() - 1)
    return info.fixed_batch or min(LARGEST_DEFAULT_BATCH, previous_power_of_two)


def fastest_parts(seconds: Mapping[int, float]) -> list[list[Part]]:
    """For each number of images up to the largest bucket, its fastest division, given each bucket's time.

    A small GPU runs 33 images as 32 and 1, and a large one may run them as 64.
    """
    plans: list[list[Part]] = [[]]
    totals = [0.0]
    for count in range(1, max(seconds) + 1):
        total, last = min((totals[max(count - size, 0)] + seconds[size], size) for size in seconds)
        start = max(count - last, 0)
        plans.append([*plans[start], Part(start, count - start, last)])
        totals.append(total)
    return plans
