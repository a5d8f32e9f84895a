"""Real crops, and frames with boxes made of them."""

import cv2
import numpy as np

from vreid_infer.datasets.dataset import Dataset
from vreid_infer.support.arrays import Pixels

CELL = 480


def crops(data: Dataset) -> list[Pixels]:
    """The validation crops, as BGR arrays in a fixed mixed order."""
    samples = [*data.query, *data.gallery]
    return [cv2.imread(str(samples[n].path)) for n in np.random.default_rng(0).permutation(len(samples))]


def scenes(pool: list[Pixels], boxes: int, count: int = 12) -> list[tuple[Pixels, list[list[int]]]]:
    """Frames that each hold `boxes` crops at their own size."""
    side, found = int(np.ceil(boxes**0.5)), []
    for scene in range(count):
        frame, corners = np.full((max(1080, side * CELL), max(1920, side * CELL), 3), 110, np.uint8), []
        for n in range(boxes):
            crop = pool[(scene * boxes + n) % len(pool)][:CELL, :CELL]
            left, top = n % side * CELL, n // side * CELL
            frame[top : top + crop.shape[0], left : left + crop.shape[1]] = crop
            corners.append([left, top, left + crop.shape[1], top + crop.shape[0]])
        found.append((frame, corners))
    return found
