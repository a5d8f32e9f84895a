"""Turns whatever a caller holds (path, bytes, PIL image, array) into 8-bit RGB pixels."""

import io
import os
from collections.abc import Sequence
from typing import IO, Any, Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided
from PIL import Image, UnidentifiedImageError

from vreid_infer.pixels.decoding import (
    IMAGE_FORMATS,
    MAX_PIXELS,
    ImageError,
    check_size,
    decode_file,
    decode_image,
)
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.checks import require_choice
from vreid_infer.support.files import PathLike

ImageInput = PathLike | bytes | bytearray | memoryview | Image.Image | np.ndarray[Any, Any]
NON_ARRAY_IMAGES = str, os.PathLike, bytes, bytearray, memoryview, Image.Image
Color = Literal["bgr", "rgb"]

MAX_FILE_BYTES = 512 * 2**20


def require_color(color: Color) -> None:
    """Refuse a channel order other than "bgr" and "rgb"."""
    require_choice("color", color, ("bgr", "rgb"))


def rgb_view(image: ImageInput, color: Color) -> ImageInput:
    """A BGR or BGRA array as an RGB view of the same memory. Anything else is returned as it is."""
    if color == "bgr" and isinstance(image, np.ndarray) and image.ndim == 3 and image.shape[2] in (3, 4):
        return image[:, :, 2::-1]
    return image


def load(image: ImageInput) -> Pixels:
    """Return an image as upright (H, W, 3) uint8 RGB, or raise `ImageError`.

    An array is taken to be RGB already (see `rgb_view`), and is not copied.
    """
    if isinstance(image, np.ndarray):
        return three_channels(image)
    if not isinstance(image, NON_ARRAY_IMAGES):
        raise not_an_image(image)
    try:
        if isinstance(image, Image.Image):
            return three_channels(decode_image(image))
        with _open(image) as file:
            return three_channels(decode_file(file))
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types
        name = image if isinstance(image, (str, os.PathLike)) else getattr(image, "filename", "")
        raise ImageError(f"{name}: {_reason(error)}" if name else _reason(error)) from error


def why_unreadable(file: PathLike) -> str | None:
    """The message of the error that reading an image file gives, which names it; None if it can be read."""
    try:
        load(file)
    except ImageError as error:
        return str(error)
    return None


def three_channels(array: np.ndarray[Any, Any]) -> Pixels:
    """An (H, W, 3) view of a grey, colour or colour-and-alpha uint8 array."""
    if array.dtype != np.uint8:
        raise ImageError(
            f"expected a uint8 array, got {array.dtype}, whose range would be a guess. "
            "Scale it to 0..255 and call .astype('uint8')."
        )
    shape, strides = colour_layout(array.shape, array.strides)
    return array if shape == array.shape else as_strided(array, shape, strides, writeable=False)


def colour_layout(
    shape: Sequence[int], strides: Sequence[int]
) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    """The shape and strides that show an image as three channels: grey is repeated, and alpha left out."""
    channels = shape[2] if len(shape) == 3 else 1
    if len(shape) not in (2, 3) or channels not in (1, 3, 4):
        raise ImageError(
            f"expected an array of shape HxW, HxWx3 or HxWx4, got {tuple(shape)}. "
            "Put channels last, and pass several images as a list."
        )
    height, width = shape[:2]
    check_size(width, height)
    channel_stride = strides[2] if channels > 1 else 0
    return (height, width, 3), (strides[0], strides[1], channel_stride)


def thumbnail(image: ImageInput, side: int) -> bytes:
    """A JPEG of at most so many pixels a side, from an image file or an RGB array."""
    small = Image.fromarray(load(image))
    small.thumbnail((side, side))
    buffer = io.BytesIO()
    small.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def not_an_image(value: object) -> ImageError:
    """The error for a value of a type that no image has."""
    return ImageError(
        f"expected a path, encoded bytes, a PIL image or a uint8 array, got {type(value).__name__}"
    )


def _open(source: PathLike | bytes | bytearray | memoryview) -> IO[bytes]:
    if isinstance(source, (str, os.PathLike)):
        _check_file_size(os.stat(source).st_size)
        return open(source, "rb")
    _check_file_size(len(source))
    return io.BytesIO(source)


def _check_file_size(size: int) -> None:
    if not 0 < size <= MAX_FILE_BYTES:
        raise ImageError(f"expected an image file of 1 byte to 512 MiB, got {size:,} bytes")


def _reason(error: Exception) -> str:
    if isinstance(error, ImageError):
        return str(error)
    if isinstance(error, UnidentifiedImageError):
        return f"expected one of {', '.join(IMAGE_FORMATS)}, HEIC, got other or damaged data"
    if isinstance(error, Image.DecompressionBombError):
        return f"has more than the limit of {MAX_PIXELS:,} pixels. Scale it down."
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return f"cannot be decoded ({error}). Save or copy it again."
