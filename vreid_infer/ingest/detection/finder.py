"""Puts an ONNX file, a `Detector` and any function that finds boxes behind one call."""

import hashlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from vreid_infer.ingest.detection.detector import Detector
from vreid_infer.pixels.boxes import as_floats, require_pixels
from vreid_infer.pixels.overlaps import BoxRows, areas, clipped
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike

AnyDetector = PathLike | Callable[[Pixels], Any]
MAX_BOXES = 2000  # in one frame


class Finder:
    """Gives (N, 5) rows of corners and score, all inside the frame, whatever the detector returns."""

    def __init__(self, detector: AnyDetector, device: str, threads: int | None) -> None:
        if isinstance(detector, (str, os.PathLike)):
            detector = Detector(detector, device, threads)
        if not callable(detector):
            raise InputError(f"expected a detector's file or a function, got {type(detector).__name__}")
        self._detect = detector

    def __call__(self, rgb: Pixels, min_score: float) -> BoxRows:
        """The boxes of an (H, W, 3) RGB frame that reach a score."""
        if isinstance(self._detect, Detector):
            return self._detect(rgb, color="rgb", min_score=min_score)
        found = _as_rows(self._detect(np.ascontiguousarray(rgb[:, :, ::-1])))
        require_pixels(found[:, :4].tolist(), rgb.shape)
        found[:, :4] = clipped(found, rgb.shape[1], rgb.shape[0])
        return found[(areas(found) >= 1) & (found[:, 4] >= min_score)]

    def digest(self) -> str:
        """Eight characters that change with an ONNX detector, or with a function's name."""
        if isinstance(self._detect, Detector):
            return self._detect.digest()[:8]
        name = getattr(self._detect, "__qualname__", type(self._detect).__qualname__)
        return hashlib.sha256(name.encode()).hexdigest()[:8]


def _as_rows(result: Any) -> BoxRows:
    expected = "expected the detector to return up to 2,000 rows of x1, y1, x2, y2 and perhaps a score"
    try:
        rows = as_floats(getattr(result, "xyxy", () if result is None else result))
        # As supervision and Ultralytics name them.
        scores = getattr(result, "confidence", getattr(result, "conf", None))
        if scores is not None and rows.size:
            rows = np.column_stack([rows, as_floats(scores)])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{expected}, got {type(result).__name__}. Of Ultralytics, return .boxes."
        ) from error
    if not rows.size:
        return np.empty((0, 5))
    if rows.ndim != 2 or rows.shape[1] < 4 or len(rows) > MAX_BOXES:
        raise InputError(f"{expected}, got the shape {rows.shape}")

    found = np.column_stack([rows, np.ones(len(rows))])[:, :5]
    is_ordered = (found[:, 2:4] > found[:, :2] - 1).all(1)
    is_sound = np.isfinite(found).all(1) & is_ordered & (found[:, 4] >= 0) & (found[:, 4] <= 1)
    if not is_sound.all():
        raise InputError(f"{expected} from 0 to 1, got {rows[is_sound.argmin()].tolist()}")
    return found
