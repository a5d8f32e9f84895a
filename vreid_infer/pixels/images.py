"""Turns whatever a caller holds (path, bytes, PIL image, array) into 8-bit RGB pixels."""

import io
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import simplejpeg
from numpy.lib.stride_tricks import as_strided
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from vreid_infer import _native
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.checks import require_choice
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike

ImageInput = PathLike | bytes | bytearray | memoryview | Image.Image | np.ndarray[Any, Any]
NON_ARRAY_IMAGES = str, os.PathLike, bytes, bytearray, memoryview, Image.Image
Color = Literal["bgr", "rgb"]

THUMBNAIL_SIDE = 128
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 512 * 2**20
IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")


class ImageError(InputError):
    """An image or box that cannot be embedded. It is a `ValueError` that names the position and the path."""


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
            return _decode(image)
        with _open(image) as opened:
            return _decode_file(opened)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types
        name = image if isinstance(image, (str, os.PathLike)) else getattr(image, "filename", "")
        raise ImageError(f"{name}: {_reason(error)}" if name else _reason(error)) from error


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
    _check_size(width, height)
    channel_stride = strides[2] if channels > 1 else 0
    return (height, width, 3), (strides[0], strides[1], channel_stride)


def thumbnail(image: ImageInput) -> bytes:
    """A JPEG of at most 128 pixels a side, from an image file or an RGB array."""
    small = Image.fromarray(load(image))
    small.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    buffer = io.BytesIO()
    small.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def not_an_image(value: object) -> ImageError:
    """The error for a value of a type that no image has."""
    return ImageError(
        f"expected a path, encoded bytes, a PIL image or a uint8 array, got {type(value).__name__}"
    )


def _open(source: PathLike | bytes | bytearray | memoryview) -> ImageFile.ImageFile:
    if isinstance(source, (str, os.PathLike)):
        _check_file_size(os.stat(source).st_size)
        return Image.open(source, formats=IMAGE_FORMATS)
    _check_file_size(len(source))
    return Image.open(io.BytesIO(source), formats=IMAGE_FORMATS)


def _decode_file(image: ImageFile.ImageFile) -> Pixels:
    """simplejpeg gives Pillow's pixels in half the time. Pillow judges the JPEG files that it objects to."""
    if image.format == "JPEG" and image.mode == "RGB" and image.fp and _is_upright(image):
        _check_size(*image.size)
        image.fp.seek(0)
        with suppress(ValueError):
            return np.asarray(simplejpeg.decode_jpeg(image.fp.read(), strict=True))
    return _decode(image)


def _is_upright(image: Image.Image) -> bool:
    return bool(image.getexif().get(ExifTags.Base.Orientation, 1) == 1)


def _decode(image: Image.Image) -> Pixels:
    _check_size(*image.size)
    image.load()
    if not _is_upright(image):
        from PIL import ImageOps  # rarely needed, and 2 ms of every start

        image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ImageError("expected 8 or 16 bits a sample, got floats, whose range would be a guess")
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip instead of scaling
        samples = np.asarray(image)
        if samples.min() < 0 or samples.max() > 0xFFFF:
            raise ImageError("expected 8 or 16 bits a sample, got 32. Save it with fewer bits.")
        return three_channels((samples >> 8).astype(np.uint8))
    if image.mode not in ("RGB", "RGBA", "L"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return three_channels(np.asarray(image))


def _check_file_size(size: int) -> None:
    if not 0 < size <= MAX_FILE_BYTES:
        raise ImageError(f"expected an image file of 1 byte to 512 MiB, got {size:,} bytes")


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS or max(width, height) > _native.MAX_SIDE:
        raise ImageError(
            f"expected 1 to {MAX_PIXELS:,} pixels and sides up to {_native.MAX_SIDE:,}, "
            f"got {width}x{height}. Check the crop, or scale the image down."
        )


def _reason(error: Exception) -> str:
    if isinstance(error, ImageError):
        return str(error)
    if isinstance(error, UnidentifiedImageError):
        return f"expected one of {', '.join(IMAGE_FORMATS)}, got other or damaged data"
    if isinstance(error, Image.DecompressionBombError):
        return f"has more than the limit of {MAX_PIXELS:,} pixels. Scale it down."
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return f"cannot be decoded ({error}). Save or copy it again."
