"""Harder versions of the validation queries. They share no code with the training augmentation."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from vreid_infer.datasets.dataset import Dataset
from vreid_infer.pixels.images import ImageInput
from vreid_infer.retrieval.metrics import Metrics, evaluate
from vreid_infer.support.arrays import Pixels, Vectors

Embed = Callable[[list[ImageInput]], Vectors]


def dim(image: Pixels, rng: Generator) -> Pixels:
    """A quarter to a half of the brightness, with sensor noise."""
    return np.clip(image * rng.uniform(0.25, 0.5) + rng.normal(0, 2, image.shape), 0, 255).astype(np.uint8)


def shadowed(image: Pixels, rng: Generator) -> Pixels:
    """A soft ellipse at 35% brightness."""
    size, shade = np.array(image.shape[1::-1]), np.ones(image.shape[:2], np.float32)
    ellipse = (
        (rng.uniform(0.1, 0.9, 2) * size).tolist(),
        (rng.uniform(0.6, 1.1, 2) * size).tolist(),
        rng.uniform(0, 180),
    )
    cv2.ellipse(shade, ellipse, 0.35, cv2.FILLED)
    return (image * cv2.GaussianBlur(shade, (0, 0), size.min() / 30)[:, :, None]).astype(np.uint8)


def skewed(image: Pixels, rng: Generator) -> Pixels:
    """A strong shear and keystone."""
    size = np.array(image.shape[1::-1])
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    lean = np.array([(0.15, -0.05), (0.15, 0.12), (-0.1, -0.1), (-0.1, 0)]) * (rng.choice([-1, 1]), 1)
    moved = corners + lean + rng.normal(0, 0.05, (4, 2))
    matrix = cv2.getPerspectiveTransform(np.float32(moved * size), np.float32(corners * size))
    return cv2.warpPerspective(image, matrix, size.tolist(), borderMode=cv2.BORDER_REFLECT)


def other_camera(image: Pixels, rng: Generator) -> Pixels:
    """Skewed, with a colour cast, less colour, more contrast, blur and JPEG artefacts."""
    lab = cv2.cvtColor(skewed(image, rng), cv2.COLOR_BGR2LAB).astype(float)
    lab[..., 1:] = (lab[..., 1:] - 128) * 0.7 + (125, 135)
    lab[..., 0] = 255 / (1 + np.exp((140 - lab[..., 0]) / 45))
    soft = cv2.GaussianBlur(
        cv2.cvtColor(lab.astype(np.uint8), cv2.COLOR_LAB2BGR), (0, 0), image.shape[1] / 90
    )
    return cv2.imdecode(cv2.imencode(".jpg", soft, [cv2.IMWRITE_JPEG_QUALITY, 40])[1], cv2.IMREAD_COLOR)


CONDITIONS: dict[str, Callable[[Pixels, Generator], Pixels]] = {
    "clean": lambda image, rng: image,
    "dim": dim,
    "shadowed": shadowed,
    "skewed": skewed,
    "other camera": other_camera,
}


def score_conditions(embed: Embed, data: Dataset) -> dict[str, Metrics]:
    """Each condition's queries against the unchanged gallery, which must hold no junk for them."""
    gallery = embed([sample.path for sample in data.gallery])
    ids = [[sample.vehicle for sample in side] for side in (data.query, data.gallery)]
    scores = {}
    for name, change in CONDITIONS.items():
        rng = np.random.default_rng(0)
        queries = embed([change(cv2.imread(str(sample.path)), rng) for sample in data.query])
        scores[name] = evaluate(queries, gallery, *ids)
    return scores
