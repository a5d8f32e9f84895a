"""Streams images through preprocessing and a backend, in order and in bounded memory.

`stream` or `stream_gpu_crops` embeds batches, `checked` deals with their failures, and `collect` joins them.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import chain, islice
from typing import Literal

import numpy as np

from vreid_infer.backends.batch import Batch, Embedded, embed_around_errors
from vreid_infer.backends.buckets import GpuBackend
from vreid_infer.backends.cuda.frames import DeviceImage
from vreid_infer.backends.protocol import Backend
from vreid_infer.backends.scheduling import schedule_for
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.images import ImageInput
from vreid_infer.pixels.series import ImageSeries, image_series
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.errors import RunError

OnError = Literal["raise", "nan"]
Blocks = Generator[Embedded, None, None]
QUEUED_BATCHES_PER_LANE = 2  # so that a lane has its next batch while the caller takes the last
SQUARED_LENGTH_TOLERANCE = 0.01


def embed_all(backend: Backend, images: Iterable[ImageInput]) -> Vectors:
    """The (N, D) vectors of image files or BGR arrays. The first that is unreadable raises `ImageError`."""
    blocks = stream(backend, image_series(images))
    return collect(checked(blocks, "image", "raise"), backend.info.dim)


def stream(backend: Backend, series: ImageSeries) -> Blocks:
    """Yield the results of consecutive batches, reading only a few batches ahead of the caller."""
    schedule = schedule_for(backend, series.length)
    later_batches = _batches(backend, series, schedule.batch_size)
    first_batches = list(islice(later_batches, 2))  # a stream may prove too short for lanes
    batches = chain(first_batches, later_batches)
    if schedule.lanes > 1 and len(first_batches) > 1:
        yield from _in_lanes(batches, schedule.lanes)
    else:
        for batch in batches:
            yield batch.embed(alone=True)


def stream_gpu_crops(backend: GpuBackend, crops: Sequence[DeviceImage | ImageError]) -> Blocks:
    """Yield the one result of crops that the backend reads straight from GPU memory."""
    errors = {row: crop for row, crop in enumerate(crops) if isinstance(crop, ImageError)}
    if crops:
        yield embed_around_errors(backend.run_crops, crops, backend.info.dim, errors)


def checked(blocks: Blocks, noun: str, on_error: OnError) -> Iterator[Vectors]:
    """Yield each block's vectors, once they are known to be unit vectors.

    A row whose input failed raises `ImageError`, or stays NaN under `on_error="nan"`. Errors give its
    position among all the blocks, after `noun`: "image 7" or "box 7".
    """
    start = 0
    with closing(blocks):  # so that an error stops the lanes at once
        for vectors, errors in blocks:
            if errors and on_error == "raise":
                row = min(errors)
                raise ImageError(f"{noun} {start + row}: {errors[row]}") from errors[row].__cause__
            broken = [row for row in _non_unit_rows(vectors) if row not in errors]
            if broken:
                raise RunError(
                    f"{noun} {start + broken[0]}: expected a unit vector, but the model's output is "
                    "non-finite or of another length. The model is damaged or overflows: "
                    "export it again, in FP32."
                )
            yield vectors
            start += len(vectors)


def collect(blocks: Iterable[Vectors], dim: int) -> Vectors:
    """Join blocks of rows into one (N, dim) float32 array."""
    rows = bytearray()  # grows in place; concatenating would hold every row twice
    for block in blocks:
        rows += block.data
    return np.frombuffer(rows, np.float32).reshape(-1, dim)


def _batches(backend: Backend, series: ImageSeries, size: int) -> Iterator[Batch]:
    remaining = iter(series.images)
    while True:
        batch = Batch(backend, size)
        for image in islice(remaining, size):
            batch.add(image, may_wait=series.persists(image))
        if not batch.size:
            return
        yield batch


def _in_lanes(batches: Iterable[Batch], lanes: int) -> Iterator[Embedded]:
    # A pool for each call costs microseconds, and leaves no threads behind to break a fork.
    pool = ThreadPoolExecutor(lanes, thread_name_prefix="vreid")
    running: deque[Future[Embedded]] = deque()
    try:
        for batch in batches:
            running.append(pool.submit(batch.embed, alone=False))
            if len(running) > QUEUED_BATCHES_PER_LANE * lanes:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _non_unit_rows(vectors: Vectors) -> list[int]:
    squared_lengths = np.einsum("ij,ij->i", vectors, vectors).tolist()
    # Written with `not`, so that NaN counts too.
    return [
        row for row, squared in enumerate(squared_lengths) if not abs(squared - 1) < SQUARED_LENGTH_TOLERANCE
    ]
