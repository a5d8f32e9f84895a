"""Images and boxes in, unit vectors out."""

import ctypes
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from vreid_infer.backends.buckets import CroppingBackend
from vreid_infer.backends.cuda.frames import GpuArray, device_image
from vreid_infer.backends.loading import Backend, open_backend
from vreid_infer.backends.merging import MergingBackend
from vreid_infer.backends.pipeline import collect, embed_on_device, stream
from vreid_infer.models.record import ModelInfo
from vreid_infer.pixels.boxes import Boxes, crop_boxes
from vreid_infer.pixels.images import Color, ImageInput, each_image, is_bgr, load
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.checks import require_choice
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike
from vreid_infer.support.system import thread_count

BUNDLED_MODEL = Path(__file__).with_name("bundled.onnx")
OnError = Literal["raise", "nan"]
Frame = ImageInput | GpuArray
Images = ImageInput | Iterable[ImageInput]
_reopening: dict[int, threading.Lock] = {}  # by process, since a fork may copy a lock that is held


class Embedder:
    """Turns vehicle pictures into (N, D) float32 unit vectors. Safe to share among threads.

    `model` is a .onnx, .engine or .safetensors file; the default is the bundled model. `device` is
    "auto", "cpu", "cuda" or "cuda:N". `threads` is how many cores one call uses: by default, all.
    With `merge_wait`, a small call waits up to that many seconds for others to share its batch,
    and raises `queue.Full` if `merge_queue` images are waiting already.

    In every method, arrays are BGR unless `color="rgb"`. An unreadable image or an unusable box
    raises `ImageError` with its position, or with `on_error="nan"` gives a row of NaN.

    It pickles as a reference to its model file, and opens that again after a fork.
    """

    def __init__(
        self,
        model: PathLike | None = None,
        device: str = "auto",
        threads: int | None = None,
        *,
        merge_wait: float | None = None,
        merge_queue: int = 1024,
    ) -> None:
        path = None if model is None else os.path.abspath(model)
        self.__setstate__(((path, device, threads, merge_wait, merge_queue), None))

    @property
    def info(self) -> ModelInfo:
        return self._opened.info

    @property
    def device(self) -> str:
        """The device in use: "cpu" or "cuda:N"."""
        return self._opened.device

    def embed(self, images: Images, *, color: Color = "bgr", on_error: OnError = "raise") -> Vectors:
        """One row for each path, encoded file, PIL image or uint8 array; or for one of them."""
        return collect(self.embed_stream(images, color=color, on_error=on_error), self.info.dim)

    def embed_stream(
        self, images: Images, *, color: Color = "bgr", on_error: OnError = "raise"
    ) -> Iterator[Vectors]:
        """The rows of `embed` in consecutive blocks, for inputs too long to hold or to wait for."""
        return stream(self._backend(), each_image(images), is_bgr(color), "image", _tolerant(on_error))

    def embed_boxes(
        self, frame: Frame, xyxy: Boxes, *, color: Color = "bgr", on_error: OnError = "raise"
    ) -> Vectors:
        """One row for each (x1, y1, x2, y2) box, in pixels. Boxes are clipped to the frame.

        `xyxy` is an array, a tensor, a list, or detections with an `xyxy` attribute. The frame
        may be in GPU memory (DLPack or __cuda_array_interface__).
        """
        return self._embed_boxes(frame, xyxy, is_bgr(color), _tolerant(on_error), nearest=False)

    def get_features(self, xyxy: Boxes, frame: Frame) -> Vectors:
        """`embed_boxes` as trackers call it. A box outside the BGR frame takes the nearest pixels."""
        return self._embed_boxes(frame, xyxy, bgr=True, tolerant=False, nearest=True)

    def _embed_boxes(self, frame: Any, xyxy: Boxes, bgr: bool, tolerant: bool, nearest: bool) -> Vectors:
        backend, on_gpu = self._backend(), device_image(frame)
        if on_gpu and isinstance(self._opened, CroppingBackend) and self._opened.reads(on_gpu):
            blocks = embed_on_device(self._opened, on_gpu, crop_boxes(on_gpu, xyxy, nearest), bgr, tolerant)
        else:
            pixels, bgr = load(on_gpu.download() if on_gpu else frame, bgr)
            blocks = stream(backend, crop_boxes(pixels, xyxy, nearest), bgr, "box", tolerant)
        return collect(blocks, self.info.dim)

    def _backend(self) -> Backend:
        if self._process != os.getpid():
            with _reopening.setdefault(os.getpid(), threading.Lock()):
                if self._process != os.getpid():
                    self._reopen()
        return self._serving

    def _reopen(self) -> None:
        """The parent's threads did not survive the fork, so its backend can be neither used nor freed."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._opened))
        path, _, *rest = self._arguments
        self.__setstate__(((path, self.device, *rest), self.info.fingerprint))

    def __getstate__(self) -> tuple[tuple[Any, ...], str]:
        return self._arguments, self.info.fingerprint

    def __setstate__(self, state: tuple[tuple[Any, ...], str | None]) -> None:
        self._arguments, fingerprint = state
        path, device, threads, wait, capacity = self._arguments
        opened = open_backend(path or BUNDLED_MODEL, device, thread_count(threads))
        if fingerprint not in (None, opened.info.fingerprint):
            raise InputError(
                f"{path or 'the bundled model'}: is no longer the model {fingerprint}. Make a new Embedder."
            )
        self._serving = opened if wait is None else MergingBackend(opened, wait, capacity)
        self._opened, self._process = opened, os.getpid()

    def __repr__(self) -> str:
        info = self.info
        return f"<Embedder {info.architecture} {info.precision} {info.fingerprint} on {self.device}>"


def _tolerant(on_error: OnError) -> bool:
    require_choice("on_error", on_error, ("raise", "nan"))
    return on_error == "nan"
