"""The calls of `Embedder` whose vectors stay in GPU memory.

Where the backend cannot crop, the vectors come by way of the host.
"""

from collections.abc import Sequence

import numpy as np

from vreid_infer.backends.boxes import Boxed, crops_for_gpu
from vreid_infer.backends.crop_batch import CropBatch
from vreid_infer.backends.cuda.vectors import GpuVectors
from vreid_infer.backends.gpu import GpuBackend
from vreid_infer.backends.pipeline import (
    Blocks,
    OnError,
    checked,
    collect,
    fill_batches,
    raise_first,
    stream,
    stream_boxes,
)
from vreid_infer.pixels.series import ImageSeries


def images_on_gpu(backend: GpuBackend, series: ImageSeries, on_error: OnError) -> GpuVectors:
    """A row for each image."""
    if not backend.cropper:
        return _uploaded(backend, stream(backend, series), "image", on_error)
    size = backend.batch_size
    parts: list[GpuVectors] = []
    for batch in fill_batches(series, size, lambda before: CropBatch(backend, backend, size)):
        crops, errors = batch.crops(alone=True)
        raise_first(errors, "image", on_error, start=len(parts) * size)
        parts.append(backend.run_crops_on_gpu(crops, errors))
    if not parts:
        return GpuVectors.upload(np.empty((0, backend.info.dim), np.float32), backend.gpu)
    return GpuVectors.join(parts)


def boxes_on_gpu(backend: GpuBackend, frames: Sequence[Boxed], on_error: OnError) -> GpuVectors:
    """A row for each box of each frame."""
    if not backend.cropper:
        return _uploaded(backend, stream_boxes(backend, frames), "box", on_error)
    crops, errors = crops_for_gpu(frames, backend.gpu)
    raise_first(errors, "box", on_error)
    return backend.run_crops_on_gpu(crops, errors)


def _uploaded(backend: GpuBackend, blocks: Blocks, noun: str, on_error: OnError) -> GpuVectors:
    return GpuVectors.upload(collect(checked(blocks, noun, on_error), backend.info.dim), backend.gpu)
