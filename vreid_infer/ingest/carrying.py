"""Carries a gallery's items over to another model."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.counts import Progress
from vreid_infer.ingest.crops import pooled_vectors, store_pooled
from vreid_infer.ingest.kept_pictures import pictures_of
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.storage.marks import copy_marks
from vreid_infer.retrieval.storage.records import Stored
from vreid_infer.retrieval.storage.settings import write_setting
from vreid_infer.support.files import PathLike, check_output

COMMIT_EVERY = 64  # items


@dataclass
class Upgrade:
    """What `upgrade_gallery` did.

    Attributes:
        carried: How many items it embedded again.
        already: How many the new gallery had from an earlier call.
        left: The reason for each key that could not be carried over.
        needs_calibration: Whether the old gallery had a threshold, which holds for its own model only.
    """

    carried: int = 0
    already: int = 0
    left: dict[str, str] = field(default_factory=dict)
    needs_calibration: bool = False


def upgrade_gallery(
    gallery: Gallery, out: PathLike, embedder: Embedder, *, progress: Progress = lambda count: None
) -> Upgrade:
    """Embed a gallery's items with another model, into another gallery. Call it again to resume.

    Args:
        gallery: The old gallery, which is only read.
        out: The new one's file.
        embedder: The new model. It gets each item's stored crops, or else its image file.
        progress: Is called with each number of items that have been dealt with.
    """
    check_output(out, inputs=filter(None, [gallery.path]))
    with gallery.records() as records:
        result = Upgrade(needs_calibration=records.settings.calibration is not None)
    keys = [item.key for item in gallery.items()]
    with Gallery(out, embedder.info) as new:
        for start in range(0, len(keys), COMMIT_EVERY):
            part = keys[start : start + COMMIT_EVERY]
            _carry(list(_still_to_carry(gallery, new, part, result)), new, embedder, result)
            progress(len(part))
        with gallery.records() as old_records, new.records(write=True) as new_records:
            copy_marks(old_records.db, new_records.db)
            limits = [records.settings.expired_before for records in (old_records, new_records)]
            write_setting(new_records.db, "expired_before", max(filter(None, limits), default=None))
    return result


def _still_to_carry(old: Gallery, new: Gallery, keys: list[str], result: Upgrade) -> Iterator[Stored]:
    with old.records() as old_records, new.records() as new_records:
        for stored in old_records.stored(keys):  # one may have been removed meanwhile
            there = new_records.get(stored.item.key)
            if there is None:
                yield stored
            elif there == stored.item:
                result.already += 1
            else:
                result.left[stored.item.key] = "the new gallery has another item under this key"


def _carry(stored: list[Stored], new: Gallery, embedder: Embedder, result: Upgrade) -> None:
    pictures = {one.item.key: pictures_of(one) for one in stored}
    for key, found in pictures.items():
        if not found:
            result.left[key] = "it has no stored crops, and no unchanged image file"
    if not (pictured := [one for one in stored if pictures[one.item.key]]):
        return
    try:
        vectors = pooled_vectors(embedder, [pictures[one.item.key] for one in pictured])
    except ImageError as error:
        if len(pictured) == 1:
            result.left[pictured[0].item.key] = str(error)
        else:  # to find which
            for one in pictured:
                _carry([one], new, embedder, result)
        return
    items, details, thumbnails = zip(*pictured, strict=True)
    store_pooled(new, vectors, items, details, thumbnails)
    result.carried += len(items)
