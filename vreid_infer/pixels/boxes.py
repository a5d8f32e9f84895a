"""Cuts boxes out of a frame, as views."""

import math
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from vreid_infer.backends.cuda.frames import DeviceImage
from vreid_infer.pixels.images import ImageError
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.errors import InputError


class Detections(Protocol):
    @property
    def xyxy(self) -> Any: ...


Boxes = ArrayLike | Detections
Frame = TypeVar("Frame", Pixels, DeviceImage)


def crop_boxes(frame: Frame, xyxy: Boxes, nearest: bool = False) -> list[Frame | ImageError]:
    """A crop for each box, or the reason that there is none.

    Edges are rounded to the nearest pixel and clipped, and a crop is at least one pixel thick.
    With `nearest`, a box outside the frame gets the pixels closest to it.
    """
    given: Any = getattr(xyxy, "xyxy", xyxy)
    boxes = np.asarray(given.detach().cpu().double() if hasattr(given, "detach") else given, dtype=np.float64)
    if boxes.shape == (4,) or boxes.shape[:1] == (0,):
        boxes = boxes.reshape(-1, 4)
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise InputError(
            f"expected boxes of shape (N, 4) as x1, y1, x2, y2, got {boxes.shape}. "
            "If scores follow the corners, pass boxes[:, :4]."
        )
    return [_crop(frame, box, nearest) for box in boxes.tolist()]


def _crop(frame: Frame, box: list[float], nearest: bool) -> Frame | ImageError:
    height, width = frame.shape[:2]
    left, top, right, bottom = box
    if not all(map(math.isfinite, box)):
        return ImageError(f"expected finite corners, got {box}")
    if not nearest:
        if left - right >= 1 or top - bottom >= 1:
            return ImageError(f"expected x1 <= x2 and y1 <= y2, got {box}. Convert x, y, w, h to corners.")
        if _misses(left, right, width) or _misses(top, bottom, height):
            return ImageError(f"{box} lies outside the {width}x{height} frame")
    return frame[_span(top, bottom, height), _span(left, right, width)]


def _misses(low: float, high: float, length: int) -> bool:
    return low >= length or (low < 0 and high <= 0)


def _span(low: float, high: float, length: int) -> slice:
    start = min(max(math.floor(low + 0.5), 0), length - 1)
    return slice(start, min(max(math.floor(high + 0.5), start + 1), length))
