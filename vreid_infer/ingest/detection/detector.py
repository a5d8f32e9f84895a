"""Runs a detector's ONNX file."""

import hashlib
import logging
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vreid_infer.backends.frames import Frame, frame_pixels
from vreid_infer.backends.loading import on_gpu_or_cpu
from vreid_infer.backends.onnx_file import open_session
from vreid_infer.ingest.detection.classes import class_names, vehicle_classes
from vreid_infer.ingest.detection.decoding import Outputs, Size
from vreid_infer.ingest.detection.layouts import layout_of
from vreid_infer.models.formats import MAX_MODEL_BYTES
from vreid_infer.pixels.images import Color, require_color
from vreid_infer.pixels.overlaps import BoxRows, areas, clipped, overlaps
from vreid_infer.pixels.preprocess import resized
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.checks import require_number
from vreid_infer.support.cores import thread_count
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike, require_size

DEFAULT_SIDE = 640  # for a graph that leaves its size open
MAX_SIDE = 4096
PADDING = 114
MAX_OVERLAP = 0.45  # of two boxes, of any classes, that count as two vehicles
MAX_CANDIDATES = 2000
INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
SIDE_INPUT_TYPES = {**INPUT_TYPES, "tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(bool)": bool}

log = logging.getLogger(__name__)


class Detector:
    """Finds the vehicles in a frame, with a YOLOX, Ultralytics or DETR model that you bring as ONNX.

    Args:
        model: The .onnx file. One whose layout cannot be told is refused.
        device: "auto", "cpu", "cuda" or "cuda:N". A GPU that is asked for and not obtained is an error.
        threads: How many cores one call uses. By default, all.
        classes: The numbers or names of the classes to find. By default, those that are vehicles.

    Example:
        found = Detector("yolox_nano.onnx")(frame)
        vectors = embedder.embed_boxes(frame, found[:, :4])
    """

    def __init__(
        self,
        model: PathLike,
        device: str = "auto",
        threads: int | None = None,
        *,
        classes: Sequence[int | str] | None = None,
    ) -> None:
        self._path = Path(model)
        if not self._path.is_file():
            raise FileNotFoundError(f"{model}: no such detector. Name an .onnx file.")
        require_size(self._path, MAX_MODEL_BYTES, "a detector")
        on_cpu = partial(open_session, str(model), model, thread_count(threads))
        self._session = on_gpu_or_cpu(device, self._open_on_gpu, on_cpu)
        self._image, *self._side_inputs = sorted(self._session.get_inputs(), key=lambda end: -len(end.shape))
        metadata = self._session.get_modelmeta().custom_metadata_map
        self._size = self._input_size(metadata)

        width, height = self._size
        outputs = self._run(np.full((3, height, width), 0.5, np.float32))
        if not (layout := layout_of(outputs, self._size, metadata)):
            shapes = {name: value.shape for name, value in outputs.items()}
            raise self._unknown(f"the outputs {shapes}")
        self._layout = layout
        self._classes = vehicle_classes(model, classes, class_names(metadata), layout.classes)
        log.info("opened %s as %s at %dx%d, for classes %s", model, layout.name, *self._size, self._classes)

    def __call__(self, frame: Frame, *, color: Color = "bgr", min_score: float = 0.4) -> BoxRows:
        """Find the vehicles in one frame.

        Args:
            frame: An (H, W, 3) uint8 array, or any other image that `Embedder.embed` takes.
            color: An array's channel order: "bgr", as OpenCV gives it, or "rgb".
            min_score: The lowest score to keep, from 0 to 1.

        Returns:
            (N, 5) rows of x1, y1, x2, y2 in the frame's pixels, and the score. The surest is first.
        """
        require_color(color)
        require_number("min_score", min_score, 0, 1, above=True)
        pixels = frame_pixels(frame, color)
        planes, zoom, offset = self._fitted(pixels)
        corners, scores = self._layout.decode(self._run(planes), self._size, self._classes)

        likely = np.flatnonzero(scores >= min_score)
        likely = likely[np.argsort(-scores[likely], kind="stable")[:MAX_CANDIDATES]]
        height, width, _ = pixels.shape
        boxes = clipped((corners[likely] - offset) / zoom, width, height)
        return _without_repeats(np.column_stack([boxes, scores[likely]])[areas(boxes) >= 1])

    def digest(self) -> str:
        """For this library's own use: a text that changes with the model's files and the classes."""
        digest = hashlib.sha256(repr(self._classes).encode())
        for suffix in "", ".data", "_data":  # where exporters put the weights
            if (file := Path(f"{self._path}{suffix}")).is_file():
                digest.update(file.read_bytes())
        return digest.hexdigest()

    def _open_on_gpu(self, gpu: int) -> Any:
        from vreid_infer.backends.onnx_cuda import session_on_gpu

        return session_on_gpu(str(self._path), gpu)

    def _input_size(self, metadata: dict[str, str]) -> Size:
        image = self._image
        shape = [length if isinstance(length, int) and length > 0 else None for length in image.shape]
        is_one_picture = len(shape) == 4 and shape[0] in (1, None) and shape[1] in (3, None)
        known_sides = all(end.name in ("orig_target_sizes", "pixel_mask") for end in self._side_inputs)
        if not is_one_picture or image.type not in INPUT_TYPES or not known_sides:
            inputs = {end.name: (end.type, end.shape) for end in self._session.get_inputs()}
            raise self._unknown(f"the inputs {inputs}")
        noted = [int(side) for side in re.findall(r"\d+", metadata.get("imgsz", ""))] or [DEFAULT_SIDE]
        height = shape[2] or noted[0]
        width = shape[3] or noted[-1]
        require_number(f"the input's side in {self._path}", max(width, height), 1, MAX_SIDE)
        return width, height

    def _fitted(self, pixels: Pixels) -> tuple[np.ndarray[Any, Any], BoxRows, BoxRows]:
        """The (3, H, W) input for an RGB frame, and the zoom and offset that its corners have undergone."""
        feed = self._layout.feed
        own = np.array(pixels.shape[1::-1])
        size = np.array(self._size)
        fitted = size if feed.fit == "stretch" else np.rint(own * (size / own).min()).astype(int).clip(1)
        left, top = (size - fitted) // 2 if feed.fit == "pad around" else (0, 0)

        width, height = fitted
        picture = resized(pixels, width, height, feed.is_bgr)
        planes = np.full((3, size[1], size[0]), PADDING, np.float32)
        planes[:, top : top + height, left : left + width] = picture.transpose(2, 0, 1)
        planes -= np.array(feed.mean, np.float32)[:, None, None]
        planes /= np.array(feed.std, np.float32)[:, None, None]
        return planes, np.tile(fitted / own, 2), np.array([left, top, left, top], np.float64)

    def _run(self, planes: np.ndarray[Any, Any]) -> Outputs:
        inputs = {self._image.name: np.asarray(planes[None], INPUT_TYPES[self._image.type])}
        for end in self._side_inputs:
            kind = SIDE_INPUT_TYPES.get(end.type, np.int64)
            if end.name == "orig_target_sizes":
                inputs[end.name] = np.array([self._size], kind)
            else:  # a mask that hides nothing
                sides = zip(end.shape[1:], planes.shape[1:], strict=False)
                shape = [fixed if isinstance(fixed, int) else own for fixed, own in sides]
                inputs[end.name] = np.ones((1, *shape), kind)
        try:
            results = self._session.run(None, inputs)
            names = (end.name for end in self._session.get_outputs())
            return {name: np.asarray(one[0], np.float32) for name, one in zip(names, results, strict=True)}
        except Exception as error:  # ONNX Runtime's exceptions share no other base
            raise self._unknown(f"a graph that fails on a picture ({str(error)[:200]})") from error

    def _unknown(self, got: str) -> InputError:
        return InputError(
            f"{self._path}: expected a YOLOX, Ultralytics or DETR detector for one picture at a time, "
            f"got {got}. Export it with its maker's defaults, or from Python pass a function that runs it."
        )


def _without_repeats(found: BoxRows) -> BoxRows:
    """Of boxes in falling order of score, those that repeat no better one."""
    repeats = overlaps(found, found) > MAX_OVERLAP
    is_open = np.ones(len(found), bool)
    kept = []
    for row in range(len(found)):
        if is_open[row]:
            kept.append(row)
            is_open &= ~repeats[row]
    return found[kept]
