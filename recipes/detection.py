"""Finds vehicles with a YOLOX detector for COCO, as ONNX with a raw grid output."""

from pathlib import Path

import cv2
import numpy as np

from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.support.arrays import Pixels, Vectors

SIDE = 416
PADDING = 114
STRIDES = 8, 16, 32
VEHICLE_CLASSES = [2, 3, 5, 7]  # car, motorcycle, bus and truck
MIN_SCORE = 0.15
MAX_OVERLAP = 0.5


class Detector:
    """Turns a BGR frame into (N, 5) rows of x1, y1, x2, y2 and score, on one core."""

    def __init__(self, model: Path) -> None:
        self._session = OnnxFile.read(model).open(threads=1)
        self._cells = np.array(
            [(x, y, step) for step in STRIDES for y in range(SIDE // step) for x in range(SIDE // step)],
            np.float32,
        )

    def __call__(self, frame: Pixels) -> Vectors:
        """The vehicles in one frame."""
        zoom = SIDE / max(frame.shape[:2])
        resized = cv2.resize(frame, None, fx=zoom, fy=zoom)
        planes = np.full((1, 3, SIDE, SIDE), PADDING, np.float32)
        planes[0, :, : resized.shape[0], : resized.shape[1]] = resized.transpose(2, 0, 1)
        raw = self._session.run(None, {"images": planes})[0][0]

        scores = raw[:, 4] * raw[:, 5:][:, VEHICLE_CLASSES].max(1)
        likely = scores > MIN_SCORE
        raw, cells, scores = raw[likely], self._cells[likely], scores[likely]
        centres = (raw[:, :2] + cells[:, :2]) * cells[:, 2:] / zoom
        sizes = np.exp(raw[:, 2:4]) * cells[:, 2:] / zoom
        corners = centres - sizes / 2
        kept = cv2.dnn.NMSBoxes(np.hstack([corners, sizes]).tolist(), scores.tolist(), MIN_SCORE, MAX_OVERLAP)
        found: Vectors = np.column_stack([corners, corners + sizes, scores])[list(kept)]
        return found
