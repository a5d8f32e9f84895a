"""The one path from an image to a model's input, for training, calibration and serving."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from vreid_infer import _native
from vreid_infer.models.record import ModelInfo, Retinex
from vreid_infer.pixels.images import Color, ImageError, ImageInput, is_bgr, load, three_channels
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.support.system import thread_count

LUMINANCE = 0.299, 0.587, 0.114
_DEFAULTS = Retinex()


def retinex(
    image: Pixels, *, color: Color = "bgr", settings: Retinex = _DEFAULTS, threads: int | None = None
) -> Pixels:
    """Even out the lighting of a uint8 HxWx3 image or NxHxWx3 batch, keeping its hues.

    Returns a new array of the same shape and channel order. `threads` share the images of a batch.
    """
    if not isinstance(image, np.ndarray) or image.ndim not in (3, 4) or image.shape[-1] != 3:
        got = getattr(image, "shape", type(image).__name__)
        raise ImageError(f"expected a uint8 array of shape HxWx3 or NxHxWx3, got {got}")
    batch = image if image.ndim == 4 else image[None]
    if len(batch):
        three_channels(batch[0])
    enhanced = _native.retinex(batch, is_bgr(color), _unpacked(settings), thread_count(threads))
    return enhanced.reshape(image.shape)


def prepare(image: ImageInput, info: ModelInfo, out: Pixels, bgr: bool = True) -> None:
    """Decode, resize and enhance one image into `out`, a (size, size, 3) slot of an RGB batch."""
    pixels, bgr = load(image, bgr)
    if info.resize != "bilinear":  # an imported model gets the very pixels that its makers' library gives
        pixels = _foreign_resize(pixels, info)
    _native.prepare(pixels, bgr, _unpacked(info.host_retinex) if info.host_retinex else None, out)


def prepare_batch(images: Sequence[ImageInput], info: ModelInfo, bgr: bool = True) -> Pixels:
    """The (N, size, size, 3) RGB input for these images."""
    batch = empty_batch(len(images), info)
    for image, slot in zip(images, batch, strict=True):
        prepare(image, info, slot, bgr)
    return batch


def empty_batch(count: int, info: ModelInfo) -> Pixels:
    return np.empty((count, *info.shape), np.uint8)


def blur_matrices(settings: Retinex, size: int) -> tuple[Vectors, Vectors]:
    """B (K, size) and R (3, size, K), such that blur s of a square image Y is R[s] (B Y B') R[s]'."""
    basis, responses = _native.blur_basis(size, settings.sigmas)
    factors = np.array(
        [np.pad(response, (0, len(basis) - len(response))) for response in responses], np.float32
    )
    return basis, basis.T * factors[:, None]


def _foreign_resize(pixels: Pixels, info: ModelInfo) -> Pixels:
    height, width, _ = info.shape
    if info.resize == "bicubic":
        return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))
    import cv2

    return np.asarray(cv2.resize(pixels, (width, height)), np.uint8)


def _unpacked(settings: Retinex) -> tuple[tuple[float, float, float], float, float, float]:
    return settings.sigmas, settings.strength, settings.target, settings.offset
