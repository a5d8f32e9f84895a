"""Compares a converted model with its source."""

from dataclasses import dataclass

import numpy as np

from vreid_infer.arrays import Pixels, Vectors
from vreid_infer.backend import Backend

BATCH_SIZES = (1, 3, 16)
REQUIRED_COSINE = {"fp32": 0.9999, "fp16": 0.999, "int8": 0.99}
WORST_CASE_FACTOR = 5  # one crop may be this many times as far off as the mean may


@dataclass(frozen=True)
class Parity:
    """Cosines to the source model, each at the batch size where it is lowest."""

    mean: float
    worst: float
    crops: int


def check_parity(source: Backend, converted: Backend, crops: Pixels, required: float) -> Parity:
    """Raise unless the mean cosine is at least `required` at every batch size, and no crop is far off."""
    expected = _run(source, crops, source.batch_size)
    cosines = np.array([(expected * _run(converted, crops, size)).sum(1) for size in BATCH_SIZES])
    parity = Parity(float(cosines.mean(1).min()), float(cosines.min()), len(crops))
    floor = 1 - WORST_CASE_FACTOR * (1 - required)
    if not (parity.mean >= required and parity.worst >= floor):  # NaN fails too
        advice = "Calibrate on more typical crops, or use fp32." if converted.info.precision == "int8" else ""
        raise RuntimeError(
            f"the export differs from the checkpoint, so nothing was written: expected a mean cosine of "
            f"{required:g} and a worst of {floor:g}, got {parity.mean:.5f} and {parity.worst:.5f}. "
            f"{advice or 'Check that the checkpoint gives finite vectors.'}"
        )
    return parity


def _run(backend: Backend, crops: Pixels, size: int) -> Vectors:
    return np.vstack([backend.run(crops[start : start + size]) for start in range(0, len(crops), size)])
