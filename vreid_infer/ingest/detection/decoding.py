"""Turns each kind of detector's outputs into scored boxes. Outputs come without their batch axis."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vreid_infer.support.arrays import Vectors

Outputs = dict[str, Vectors]  # by name, in the graph's order
Size = tuple[int, int]  # the input's width and height
Classes = Sequence[int]
PYRAMIDS = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32)  # the strides of a YOLO's grids


class Scored(NamedTuple):
    """N candidates, most of them worthless."""

    corners: Vectors  # (N, 4), in the input's pixels
    scores: Vectors  # (N,), each the best among the wanted classes


@lru_cache(8)
def grid_cells(size: Size, count: int) -> NDArray[np.float32] | None:
    """The column, row and stride of each cell of the pyramid that has `count` cells, if one has."""
    width, height = size
    for strides in PYRAMIDS:
        if sum((width // stride) * (height // stride) for stride in strides) == count:
            cells = [
                (column, row, stride)
                for stride in strides
                for row in range(height // stride)
                for column in range(width // stride)
            ]
            return np.array(cells, np.float32)
    return None


def from_grid_offsets(outputs: Outputs, size: Size, classes: Classes) -> Scored:
    """YOLOX: a row for each cell, with an offset and a logarithmic size in strides, then as `from_rows`."""
    rows = _first(outputs)
    cells = np.asarray(grid_cells(size, len(rows)))
    strides = cells[:, 2:]
    centres = (rows[:, :2] + cells[:, :2]) * strides
    sides = np.exp(rows[:, 2:4].clip(max=20)) * strides
    return Scored(_corners(np.hstack([centres, sides])), rows[:, 4] * _best(rows[:, 5:], classes))


def from_rows(outputs: Outputs, size: Size, classes: Classes) -> Scored:
    """YOLOv5 and a decoded YOLOX: rows of centre, size, objectness and each class's score."""
    rows = _first(outputs)
    return Scored(_corners(rows), rows[:, 4] * _best(rows[:, 5:], classes))


def from_columns(outputs: Outputs, size: Size, classes: Classes) -> Scored:
    """Ultralytics without NMS: columns of centre, size and each class's score."""
    rows = _first(outputs).T
    return Scored(_corners(rows), _best(rows[:, 4:], classes))


def from_final_rows(outputs: Outputs, size: Size, classes: Classes) -> Scored:
    """Ultralytics with NMS, or end to end: rows of corners, score and class."""
    rows = _first(outputs)
    return Scored(rows[:, :4], rows[:, 4] * np.isin(rows[:, 5], classes))


def from_final_fractions(outputs: Outputs, size: Size, classes: Classes) -> Scored:
    """Ultralytics' RT-DETR: rows of centre and size as fractions of the input, score and class."""
    rows = _first(outputs)
    return Scored(_in_pixels(rows, size), rows[:, 4] * np.isin(rows[:, 5], classes))


def from_fractions(outputs: Outputs, size: Size, classes: Classes) -> Scored:
    """Its earlier exports: rows of centre and size as fractions of the input, and each class's score."""
    rows = _first(outputs)
    return Scored(_in_pixels(rows, size), _best(rows[:, 4:], classes))


def from_labels(outputs: Outputs, size: Size, classes: Classes) -> Scored:
    """RT-DETR's and D-FINE's own exports: corners, scores and classes, each in its own output."""
    return Scored(outputs["boxes"], outputs["scores"] * np.isin(outputs["labels"], classes))


def from_softmax(outputs: Outputs, size: Size, classes: Classes) -> Scored:
    """DETR: boxes as fractions of the input, and logits among which the last stands for no object."""
    boxes, logits = boxes_and_logits(outputs)
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return Scored(_in_pixels(boxes, size), _best(odds, classes) / odds.sum(1))


def from_sigmoid(outputs: Outputs, size: Size, classes: Classes) -> Scored:
    """DETR's successors: boxes as fractions of the input, and an independent logit for each class."""
    boxes, logits = boxes_and_logits(outputs)
    return Scored(_in_pixels(boxes, size), 0.5 + 0.5 * np.tanh(_best(logits, classes) / 2))


def boxes_and_logits(outputs: Outputs) -> tuple[Vectors, Vectors]:
    """The two outputs of the DETR family, under any of their makers' names. `KeyError` for others."""
    if "dets" in outputs:
        return outputs["dets"], outputs["labels"]
    return outputs["pred_boxes"], outputs["logits" if "logits" in outputs else "pred_logits"]


def _first(outputs: Outputs) -> Vectors:
    return next(iter(outputs.values()))


def _best(scores: Vectors, classes: Classes) -> Vectors:
    return np.asarray(scores[:, list(classes)].max(1))


def _corners(rows: Vectors) -> Vectors:
    centres = rows[:, :2]
    halves = rows[:, 2:4] / 2
    return np.hstack([centres - halves, centres + halves])


def _in_pixels(rows: Vectors, size: Size) -> Vectors:
    return _corners(rows) * np.array([*size, *size], np.float32)
