"""Cuts boxes out of a frame, as views."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vreid_infer import _native
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.errors import InputError

TINY_FRAME = 8  # pixels a side; in a larger one, a box within its first pixel is a mistake
FAULTS = {  # by their numbers in csrc/crop_bindings.cpp
    1: "expected finite corners, got {box}",
    2: "expected x1 <= x2 and y1 <= y2, got {box}. Convert x, y, w, h to corners.",
    3: "{box} lies outside the {width}x{height} frame",
}


class Detections(Protocol):
    """A detector's result, such as supervision's."""

    @property
    def xyxy(self) -> Any:
        """The (N, 4) corners, in pixels."""


Boxes = ArrayLike | Detections


class Spans(NamedTuple):
    """Where boxes lie in a frame."""

    rows: NDArray[np.int32]  # (N, 4): top, left, height and width. A box with an error has the first pixel.
    errors: dict[int, ImageError]  # by row


def box_spans(xyxy: Boxes, height: int, width: int, nearest: bool = False) -> Spans:
    """The pixels of each (x1, y1, x2, y2) box in a frame of this size, or the reason that it has none.

    Edges are rounded to the nearest pixel and clipped, and a crop is at least one pixel thick.
    With `nearest`, a box that is reversed or outside the frame gets the pixels closest to it.
    """
    boxes = _corners(xyxy)
    require_pixels(boxes, (height, width))
    return _spans(boxes, height, width, nearest)


def crop_boxes(frame: Pixels, xyxy: Boxes, nearest: bool = False) -> list[Pixels | ImageError]:
    """A view of the frame for each box, or the reason that there is none, by the rules of `box_spans`."""
    return views_of(frame, box_spans(xyxy, frame.shape[0], frame.shape[1], nearest))


def crop_box(frame: Pixels, box: list[float], nearest: bool = False) -> Pixels | ImageError:
    """One of the results of `crop_boxes`, for a box that is known to be in pixels."""
    return views_of(frame, _spans(np.array([box]), frame.shape[0], frame.shape[1], nearest))[0]


def require_pixels(
    boxes: Sequence[Sequence[float]] | NDArray[np.float64], frame_shape: tuple[int, ...]
) -> None:
    """Refuse (x1, y1, x2, y2) boxes that are fractions of a frame of this shape."""
    if are_fractions(boxes) and max(frame_shape[:2]) > TINY_FRAME:
        raise InputError(
            f"expected corners in pixels, got only values from 0 to 1, "
            f"such as {np.asarray(boxes[0]).tolist()}. Multiply them by the frame's width and height."
        )


def are_fractions(boxes: Iterable[Sequence[float]]) -> bool:
    """Whether (x1, y1, x2, y2) boxes are all scaled to a frame of 1 by 1, which they may overlap a little."""
    has_area = False
    for box in boxes:
        for edge in box:
            if not -0.5 < edge < 1.5:
                return False
        left, top, right, bottom = box
        has_area |= right != left and bottom != top
    return has_area


def as_floats(values: Any) -> NDArray[np.float64]:
    """An array, a list or a tensor as an array."""
    if hasattr(values, "detach"):  # a torch tensor, perhaps on a GPU
        values = values.detach().cpu().double()
    return np.asarray(values, dtype=np.float64)


def _corners(xyxy: Boxes) -> NDArray[np.float64]:
    try:
        boxes = as_floats(getattr(xyxy, "xyxy", xyxy))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"expected boxes as rows of x1, y1, x2, y2, got a {type(xyxy).__name__} of something else. "
            "Of an Ultralytics result, pass its .boxes."
        ) from error
    is_one_or_none = boxes.shape == (4,) or boxes.shape[:1] == (0,)
    if is_one_or_none:
        return boxes.reshape(-1, 4)
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise InputError(
            f"expected boxes of shape (N, 4) as x1, y1, x2, y2, got {boxes.shape}. "
            "If scores follow the corners, pass boxes[:, :4]."
        )
    return boxes


def _spans(boxes: NDArray[np.float64], height: int, width: int, nearest: bool) -> Spans:
    rows, faults = _native.box_spans(boxes, height, width, nearest)
    errors = {}
    for row, fault in faults:
        errors[row] = ImageError(FAULTS[fault].format(box=boxes[row].tolist(), width=width, height=height))
    return Spans(rows, errors)


def views_of(frame: Pixels, spans: Spans) -> list[Pixels | ImageError]:
    """A view of the frame for each span, or its error."""
    return [
        spans.errors.get(row) or frame[top : top + height, left : left + width]
        for row, (top, left, height, width) in enumerate(spans.rows.tolist())
    ]
