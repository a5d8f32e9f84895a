"""Compares a converted model with its source."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vreid_infer.backends.protocol import Backend
from vreid_infer.export.accuracy import AccuracyChange
from vreid_infer.pixels.images import ImageInput
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.reports.drawing import draw_vehicle
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.errors import RunError

BATCH_SIZES = (1, 3, 16)
REQUIRED_COSINE = {"fp32": 0.9999, "fp16": 0.999, "int8": 0.99}
WORST_CASE_FACTOR = 5  # one crop may be this many times as far off as the mean may
ADVICE = {
    "fp32": "Check that the source gives finite vectors.",
    "fp16": "Use --precision fp32.",
    "int8": "Calibrate on more typical crops, or use a higher precision.",
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parity:
    """How well an export agrees with its source. Each cosine is taken at the batch size where it is lowest.

    Attributes:
        mean: The mean cosine between the export's vector for a crop and the source's.
        worst: The lowest such cosine.
        crops: How many crops were compared.
        accuracy: The change in mAP, if there were labelled images to measure it on.
    """

    mean: float
    worst: float
    crops: int
    accuracy: AccuracyChange | None = None

    @classmethod
    def of(cls, cosines: Vectors) -> "Parity":
        """For this library's own use: summarise a (batch sizes, crops) array of cosines."""
        return cls(float(cosines.mean(1).min()), float(cosines.min()), cosines.shape[1])

    def meets(self, required: float) -> bool:
        """Whether the mean cosine is at least `required`, and no crop is far below it."""
        return self.mean >= required and self.worst >= _floor(required)  # NaN fails


def required_cosine(precision: str, on_gpu: bool = False) -> float:
    """The mean cosine that an export must reach. On a GPU, FP32 runs as TF32, which has FP16's digits."""
    return REQUIRED_COSINE["fp16" if on_gpu and precision == "fp32" else precision]


def drawn_crops() -> list[ImageInput]:
    """Sixteen drawn vehicles as BGR arrays, to check on when there are no real crops."""
    return [draw_vehicle(n, 23 * n) for n in range(16)]


def check_parity(source: Backend, converted: Backend, crops: Sequence[ImageInput], required: float) -> Parity:
    """Raise unless the mean cosine is at least `required` at every batch size, and no crop is far off."""
    expected = _run(source, crops, source.batch_size)
    cosines = np.array([(expected * _run(converted, crops, size)).sum(1) for size in BATCH_SIZES])
    parity = Parity.of(cosines)
    log.info("cosine to the source on %s: mean %.5f, worst %.5f", converted.device, parity.mean, parity.worst)
    if not parity.meets(required):
        raise RunError(
            f"the export differs from its source, so nothing was written: expected a mean cosine of "
            f"{required:g} and a worst of {_floor(required):g}, got {parity.mean:.5f} and "
            f"{parity.worst:.5f}. {ADVICE[converted.info.precision]}"
        )
    return parity


def _floor(required: float) -> float:
    return 1 - WORST_CASE_FACTOR * (1 - required)


def _run(backend: Backend, crops: Sequence[ImageInput], size: int) -> Vectors:
    parts = (crops[start : start + size] for start in range(0, len(crops), size))
    return np.vstack([backend.run(prepare_batch(part, backend.info)) for part in parts])
