"""Images and boxes in, unit vectors out."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from numpy.typing import ArrayLike

from vreid_infer.arrays import Vectors
from vreid_infer.backend import open_backend
from vreid_infer.boxes import crop_boxes
from vreid_infer.gpu.buckets import CroppingBackend
from vreid_infer.gpu.frames import GpuArray, device_image
from vreid_infer.images import Color, ImageInput, each_image, is_bgr, load
from vreid_infer.info import ModelInfo
from vreid_infer.pipeline import collect, embed_on_device, stream
from vreid_infer.system import PathLike, thread_count

BUNDLED_MODEL = Path(__file__).with_name("bundled.onnx")
OnError = Literal["raise", "nan"]
Frame = ImageInput | GpuArray


class Embedder:
    """Turns vehicle pictures into (N, D) float32 unit vectors. Safe to share among threads.

    `model` is a .onnx, .engine or .safetensors file; the default is the bundled model. `device` is
    "auto", "cpu", "cuda" or "cuda:N". `threads` is how many cores one call uses: by default, all.

    In every method, arrays are BGR unless `color="rgb"`. An unreadable image or an unusable box
    raises `ImageError` with its position, or with `on_error="nan"` gives a row of NaN.
    """

    def __init__(
        self, model: PathLike | None = None, device: str = "auto", threads: int | None = None
    ) -> None:
        self._backend = open_backend(
            BUNDLED_MODEL if model is None else Path(model), device, thread_count(threads)
        )

    @property
    def info(self) -> ModelInfo:
        return self._backend.info

    @property
    def device(self) -> str:
        """The device in use: "cpu" or "cuda:N"."""
        return self._backend.device

    def embed(
        self, images: ImageInput | Iterable[ImageInput], *, color: Color = "bgr", on_error: OnError = "raise"
    ) -> Vectors:
        """One row for each path, encoded file, PIL image or uint8 array; or for one of them."""
        return collect(self.embed_stream(images, color=color, on_error=on_error), self.info.dim)

    def embed_stream(
        self, images: ImageInput | Iterable[ImageInput], *, color: Color = "bgr", on_error: OnError = "raise"
    ) -> Iterator[Vectors]:
        """The rows of `embed` in consecutive blocks, for inputs too long to hold or to wait for."""
        return stream(self._backend, each_image(images), is_bgr(color), "image", _tolerant(on_error))

    def embed_boxes(
        self, frame: Frame, xyxy: ArrayLike, *, color: Color = "bgr", on_error: OnError = "raise"
    ) -> Vectors:
        """One row for each (x1, y1, x2, y2) box, in pixels. Boxes are clipped to the frame.

        The frame may be in GPU memory (DLPack or __cuda_array_interface__); the boxes may not.
        """
        return self._embed_boxes(frame, xyxy, is_bgr(color), _tolerant(on_error), nearest=False)

    def get_features(self, xyxy: ArrayLike, frame: Frame) -> Vectors:
        """`embed_boxes` as trackers call it. A box outside the BGR frame takes the nearest pixels."""
        return self._embed_boxes(frame, xyxy, bgr=True, tolerant=False, nearest=True)

    def _embed_boxes(self, frame: Any, xyxy: ArrayLike, bgr: bool, tolerant: bool, nearest: bool) -> Vectors:
        backend, on_gpu = self._backend, device_image(frame)
        if on_gpu and isinstance(backend, CroppingBackend) and backend.reads(on_gpu):
            blocks = embed_on_device(backend, on_gpu, crop_boxes(on_gpu, xyxy, nearest), bgr, tolerant)
        else:
            pixels, bgr = load(on_gpu.download() if on_gpu else frame, bgr)
            blocks = stream(backend, crop_boxes(pixels, xyxy, nearest), bgr, "box", tolerant)
        return collect(blocks, self.info.dim)

    def __repr__(self) -> str:
        info = self.info
        return f"<Embedder {info.architecture} {info.precision} {info.fingerprint} on {self.device}>"


def _tolerant(on_error: OnError) -> bool:
    if on_error not in ("raise", "nan"):
        raise ValueError(f"on_error must be 'raise' or 'nan', got {on_error!r}")
    return on_error == "nan"
