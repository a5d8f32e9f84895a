"""Decodes JPEG files on the GPU with NVIDIA's nvImageCodec, where that is installed."""

import functools
import importlib
import logging
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import simplejpeg

from vreid_infer.backends.cuda import driver
from vreid_infer.backends.frames import host_pixels
from vreid_infer.pixels.crops import Picture
from vreid_infer.pixels.decoding import JPEG_END, JPEG_START
from vreid_infer.pixels.images import load
from vreid_infer.pixels.series import ImageOrError
from vreid_infer.support.errors import RunError

MAX_PIXELS = 2**21  # 1080p; a whole batch is held at full size
MAX_FILE_BYTES = 2**22
MAX_MEAN_DIFFERENCE = 1.5  # grey levels; two right decoders round differently

log = logging.getLogger(__name__)
_starting = threading.Lock()


def decode_on_gpu(images: Sequence[ImageOrError], gpu: int) -> dict[int, Picture]:
    """RGB pictures on a GPU, by their place among `images`, for those that are plain JPEG files.

    What it leaves out, the CPU decodes or refuses as usual. Without nvImageCodec, that is everything.
    """
    if not any(isinstance(image, (str, os.PathLike, bytes)) for image in images):
        return {}
    with _starting:
        decoder = _decoder(gpu)
    return decoder.decode(images) if decoder else {}


class _Decoder:
    def __init__(self, codec: Any, gpu: int) -> None:
        self._device = driver.get_device(gpu)
        self._lock = threading.Lock()
        # The hardware decoder of some GPUs is left out, since it does not smooth the chroma as the CPU does.
        on_gpu = [codec.Backend(codec.BackendKind.HYBRID_CPU_GPU)]
        with self._device.current():
            self._stream = driver.Resources(self._device).stream()
            self._decoder = codec.Decoder(device_id=gpu, backends=on_gpu, options=":fancy_upsampling=1")

    def decode(self, images: Sequence[ImageOrError]) -> dict[int, Picture]:
        files = {place: content for place, image in enumerate(images) if (content := _plain_jpeg(image))}
        if not files:
            return {}
        with self._lock, self._device.current():
            decoded = self._decoder.decode(list(files.values()), cuda_stream=self._stream)
        return {
            place: self._picture(image)
            for place, image in zip(files, decoded, strict=True)
            if image is not None
        }

    def _picture(self, image: Any) -> Picture:
        interface = image.__cuda_array_interface__
        height, width, _ = interface["shape"]
        strides = interface["strides"] or (3 * width, 3, 1)
        return Picture(
            interface["data"][0], height, width, strides, image, self._device.index, (self._stream,)
        )


@functools.cache
def _decoder(gpu: int) -> _Decoder | None:
    """The one decoder of a GPU; None if nvImageCodec is missing, does not start, or gives other pixels."""
    try:
        decoder = _Decoder(importlib.import_module("nvidia.nvimgcodec"), gpu)
        _require_the_cpus_pixels(decoder)
    except Exception as error:  # the CPU is always there, whatever is wrong with this library
        log.info("JPEG files are decoded on the CPU: %r", error)
        return None
    return decoder


def _require_the_cpus_pixels(decoder: _Decoder) -> None:
    patches = np.random.default_rng(0).integers(0, 256, (9, 11, 3), np.uint8).repeat(7, 0).repeat(7, 1)
    file = simplejpeg.encode_jpeg(patches, colorsubsampling="420")
    found = host_pixels(decoder.decode([file])[0])
    difference = np.abs(found.astype(int) - load(file)).mean()
    if difference > MAX_MEAN_DIFFERENCE:
        raise RunError(f"the GPU's pixels differ from the CPU's by {difference:.1f} grey levels")


def _plain_jpeg(image: ImageOrError) -> bytes | None:
    """The bytes of a whole colour JPEG file that is of a moderate size, and that no tag could turn."""
    with suppress(OSError, ValueError):
        if isinstance(image, (str, os.PathLike)) and os.stat(image).st_size <= MAX_FILE_BYTES:
            with open(image, "rb") as file:
                image = file.read()
        if isinstance(image, bytes) and image.startswith(JPEG_START) and image.endswith(JPEG_END):
            height, width, colours, _ = simplejpeg.decode_jpeg_header(image)
            may_be_turned = b"Exif\0\0" in image or b"tiff:Orientation" in image
            if colours == "YCbCr" and height * width <= MAX_PIXELS and not may_be_turned:
                return image
    return None
