"""What every setting is given to do: crops to embed, the vectors to agree with, and a gallery to search."""

import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import simplejpeg

from vreid_infer.backends.loading import open_backend, read_info
from vreid_infer.backends.pipeline import embed_all
from vreid_infer.models.formats import ENGINE, format_of
from vreid_infer.models.named import model_file, name_of
from vreid_infer.models.record import ModelInfo
from vreid_infer.pixels.images import ImageInput, load
from vreid_infer.reports.drawing import draw_vehicle
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.cores import thread_count
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike

TIMED_CROPS = 64
DRAWN_CROPS = 64
ADDED_AT_ONCE = 2**15


class Workload(NamedTuple):
    """The inputs of a sweep."""

    files: list[bytes]  # encoded crops, to time
    calibration: Sequence[ImageInput]  # other crops, to calibrate INT8 on
    expected: Vectors | None  # the files' FP32 vectors, unknown without an FP32 model


def workload_for(
    model: Path, info: ModelInfo, crops: Sequence[PathLike], reference: PathLike | None
) -> Workload:
    """Divide the user's crops, or else drawn ones, and embed those to time with the model's FP32 source."""
    files, calibration = _divided(crops) if crops else _drawn()
    return Workload(files, calibration, _fp32_vectors(model, info, reference, files))


def fill_gallery(path: Path, dim: int, size: int) -> None:
    """Make a gallery file of `size` random vectors."""
    rng = np.random.default_rng(0)
    with Gallery(path) as gallery:
        for start in range(0, size, ADDED_AT_ONCE):
            keys = [str(n) for n in range(start, min(size, start + ADDED_AT_ONCE))]
            gallery.add(rng.standard_normal((len(keys), dim), np.float32), keys)


def _drawn() -> tuple[list[bytes], Sequence[ImageInput]]:
    drawn = [draw_vehicle(n, heading=37 * n, light=0.6 + n % 7 / 10) for n in range(DRAWN_CROPS)]
    files = [simplejpeg.encode_jpeg(crop, 95, "BGR", "420") for crop in drawn[::2]]
    return files, drawn[1::2]


def _divided(crops: Sequence[PathLike]) -> tuple[list[bytes], Sequence[ImageInput]]:
    shuffled = random.Random(0).sample(list(crops), len(crops))
    timed = min(TIMED_CROPS, math.ceil(len(crops) / 2))
    for crop in shuffled[:timed]:
        load(crop)  # so that an error names the file
    files = [Path(crop).read_bytes() for crop in shuffled[:timed]]
    return files, shuffled[timed:]


def _fp32_vectors(
    model: Path, info: ModelInfo, reference: PathLike | None, files: list[bytes]
) -> Vectors | None:
    """From the reference, or else from the model or a named one if either is its FP32 source."""
    candidates = [reference] if reference else [model, name_of(info.fingerprint)]
    for path in map(model_file, filter(None, candidates)):
        own = info if path == model else read_info(path)
        computes_in_fp32 = own.convertible or own.precision == "fp32"
        if own.fingerprint == info.fingerprint and computes_in_fp32:
            device = "auto" if format_of(path) is ENGINE else "cpu"
            return embed_all(open_backend(path, device, thread_count(None)), files)
    if reference:
        raise InputError(
            f"{reference}: expected the checkpoint or FP32 export of the model {info.fingerprint}, "
            f"got {own.precision} of {own.fingerprint}"
        )
    return None
