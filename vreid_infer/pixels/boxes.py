"""Cuts boxes out of a frame, as views."""

import math
from collections.abc import Iterable
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vreid_infer.pixels.decoding import ImageError
from vreid_infer.support.errors import InputError

TINY_FRAME = 8  # pixels a side; in a larger one, a box within its first pixel is a mistake


class Detections(Protocol):
    """A detector's result, such as supervision's."""

    @property
    def xyxy(self) -> Any:
        """The (N, 4) corners, in pixels."""


class Sliceable(Protocol):
    """A picture whose rows and columns can be sliced: an array, or a frame in GPU memory."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Height, width and channels."""

    def __getitem__(self, where: tuple[slice, slice], /) -> Any: ...


Boxes = ArrayLike | Detections
Picture = TypeVar("Picture", bound=Sliceable)


def crop_boxes(frame: Picture, xyxy: Boxes, nearest: bool = False) -> list[Picture | ImageError]:
    """A view of the frame for each (x1, y1, x2, y2) box in pixels, or the reason that there is none.

    Edges are rounded to the nearest pixel and clipped, and a crop is at least one pixel thick.
    With `nearest`, a box that is reversed or outside the frame gets the pixels closest to it.
    """
    boxes = _corners(xyxy).tolist()
    require_pixels(boxes, frame.shape)
    return [crop_box(frame, box, nearest) for box in boxes]


def require_pixels(boxes: list[list[float]], frame_shape: tuple[int, ...]) -> None:
    """Refuse (x1, y1, x2, y2) boxes that are fractions of a frame of this shape."""
    if are_fractions(boxes) and max(frame_shape[:2]) > TINY_FRAME:
        raise InputError(
            f"expected corners in pixels, got only values from 0 to 1, such as {boxes[0]}. "
            "Multiply them by the frame's width and height."
        )


def are_fractions(boxes: Iterable[Iterable[float]]) -> bool:
    """Whether (x1, y1, x2, y2) boxes are all scaled to a frame of 1 by 1, which they may overlap a little."""
    has_area = False
    for left, top, right, bottom in boxes:
        if not all(-0.5 < edge < 1.5 for edge in (left, top, right, bottom)):
            return False
        has_area |= right != left and bottom != top
    return has_area


def as_floats(values: Any) -> NDArray[np.float64]:
    """An array, a list or a tensor as an array."""
    if hasattr(values, "detach"):  # a torch tensor, perhaps on a GPU
        values = values.detach().cpu().double()
    return np.asarray(values, dtype=np.float64)


def _corners(xyxy: Boxes) -> NDArray[np.float64]:
    boxes = as_floats(getattr(xyxy, "xyxy", xyxy))
    is_one_or_none = boxes.shape == (4,) or boxes.shape[:1] == (0,)
    if is_one_or_none:
        return boxes.reshape(-1, 4)
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise InputError(
            f"expected boxes of shape (N, 4) as x1, y1, x2, y2, got {boxes.shape}. "
            "If scores follow the corners, pass boxes[:, :4]."
        )
    return boxes


def crop_box(frame: Picture, box: list[float], nearest: bool = False) -> Picture | ImageError:
    """One of the results of `crop_boxes`."""
    height, width = frame.shape[:2]
    left, top, right, bottom = box
    if not all(map(math.isfinite, box)):
        return ImageError(f"expected finite corners, got {box}")
    if not nearest:
        if left - right >= 1 or top - bottom >= 1:
            return ImageError(f"expected x1 <= x2 and y1 <= y2, got {box}. Convert x, y, w, h to corners.")
        if _misses(left, right, width) or _misses(top, bottom, height):
            return ImageError(f"{box} lies outside the {width}x{height} frame")
    crop: Picture = frame[_span(top, bottom, height), _span(left, right, width)]
    return crop


def _misses(low: float, high: float, length: int) -> bool:
    return low >= length or (low < 0 and high <= 0)


def _span(low: float, high: float, length: int) -> slice:
    start = min(max(math.floor(low + 0.5), 0), length - 1)
    stop = min(max(math.floor(high + 0.5), start + 1), length)
    return slice(start, stop)
