"""Tells from a detector's outputs who made it, and so how to feed and read it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from vreid_infer.ingest.detection import decoding
from vreid_infer.ingest.detection.decoding import Classes, Outputs, Scored, Size, grid_cells
from vreid_infer.support.arrays import Vectors

Triple = tuple[float, float, float]
MASK_WEIGHTS = 32  # follow the scores in a segmenting model of Ultralytics
YOLOV5_ANCHORS = 3  # in each cell


@dataclass(frozen=True)
class Feed:
    """How a frame becomes an input: fitted to its size, then (pixel - mean) / std."""

    fit: Literal["pad after", "pad around", "stretch"]
    mean: Triple = (0, 0, 0)
    std: Triple = (255, 255, 255)
    is_bgr: bool = False


YOLOX_FEED = Feed("pad after", std=(1, 1, 1), is_bgr=True)
LETTERBOXED = Feed("pad around")
STRETCHED = Feed("stretch")
STANDARDISED = replace(STRETCHED, mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))


@dataclass(frozen=True)
class Layout:
    """One maker's conventions."""

    name: str
    feed: Feed
    decode: Callable[[Outputs, Size, Classes], Scored]
    classes: int | None  # how many it knows, if its outputs show that


def layout_of(outputs: Outputs, size: Size, metadata: dict[str, str]) -> Layout | None:
    """The layout that gave these outputs for a blank input, or None if that cannot be told."""
    if metadata.get("task", "detect") not in ("detect", "segment"):
        return None
    if outputs.keys() == {"labels", "boxes", "scores"}:
        return Layout("RT-DETR", STRETCHED, decoding.from_labels, None)
    if outputs.keys() & {"dets", "pred_boxes"}:
        return _with_logits(outputs)

    name, table = next(iter(outputs.items()))
    is_segmenting = metadata.get("task") == "segment"
    if table.ndim != 2 or (len(outputs) > 1 and not is_segmenting):
        return None
    spare = MASK_WEIGHTS if is_segmenting else 0
    rows, columns = table.shape
    has_cells_in_columns = grid_cells(size, columns) is not None and rows > 4 + spare
    if has_cells_in_columns and _spans(table[0], size) and _are_shares(table[4 : rows - spare]):
        return Layout("Ultralytics", LETTERBOXED, decoding.from_columns, rows - 4 - spare)
    if layout := _with_objectness(table, size):
        return layout
    if "names" in metadata or name == "output0":
        return _of_ultralytics_queries(table[:, : columns - spare], metadata)
    return None


def _with_logits(outputs: Outputs) -> Layout | None:
    try:
        boxes, logits = decoding.boxes_and_logits(outputs)
    except KeyError:
        return None
    if logits.ndim != 2 or boxes.shape != (len(logits), 4):
        return None
    count = logits.shape[1]
    if "dets" in outputs:
        return Layout("RF-DETR", STANDARDISED, decoding.from_sigmoid, count)
    # These three are fed differently under the same names, and only COCO's class counts tell them apart.
    return {
        92: Layout("DETR", STANDARDISED, decoding.from_softmax, 91),
        91: Layout("Deformable DETR", STANDARDISED, decoding.from_sigmoid, 91),
        80: Layout("RT-DETR", STRETCHED, decoding.from_sigmoid, 80),
    }.get(count)


def _with_objectness(table: Vectors, size: Size) -> Layout | None:
    rows, columns = table.shape
    # YOLOv6 has YOLOX's shape and another feed. Its objectness is always 1.
    if not rows or columns < 6 or not _are_shares(table[:, 4:]) or (table[:, 4] == 1).all():
        return None
    is_decoded = _spans(table[:, 0], size)
    if grid_cells(size, rows) is not None:
        decode = decoding.from_rows if is_decoded else decoding.from_grid_offsets
        return Layout("YOLOX", YOLOX_FEED, decode, columns - 5)
    cells, remainder = divmod(rows, YOLOV5_ANCHORS)
    if is_decoded and not remainder and grid_cells(size, cells) is not None:
        return Layout("YOLOv5", LETTERBOXED, decoding.from_rows, columns - 5)
    return None


def _of_ultralytics_queries(table: Vectors, metadata: dict[str, str]) -> Layout | None:
    columns = table.shape[1]
    has_fractions = bool(table[:, :4].any()) and _are_shares(table[:, :4])
    if columns == 6 and _are_shares(table[:, 4]) and not (table[:, 5] % 1).any():
        if has_fractions or metadata.get("head") == "RTDETRDecoder":
            return Layout("Ultralytics RT-DETR", STRETCHED, decoding.from_final_fractions, None)
        return Layout("Ultralytics with NMS", LETTERBOXED, decoding.from_final_rows, None)
    if columns > 4 and has_fractions and _are_shares(table[:, 4:]):
        return Layout("Ultralytics RT-DETR", STRETCHED, decoding.from_fractions, columns - 4)
    return None


def _spans(centres: Vectors, size: Size) -> bool:
    """Whether the x of every cell's box is in pixels."""
    return bool(np.max(centres) > size[0] / 2)


def _are_shares(values: Vectors) -> bool:
    return bool(((values >= -1e-3) & (values <= 1 + 1e-3)).all())
