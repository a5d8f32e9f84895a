"""Images and boxes in, unit vectors out."""

import ctypes
import logging
import os
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from vreid_infer.backends.buckets import GpuBackend
from vreid_infer.backends.cuda.frames import GpuArray, device_image
from vreid_infer.backends.loading import open_backend
from vreid_infer.backends.merging import MergingBackend
from vreid_infer.backends.pipeline import Blocks, OnError, checked, collect, stream, stream_gpu_crops
from vreid_infer.backends.protocol import Backend
from vreid_infer.models.named import model_reference
from vreid_infer.models.record import ModelInfo
from vreid_infer.pixels.boxes import Boxes, crop_boxes
from vreid_infer.pixels.images import Color, ImageInput, load, require_color, rgb_view
from vreid_infer.pixels.series import ImageSeries, image_series
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.checks import require_choice
from vreid_infer.support.cores import thread_count
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike

Frame = ImageInput | GpuArray
Images = ImageInput | Iterable[ImageInput]

log = logging.getLogger(__name__)
_reopening: dict[int, threading.Lock] = {}  # by process, since a fork may copy a lock that is held


class _Arguments(NamedTuple):
    """What it takes to open the same Embedder in another process."""

    model: str | None
    device: str
    threads: int | None
    merge_wait: float | None
    merge_queue: int


class Embedder:
    """Turns pictures of vehicles into unit vectors, whose dot product is high for the same vehicle.

    One Embedder is safe to share among threads. It pickles as a reference to its model, and opens
    that again after a fork.

    Args:
        model: "small" (the default), or "large" for other cameras and other sides, which downloads 372 MB
            once. Or a .onnx, .engine or .safetensors file from this library, or a training run's folder.
        device: "auto", "cpu", "cuda" or "cuda:N". A GPU that is asked for and not obtained is an error.
        threads: How many cores one call uses. By default, all.
        merge_wait: If set, a small call waits up to this many seconds for others to share its batch.
        merge_queue: With `merge_wait`, how many images may wait before a call raises `queue.Full`.

    Example:
        vectors = Embedder().embed(["a.jpg", "b.jpg"])
        similarity = vectors[0] @ vectors[1]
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
        self._open(_Arguments(model_reference(model), device, threads, merge_wait, merge_queue))

    @property
    def info(self) -> ModelInfo:
        """The model's record: its vector length `dim`, input `size`, `fingerprint`, `precision` and more."""
        return self._opened.info

    @property
    def device(self) -> str:
        """The device in use: "cpu" or "cuda:N"."""
        return self._opened.device

    def embed(self, images: Images, *, color: Color = "bgr", on_error: OnError = "raise") -> Vectors:
        """Embed pictures that each show one vehicle, at any size.

        Args:
            images: One image, an (N, H, W, 3) array, or any iterable of images. An image is a path, the
                bytes of an image file, a PIL image, or a uint8 array of shape (H, W), (H, W, 3) or (H, W, 4).
            color: The channel order of arrays: "bgr", as OpenCV gives them, or "rgb".
            on_error: "raise", or "nan" to give an unreadable image a row of NaN.

        Returns:
            (N, D) float32 unit vectors, one row for each image. One image gives (1, D).

        Raises:
            ImageError: An image is unreadable. The message gives its position.
        """
        blocks = self.embed_stream(images, color=color, on_error=on_error)
        return collect(blocks, self.info.dim)

    def embed_stream(
        self, images: Images, *, color: Color = "bgr", on_error: OnError = "raise"
    ) -> Iterator[Vectors]:
        """Embed more pictures than one would hold or wait for, reading only a few batches ahead.

        Args:
            images: Any iterable of paths, bytes of image files, PIL images or uint8 arrays.
                A generator may be endless, and may reuse its buffer.
            color: The channel order of arrays: "bgr", as OpenCV gives them, or "rgb".
            on_error: "raise" for an `ImageError` at an unreadable image, or "nan" for a row of NaN.

        Returns:
            An iterator of (n, D) float32 blocks of unit vectors, with one row for each image, in order.
        """
        _require_options(color, on_error)
        blocks = stream(self._backend(), image_series(images, color))
        return checked(blocks, "image", on_error)

    def embed_boxes(
        self, frame: Frame, xyxy: Boxes, *, color: Color = "bgr", on_error: OnError = "raise"
    ) -> Vectors:
        """Embed the vehicles that a detector found in one frame.

        Args:
            frame: An (H, W, 3) uint8 array or any other image that `embed` takes. It may be in GPU
                memory, with DLPack or `__cuda_array_interface__`.
            xyxy: (N, 4) corners x1, y1, x2, y2 in pixels: an array, a tensor, a list, or detections with
                an `xyxy` attribute. They are rounded to whole pixels and clipped to the frame.
            color: The frame's channel order: "bgr", as OpenCV gives it, or "rgb".
            on_error: "raise", or "nan" to give an unusable box a row of NaN.

        Returns:
            (N, D) float32 unit vectors, one row for each box.

        Raises:
            ImageError: The frame is unreadable, or a box is outside it, reversed or not finite.
        """
        _require_options(color, on_error)
        blocks = self._stream_boxes(frame, xyxy, color, nearest=False)
        return collect(checked(blocks, "box", on_error), self.info.dim)

    def get_features(self, xyxy: Boxes, frame: Frame) -> Vectors:
        """Embed boxes as boxmot's trackers ask it: a box outside the frame takes the nearest pixels.

        Args:
            xyxy: (N, 4) corners x1, y1, x2, y2 in pixels. One that is not finite raises `ImageError`.
            frame: An (H, W, 3) uint8 BGR array, on the host or in GPU memory.

        Returns:
            (N, D) float32 unit vectors, one row for each box.
        """
        blocks = self._stream_boxes(frame, xyxy, "bgr", nearest=True)
        return collect(checked(blocks, "box", "raise"), self.info.dim)

    def __getstate__(self) -> tuple[tuple[Any, ...], str]:
        return tuple(self._arguments), self.info.fingerprint

    def __setstate__(self, state: tuple[tuple[Any, ...], str]) -> None:
        arguments, fingerprint = state
        self._open(_Arguments(*arguments), fingerprint)

    def __repr__(self) -> str:
        info = self.info
        return f"<Embedder {info.architecture} {info.precision} {info.fingerprint} on {self.device}>"

    def _stream_boxes(self, frame: Any, xyxy: Boxes, color: Color, nearest: bool) -> Blocks:
        """Crop where the frame is, if the backend can read it there, and otherwise on the host."""
        backend = self._backend()
        on_gpu = device_image(frame, color)
        if on_gpu and isinstance(self._opened, GpuBackend) and self._opened.reads(on_gpu):
            return stream_gpu_crops(self._opened, crop_boxes(on_gpu, xyxy, nearest))
        pixels = on_gpu.download() if on_gpu else load(rgb_view(frame, color))
        crops = crop_boxes(pixels, xyxy, nearest)
        return stream(backend, ImageSeries(crops, len(crops), arrays_persist=True))

    def _open(self, arguments: _Arguments, fingerprint: str | None = None) -> None:
        """Load the model. With a `fingerprint`, the file must still hold that very model."""
        opened = open_backend(arguments.model, arguments.device, thread_count(arguments.threads))
        if fingerprint is not None and opened.info.fingerprint != fingerprint:
            name = arguments.model or "the default model"
            raise InputError(f"{name}: is no longer the model {fingerprint}. Make a new Embedder.")
        self._serving = opened
        if arguments.merge_wait is not None:
            self._serving = MergingBackend(opened, arguments.merge_wait, arguments.merge_queue)
        self._opened = opened
        self._arguments = arguments
        self._process = os.getpid()  # last, since it tells other threads that the rest is ready

    def _backend(self) -> Backend:
        """The backend that calls go to, opened again if this process is a fork."""
        process = os.getpid()
        if self._process != process:
            with _reopening.setdefault(process, threading.Lock()):
                if self._process != process:
                    self._reopen()
        return self._serving

    def _reopen(self) -> None:
        log.info("opening the model again after a fork")
        # The parent's threads did not survive the fork, so its backend can be neither used nor freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._opened))
        self._open(self._arguments._replace(device=self.device), self.info.fingerprint)


def _require_options(color: Color, on_error: OnError) -> None:
    require_color(color)
    require_choice("on_error", on_error, ("raise", "nan"))
