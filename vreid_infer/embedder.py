"""Images and boxes in, unit vectors out."""

import ctypes
import logging
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from vreid_infer.backends.boxes import Boxed
from vreid_infer.backends.cuda.vectors import GpuVectors
from vreid_infer.backends.frames import Frame, any_series, open_frame
from vreid_infer.backends.gpu import GpuBackend
from vreid_infer.backends.gpu_results import boxes_on_gpu, images_on_gpu
from vreid_infer.backends.loading import open_backend
from vreid_infer.backends.merging import MergingBackend
from vreid_infer.backends.pipeline import OnError, checked, collect, raise_first, stream, stream_boxes
from vreid_infer.backends.protocol import Backend
from vreid_infer.models.named import model_reference
from vreid_infer.models.record import ModelInfo
from vreid_infer.pixels.boxes import Boxes
from vreid_infer.pixels.images import Color, require_color
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.checks import require_choice
from vreid_infer.support.cores import thread_count
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike

Images = Frame | Iterable[Frame]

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

    @overload
    def embed(
        self, images: Images, *, color: Color = ..., on_error: OnError = ..., on_gpu: Literal[False] = ...
    ) -> Vectors: ...
    @overload
    def embed(
        self, images: Images, *, color: Color = ..., on_error: OnError = ..., on_gpu: Literal[True]
    ) -> GpuVectors: ...
    def embed(
        self, images: Images, *, color: Color = "bgr", on_error: OnError = "raise", on_gpu: bool = False
    ) -> Vectors | GpuVectors:
        """Embed pictures that each show one vehicle, at any size.

        Args:
            images: One image, an (N, H, W, 3) array, or any iterable of images. An image is a path, the
                bytes of an image file, a PIL image, or a uint8 array of shape (H, W), (H, W, 3) or (H, W, 4).
                Colour arrays may be in GPU memory, and a decoder's frames may be given as `NV12`.
            color: The channel order of arrays: "bgr", as OpenCV gives them, or "rgb".
            on_error: "raise", or "nan" to give an unreadable image a row of NaN.
            on_gpu: Whether to leave the vectors in GPU memory, as `GpuVectors`, without waiting for them.

        Returns:
            (N, D) float32 unit vectors, one row for each image. One image gives (1, D).

        Raises:
            ImageError: An image is unreadable. The message gives its position.
        """
        if on_gpu:
            _require_options(color, on_error)
            return images_on_gpu(self._gpu_backend(), any_series(images, color), on_error)
        blocks = self.embed_stream(images, color=color, on_error=on_error)
        return collect(blocks, self.info.dim)

    def embed_stream(
        self, images: Images, *, color: Color = "bgr", on_error: OnError = "raise"
    ) -> Iterator[Vectors]:
        """Embed more pictures than one would hold or wait for, reading only a few batches ahead.

        Args:
            images: Any iterable of the images that `embed` takes.
                A generator may be endless, and may reuse its buffer.
            color: The channel order of arrays: "bgr", as OpenCV gives them, or "rgb".
            on_error: "raise" for an `ImageError` at an unreadable image, or "nan" for a row of NaN.

        Returns:
            An iterator of (n, D) float32 blocks of unit vectors, with one row for each image, in order.
        """
        _require_options(color, on_error)
        blocks = stream(self._backend(), any_series(images, color))
        return checked(blocks, "image", on_error)

    @overload
    def embed_boxes(
        self,
        frame: Frame,
        xyxy: Boxes,
        *,
        color: Color = ...,
        on_error: OnError = ...,
        on_gpu: Literal[False] = ...,
    ) -> Vectors: ...
    @overload
    def embed_boxes(
        self, frame: Frame, xyxy: Boxes, *, color: Color = ..., on_error: OnError = ..., on_gpu: Literal[True]
    ) -> GpuVectors: ...
    def embed_boxes(
        self,
        frame: Frame,
        xyxy: Boxes,
        *,
        color: Color = "bgr",
        on_error: OnError = "raise",
        on_gpu: bool = False,
    ) -> Vectors | GpuVectors:
        """Embed the vehicles that a detector found in one frame.

        Args:
            frame: An (H, W, 3) uint8 array or any other image that `embed` takes. It may be in GPU
                memory, with DLPack or `__cuda_array_interface__`, or a decoder's `NV12`.
            xyxy: (N, 4) corners x1, y1, x2, y2 in pixels: an array, a tensor, a list, or detections with
                an `xyxy` attribute. They are rounded to whole pixels and clipped to the frame.
            color: The frame's channel order: "bgr", as OpenCV gives it, or "rgb".
            on_error: "raise", or "nan" to give an unusable box a row of NaN.
            on_gpu: Whether to leave the vectors in GPU memory, as `GpuVectors`, without waiting for them.

        Returns:
            (N, D) float32 unit vectors, one row for each box.

        Raises:
            ImageError: The frame is unreadable, or a box is outside it, reversed or not finite.
        """
        _require_options(color, on_error)
        frames = [Boxed.of(open_frame(frame, color), xyxy)]
        if on_gpu:
            return boxes_on_gpu(self._gpu_backend(), frames, on_error)
        return self._embed_boxed(frames, on_error)

    @overload
    def embed_frames(
        self,
        frames: Sequence[Frame],
        xyxy: Sequence[Boxes],
        *,
        color: Color = ...,
        on_error: OnError = ...,
        on_gpu: Literal[False] = ...,
    ) -> list[Vectors]: ...
    @overload
    def embed_frames(
        self,
        frames: Sequence[Frame],
        xyxy: Sequence[Boxes],
        *,
        color: Color = ...,
        on_error: OnError = ...,
        on_gpu: Literal[True],
    ) -> list[GpuVectors]: ...
    def embed_frames(
        self,
        frames: Sequence[Frame],
        xyxy: Sequence[Boxes],
        *,
        color: Color = "bgr",
        on_error: OnError = "raise",
        on_gpu: bool = False,
    ) -> list[Vectors] | list[GpuVectors]:
        """Embed the vehicles in several cameras' frames as one batch, which is faster than a call for each.

        Args:
            frames: Frames as `embed_boxes` takes them, of any mix of sizes and kinds.
            xyxy: For each frame, its (N, 4) corners x1, y1, x2, y2 in pixels. A frame may have none.
            color: The frames' channel order: "bgr", as OpenCV gives it, or "rgb".
            on_error: "raise", or "nan" to give an unusable box a row of NaN.
            on_gpu: Whether to leave the vectors in GPU memory, as `GpuVectors`, without waiting for them.

        Returns:
            For each frame, (N, D) float32 unit vectors, one row for each of its boxes.

        Raises:
            ImageError: A frame is unreadable, or a box is unusable. The message gives its position.
        """
        _require_options(color, on_error)
        boxed = _boxed_frames(frames, xyxy, color, on_error)
        counts = [len(frame.spans.rows) for frame in boxed]
        if not counts:
            return []
        if on_gpu:
            return boxes_on_gpu(self._gpu_backend(), boxed, on_error).split(counts)
        return np.split(self._embed_boxed(boxed, on_error), np.cumsum(counts[:-1], dtype=int))

    def get_features(self, xyxy: Boxes, frame: Frame) -> Vectors:
        """Embed boxes as boxmot's trackers ask it: a box outside the frame takes the nearest pixels.

        Args:
            xyxy: (N, 4) corners x1, y1, x2, y2 in pixels. One that is not finite raises `ImageError`.
            frame: An (H, W, 3) uint8 BGR array, on the host or in GPU memory; or `NV12`.

        Returns:
            (N, D) float32 unit vectors, one row for each box.
        """
        return self._embed_boxed([Boxed.of(open_frame(frame, "bgr"), xyxy, nearest=True)], "raise")

    def __getstate__(self) -> tuple[tuple[Any, ...], str]:
        return tuple(self._arguments), self.info.fingerprint

    def __setstate__(self, state: tuple[tuple[Any, ...], str]) -> None:
        arguments, fingerprint = state
        self._open(_Arguments(*arguments), fingerprint)

    def __repr__(self) -> str:
        info = self.info
        return f"<Embedder {info.architecture} {info.precision} {info.fingerprint} on {self.device}>"

    def _embed_boxed(self, frames: Sequence[Boxed], on_error: OnError) -> Vectors:
        blocks = stream_boxes(self._backend(), frames)
        return collect(checked(blocks, "box", on_error), self.info.dim)

    def _gpu_backend(self) -> GpuBackend:
        """The backend itself, since vectors that stay on the GPU share no batch with other calls."""
        self._backend()
        if not isinstance(self._opened, GpuBackend):
            raise InputError(
                'on_gpu=True needs an Embedder on a GPU, but this is on the CPU. Use device="cuda".'
            )
        return self._opened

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


def _boxed_frames(
    frames: Sequence[Frame], xyxy: Sequence[Boxes], color: Color, on_error: OnError
) -> list[Boxed]:
    """Each frame with its boxes. Errors say which frame they are about."""
    if len(frames) != len(xyxy):
        raise InputError(
            f"expected a set of boxes for each of {len(frames)} frames, got {len(xyxy)}. "
            "Give [] for a frame without any, and use embed_boxes for a single frame."
        )
    boxed = []
    for number, (frame, boxes) in enumerate(zip(frames, xyxy, strict=True)):
        try:
            boxed.append(Boxed.of(open_frame(frame, color), boxes))
        except InputError as error:
            raise type(error)(f"frame {number}: {error}") from error.__cause__
        raise_first(boxed[-1].spans.errors, f"frame {number}, box", on_error)
    return boxed


def _require_options(color: Color, on_error: OnError) -> None:
    require_color(color)
    require_choice("on_error", on_error, ("raise", "nan"))
