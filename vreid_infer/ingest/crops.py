"""The crops that a gallery keeps of a sighting, and the one vector that they give."""

import io
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from vreid_infer.embedder import Embedder
from vreid_infer.pixels.images import ImageInput, load
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.storage.detail_table import Details
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.support.arrays import Pixels, Vectors, unit_rows

JPEG_QUALITY = 95


def encoded(crop: Pixels) -> bytes:
    """An RGB crop as a JPEG that is good enough to embed. It keeps each pixel's own colour."""
    buffer = io.BytesIO()
    Image.fromarray(crop).save(buffer, "JPEG", quality=JPEG_QUALITY, subsampling=0)
    return buffer.getvalue()


def weight_of(crop: Pixels) -> float:
    """A crop's share in a pooled vector, which discounts slivers and specks."""
    return float((crop.shape[0] * crop.shape[1]) ** 0.5)


def pooled_vectors(embedder: Embedder, sightings: Sequence[Sequence[ImageInput]]) -> Vectors:
    """For N sightings of one or more pictures each, the (N, D) weighted sums of their vectors."""
    weights = []

    def crops() -> Iterator[Pixels]:  # one at a time, since a file may be a large photo
        for picture in chain.from_iterable(sightings):
            crop = load(picture)
            weights.append(weight_of(crop))
            yield crop

    vectors = embedder.embed(crops(), color="rgb")
    firsts = np.cumsum([0, *map(len, sightings)])[:-1]
    return np.asarray(np.add.reduceat(vectors * np.array(weights, np.float32)[:, None], firsts))


def store_pooled(
    gallery: Gallery,
    vectors: ArrayLike,
    items: Sequence[Item],
    details: Sequence[Details],
    thumbnails: Sequence[bytes | None] = (),
) -> None:
    """Store N sightings with their (N, D) pooled vectors, in place of any that have their keys."""
    units = unit_rows(vectors, "the pooled vectors")
    with gallery.records(write=True) as records:
        records.remove([item.key for item in items])
        records.add(units, items, thumbnails, details)
