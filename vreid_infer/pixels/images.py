"""Turns whatever a caller holds (path, bytes, PIL image, array) into 8-bit pixels."""

import io
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import simplejpeg
from numpy.lib.stride_tricks import as_strided
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from vreid_infer import _native
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.checks import require_choice
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike

ImageInput = PathLike | bytes | bytearray | memoryview | Image.Image | np.ndarray[Any, Any]
Color = Literal["bgr", "rgb"]

THUMBNAIL = 128
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 512 * 2**20
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp", ".avif"}
)


class ImageError(InputError):
    """An image or box that cannot be embedded."""


def is_bgr(color: Color) -> bool:
    require_choice("color", color, ("bgr", "rgb"))
    return color == "bgr"


def each_image(images: ImageInput | Iterable[ImageInput]) -> Iterable[ImageInput]:
    """One image or many, as an iterable."""
    if isinstance(images, np.ndarray):
        many = images.ndim == 4 or (images.ndim == 1 and (images.dtype.kind in "UO" or not images.size))
        return images if many else [images]
    if isinstance(images, (str, os.PathLike, bytes, bytearray, memoryview, Image.Image)):
        return [images]
    if not isinstance(images, Iterable):
        raise ImageError(_not_an_image(images))
    return images


def load(image: ImageInput, bgr: bool = True) -> tuple[Pixels, bool]:
    """Return HxWx3 pixels and whether they are BGR. `bgr` describes arrays, which are not copied."""
    if isinstance(image, np.ndarray):
        return three_channels(image), bgr
    if not isinstance(image, (str, os.PathLike, bytes, bytearray, memoryview, Image.Image)):
        raise ImageError(_not_an_image(image))
    try:
        if isinstance(image, Image.Image):
            return _decode(image), False
        with _open(image) as opened:
            return _decode_file(opened), False
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types
        name = image if isinstance(image, (str, os.PathLike)) else getattr(image, "filename", "")
        raise ImageError(f"{name}: {_reason(error)}" if name else _reason(error)) from error


def three_channels(array: np.ndarray[Any, Any]) -> Pixels:
    """A three-channel view of a grey, colour or colour-and-alpha array."""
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
    """The shape and strides that show an image as three channels."""
    channels = shape[2] if len(shape) == 3 else 1
    if len(shape) not in (2, 3) or channels not in (1, 3, 4):
        raise ImageError(
            f"expected an array of shape HxW, HxWx3 or HxWx4, got {tuple(shape)}. "
            "Put channels last, and pass several images as a list."
        )
    _check_size(shape[1], shape[0])
    return (shape[0], shape[1], 3), (strides[0], strides[1], strides[2] if channels > 1 else 0)


def thumbnail(image: ImageInput) -> bytes:
    """A small JPEG of an image or a BGR array."""
    pixels, bgr = load(image)
    small, buffer = Image.fromarray(pixels[:, :, ::-1] if bgr else pixels), io.BytesIO()
    small.thumbnail((THUMBNAIL, THUMBNAIL))
    small.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def find_images(folder: Path) -> list[Path]:
    """The image files below a folder, sorted, without hidden files and folders."""

    def fail(error: OSError) -> None:
        raise error

    found, seen = [], set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:  # a link back to a folder that is listed already
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if not name.startswith(".") and os.path.splitext(name)[1].lower() in SUFFIXES:
                found.append(Path(parent, name))
    return found


def _open(source: PathLike | bytes | bytearray | memoryview) -> ImageFile.ImageFile:
    size = os.stat(source).st_size if isinstance(source, (str, os.PathLike)) else len(source)
    if not 0 < size <= MAX_FILE_BYTES:
        raise ImageError(f"expected an image file of 1 byte to 512 MiB, got {size:,} bytes")
    return Image.open(
        source if isinstance(source, (str, os.PathLike)) else io.BytesIO(source), formats=FORMATS
    )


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


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS or max(width, height) > _native.MAX_SIDE:
        raise ImageError(
            f"expected 1 to {MAX_PIXELS:,} pixels and sides up to {_native.MAX_SIDE:,}, "
            f"got {width}x{height}. Check the crop, or scale the image down."
        )


def _not_an_image(value: object) -> str:
    return f"expected a path, encoded bytes, a PIL image or a uint8 array, got {type(value).__name__}"


def _reason(error: Exception) -> str:
    if isinstance(error, ImageError):
        return str(error)
    if isinstance(error, UnidentifiedImageError):
        return f"expected one of {', '.join(FORMATS)}, got other or damaged data"
    if isinstance(error, Image.DecompressionBombError):
        return f"has more than the limit of {MAX_PIXELS:,} pixels. Scale it down."
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return f"cannot be decoded ({error}). Save or copy it again."
