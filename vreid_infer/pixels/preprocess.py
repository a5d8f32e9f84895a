"""The one path from an image to a model's input, for training, calibration and serving."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vreid_infer import _native
from vreid_infer.models.conventions import FLOAT_TARGETS
from vreid_infer.models.record import ModelInfo, Retinex
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.images import Color, ImageInput, load, require_color, rgb_view, three_channels
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.support.cores import thread_count

LUMINANCE = 0.299, 0.587, 0.114
_DEFAULTS = Retinex()


def retinex(
    image: Pixels, *, color: Color = "bgr", settings: Retinex = _DEFAULTS, threads: int | None = None
) -> Pixels:
    """Even out the lighting of an image, keeping its hues. `Embedder` does so itself if its model needs it.

    Args:
        image: An (H, W, 3) uint8 array, or an (N, H, W, 3) batch.
        color: The channel order, "bgr" or "rgb".
        settings: How strongly, and over what distances, the light is evened.
        threads: How many cores share the images of a batch. By default, all.

    Returns:
        A new uint8 array of the same shape and channel order.
    """
    if not isinstance(image, np.ndarray) or image.ndim not in (3, 4) or image.shape[-1] != 3:
        got = getattr(image, "shape", type(image).__name__)
        raise ImageError(f"expected a uint8 array of shape HxWx3 or NxHxWx3, got {got}")
    batch = image if image.ndim == 4 else image[None]
    if len(batch):
        three_channels(batch[0])  # checks the type and the size
    require_color(color)
    enhanced = _native.retinex(batch, color == "bgr", _unpacked(settings), thread_count(threads))
    return enhanced.reshape(image.shape)


def prepare(image: ImageInput, info: ModelInfo, out: Pixels) -> None:
    """Decode, resize and enhance an image file or an RGB array into `out`, one row of `empty_batch`."""
    pixels = load(image)
    if info.resize != "bilinear":
        pixels = _resize_as_imported(pixels, info)
    settings = _unpacked(info.host_retinex) if info.host_retinex else None
    _native.prepare(pixels, False, settings, out)


def prepare_batch(images: Sequence[ImageInput], info: ModelInfo, color: Color = "bgr") -> Pixels:
    """The (N, height, width, 3) uint8 RGB input of a model. `color` is the channel order of arrays."""
    batch = empty_batch(len(images), info)
    for image, row in zip(images, batch, strict=True):
        prepare(rgb_view(image, color), info, row)
    return batch


def resized(rgb: Pixels, width: int, height: int, to_bgr: bool = False) -> Pixels:
    """A new (height, width, 3) array, by the filter that a model's input gets."""
    out = np.empty((height, width, 3), np.uint8)
    _native.prepare(rgb, to_bgr, None, out)
    return out


def empty_batch(count: int, info: ModelInfo) -> Pixels:
    """Uninitialised (count, height, width, 3) uint8 pixels, of the size that a model takes."""
    return np.empty((count, *info.shape), np.uint8)


def as_input(batch: Pixels, info: ModelInfo) -> NDArray[Any]:
    """A prepared batch as the graph takes it: planar floats for another program's export, else unchanged."""
    if info.target in FLOAT_TARGETS:
        return FLOAT_TARGETS[info.target].feed(batch)
    return batch


def blur_matrices(settings: Retinex, size: int) -> tuple[Vectors, Vectors]:
    """Retinex's blurs as matrix products, for graphs that apply it themselves.

    Returns B, (K, size), and R, (3, size, K), such that blur s of a square image Y is R[s] (B Y B') R[s]'.
    """
    basis, responses = _native.blur_basis(size, settings.sigmas)
    padded = [np.pad(response, (0, len(basis) - len(response))) for response in responses]
    factors = np.array(padded, np.float32)
    return basis, basis.T * factors[:, None]


def _resize_as_imported(pixels: Pixels, info: ModelInfo) -> Pixels:
    """An imported model gets the very pixels that its makers' library gives."""
    height, width, _ = info.shape
    if info.resize == "opencv":
        out = np.empty(info.shape, np.uint8)
        _native.resize_plainly(pixels, out)
        return out
    if pixels.strides[2] < 0:  # a view of BGR, which Pillow would first copy byte by byte
        return _resize_as_imported(pixels[:, :, ::-1], info)[:, :, ::-1]
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))


def _unpacked(settings: Retinex) -> tuple[tuple[float, float, float], float, float, float]:
    return settings.sigmas, settings.strength, settings.target, settings.offset
