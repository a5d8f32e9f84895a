"""The images of one call. Here BGR arrays become RGB views, so that nothing below knows of colour order."""

import os
from collections.abc import Iterable, Sized
from typing import NamedTuple

import numpy as np

from vreid_infer.pixels.crops import Picture
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.images import NON_ARRAY_IMAGES, Color, ImageInput, not_an_image, rgb_view

# An error stands in for a box that gave no crop, and so keeps its row.
ImageOrError = ImageInput | Picture | ImageError


class ImageSeries(NamedTuple):
    """Images to embed in order. Those that are arrays are RGB."""

    images: Iterable[ImageOrError]
    length: int | None  # unknown for a generator
    arrays_persist: bool  # false if the source may overwrite an array when it is asked for the next

    def persists(self, image: ImageOrError) -> bool:
        """Whether one of the images can still be read after the source has moved on to the next."""
        if isinstance(image, (np.ndarray, Picture)):
            return self.arrays_persist
        return isinstance(image, (str, os.PathLike, bytes))  # a PIL image may be closed, and a buffer reused


def image_series(images: ImageInput | Iterable[ImageInput], color: Color = "bgr") -> ImageSeries:
    """Take one image or many, whose arrays have the channel order `color`. Nothing is read or copied."""
    many = _as_many(images)
    return ImageSeries(
        images=(rgb_view(image, color) for image in many),
        length=len(many) if isinstance(many, Sized) else None,
        arrays_persist=isinstance(many, (list, tuple, np.ndarray)),
    )


def _as_many(images: ImageInput | Iterable[ImageInput]) -> Iterable[ImageInput]:
    if isinstance(images, np.ndarray):
        is_batch = images.ndim == 4
        is_list = images.ndim == 1 and (images.dtype.kind in "UO" or not images.size)
        return images if is_batch or is_list else [images]
    if isinstance(images, NON_ARRAY_IMAGES):
        return [images]
    if not isinstance(images, Iterable):
        raise not_an_image(images)
    return images
