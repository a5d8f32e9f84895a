"""Streams images through preprocessing and a backend, in order and in bounded memory.

`stream` or `stream_boxes` embeds batches, `checked` deals with their failures, and `collect` joins them.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import chain, count, islice
from typing import Literal, TypeVar

import numpy as np

from vreid_infer import _native
from vreid_infer.backends.batch import Batch, Embedded, HostBatch
from vreid_infer.backends.boxes import Boxed, crops_for_gpu, crops_on_host
from vreid_infer.backends.crop_batch import CropBatch, embed_crops
from vreid_infer.backends.protocol import Backend
from vreid_infer.backends.scheduling import schedule_for
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.images import ImageInput
from vreid_infer.pixels.series import ImageSeries, image_series
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.errors import RunError

OnError = Literal["raise", "nan"]
Blocks = Generator[Embedded, None, None]
Filled = TypeVar("Filled", bound=Batch)
LONG_RUN = 256  # images, from which a GPU decodes JPEG files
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


def stream_boxes(backend: Backend, frames: Sequence[Boxed]) -> Blocks:
    """Yield the results for all the boxes of these frames, which a GPU crops itself if it can."""
    if not (cropper := backend.cropper):
        yield from stream(backend, crops_on_host(frames))
        return
    crops, errors = crops_for_gpu(frames, cropper.gpu)
    if crops:
        yield embed_crops(cropper, crops, errors)


def checked(blocks: Blocks, noun: str, on_error: OnError) -> Iterator[Vectors]:
    """Yield each block's vectors, once they are known to be unit vectors.

    A row whose input failed raises `ImageError`, or stays NaN under `on_error="nan"`. Errors give its
    position among all the blocks, after `noun`: "image 7" or "box 7".
    """
    start = 0
    with closing(blocks):  # so that an error stops the lanes at once
        for vectors, errors in blocks:
            raise_first(errors, noun, on_error, start)
            broken = [row for row in _non_unit_rows(vectors) if row not in errors]
            if broken:
                raise RunError(
                    f"{noun} {start + broken[0]}: expected a unit vector, but the model's output is "
                    "non-finite or of another length. The model is damaged or overflows: "
                    "export it again, in FP32."
                )
            yield vectors
            start += len(vectors)


def raise_first(errors: dict[int, ImageError], noun: str, on_error: OnError, start: int = 0) -> None:
    """Unless `on_error` is "nan", raise the first row's error, after `noun` and its place from `start`."""
    if errors and on_error == "raise":
        row = min(errors)
        raise ImageError(f"{noun} {start + row}: {errors[row]}") from errors[row].__cause__


def collect(blocks: Iterable[Vectors], dim: int) -> Vectors:
    """Join blocks of rows into one (N, dim) float32 array."""
    remaining = iter(blocks)
    first_two = list(islice(remaining, 2))
    if len(first_two) == 1:
        return first_two[0]
    rows = bytearray()  # grows in place; concatenating would hold every row twice
    for block in chain(first_two, remaining):
        rows += block.data
    return np.frombuffer(rows, np.float32).reshape(-1, dim)


def fill_batches(series: ImageSeries, size: int, new_batch: Callable[[int], Filled]) -> Iterator[Filled]:
    """Yield batches of up to `size` images. `new_batch` is told how many images came before."""
    remaining = iter(series.images)
    for before in count(step=size):
        batch = new_batch(before)
        for image in islice(remaining, size):
            batch.add(image, may_wait=series.persists(image))
        if not batch.size:
            return
        yield batch


def _batches(backend: Backend, series: ImageSeries, size: int) -> Iterator[Batch]:
    def new_batch(before: int) -> Batch:
        if not (cropper := backend.cropper):
            return HostBatch(backend, size)
        is_long = (series.length or before) >= LONG_RUN
        return CropBatch(backend, cropper, size, decodes_on_gpu=is_long)

    return fill_batches(series, size, new_batch)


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
    each = np.arange(len(vectors))
    squared_lengths = _native.pair_dots(vectors, each, vectors, each, 1)
    is_unit = abs(squared_lengths - 1) < SQUARED_LENGTH_TOLERANCE  # false for NaN too
    rows: list[int] = (~is_unit).nonzero()[0].tolist()
    return rows
