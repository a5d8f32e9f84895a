"""Decodes image files, as cameras and phones write them, into upright 8-bit pixels."""

import io
import re
from contextlib import suppress
from typing import IO, Any

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from vreid_infer import _native
from vreid_infer.pixels.depth import to_8_bits
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.errors import InputError
from vreid_infer.support.extras import import_extra

MAX_PIXELS = 80_000_000
IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
HEIC_START = re.compile(rb"....ftyp(hei[cxms]|hev[cx]|mif1|msf1)", re.DOTALL)
JPEG_START = b"\xff\xd8\xff"
JPEG_END = b"\xff\xd9"
# For each EXIF orientation: whether to mirror, and then how many quarter turns to make to the left.
TURNS = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}


class ImageError(InputError):
    """An image or box that cannot be embedded. It is a `ValueError` that names the position and the path."""


def decode_file(file: IO[bytes]) -> Pixels:
    """The (H, W) grey, (H, W, 3) RGB or (H, W, 4) RGBA pixels of an open file. Failures are of any type."""
    try:
        image = Image.open(file, formats=IMAGE_FORMATS)
    except UnidentifiedImageError:
        content = _content(file)
        if HEIC_START.match(content):
            return _decode_heic(content)
        if content.startswith(JPEG_START):  # Pillow gives up on some cameras' private segments
            with suppress(ValueError):
                return _decode_jpeg(_unpadded(content))
        raise
    check_size(*image.size)

    if image.format in ("JPEG", "MPO"):
        return _decode_jpeg_file(image, file)
    if _has_16_bit_colour(image):
        return _upright(to_8_bits(_decode_16_bit_colour(_content(file), str(image.format))), image)
    return decode_image(image)


def decode_image(image: Image.Image) -> Pixels:
    """The pixels of a PIL image, in any of the shapes of `decode_file`."""
    check_size(*image.size)
    image.load()
    if image.mode == "F":
        raise ImageError("expected 8 or 16 bits a sample, got floats, whose range would be a guess")
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip instead of scaling
        samples = np.asarray(image)
        if samples.min() < 0 or samples.max() > 0xFFFF:
            raise ImageError("expected 8 or 16 bits a sample, got 32. Save it with fewer bits.")
        return _upright(to_8_bits(samples), image)
    if image.mode in ("RGB", "RGBA", "L"):
        return _upright(np.asarray(image), image)
    return _upright(np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")), image)


def check_size(width: int, height: int) -> None:
    """Raise `ImageError` for an image that has no pixels, or too many."""
    if not 0 < width * height <= MAX_PIXELS or max(width, height) > _native.MAX_SIDE:
        raise ImageError(
            f"expected 1 to {MAX_PIXELS:,} pixels and sides up to {_native.MAX_SIDE:,}, "
            f"got {width}x{height}. Check the crop, or scale the image down."
        )


def _decode_jpeg_file(image: ImageFile.ImageFile, file: IO[bytes]) -> Pixels:
    """simplejpeg gives Pillow's pixels in half the time. Pillow judges the files that it objects to."""
    content = _unpadded(_content(file))
    if image.mode != "CMYK":
        with suppress(ValueError):
            return _upright(_decode_jpeg(content), image)
    return decode_image(Image.open(io.BytesIO(content), formats=["JPEG"]))


def _unpadded(content: bytes) -> bytes:
    """In a file that was cut short, zeros would decode as pixels. Only a few can be the picture's own."""
    return content[: len(content.rstrip(b"\0")) + 4]


def _decode_jpeg(content: bytes) -> Pixels:
    """Raises `ValueError` if any pixel is missing. Many cameras leave out the end marker."""
    height, width, _, _ = simplejpeg.decode_jpeg_header(content)
    check_size(width, height)
    if not content.endswith(JPEG_END):
        content += JPEG_END
    try:
        return np.asarray(simplejpeg.decode_jpeg(content, strict=True))
    except ValueError as error:
        if "extraneous bytes before marker 0xd9" not in str(error):
            raise
    return np.asarray(simplejpeg.decode_jpeg(content, strict=False))


def _decode_heic(content: bytes) -> Pixels:
    try:
        heif = import_extra("pi_heif", "heic")
    except ImportError as error:
        raise ImageError(f"is HEIC, and {error}") from error
    picture = heif.open_heif(io.BytesIO(content))  # which turns it upright
    check_size(*picture.size)
    return np.array(picture)


def _has_16_bit_colour(image: ImageFile.ImageFile) -> bool:
    """Pillow would keep only the high byte of each sample."""
    storage = str(image.tile[0].args) if image.tile else ""
    return image.mode in ("RGB", "RGBA") and bool(re.search(r";16[BLN]|, 65535\)", storage))


def _decode_16_bit_colour(content: bytes, image_format: str) -> np.typing.NDArray[np.uint16]:
    import av

    try:
        decoder: Any = av.CodecContext.create(image_format.lower(), "r")
        (frame,) = decoder.decode(av.Packet(content)) + decoder.decode(None)
    except (av.FFmpegError, ValueError) as error:
        raise ImageError("its 16-bit colour cannot be decoded. Save or copy it again.") from error
    return np.asarray(frame.to_ndarray(format="rgb48le"), np.uint16)


def _upright(pixels: Pixels, image: Image.Image) -> Pixels:
    orientation = 1
    with suppress(Exception):  # damaged EXIF raises many types, and takes no pixel away
        orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    if orientation not in TURNS:
        return pixels
    mirrored, turns = TURNS[orientation]
    return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if mirrored else pixels, turns))


def _content(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()
