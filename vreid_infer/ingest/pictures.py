"""Decides what one picture means for a gallery: it is new, known, moved, a copy, or takes over a name."""

import os
from collections.abc import Container
from typing import NamedTuple

from vreid_infer.ingest.counts import IndexCounts
from vreid_infer.ingest.keys import earlier_name, is_same_name
from vreid_infer.retrieval.stamps import ImageStamp, status_of
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.retrieval.storage.records import Records
from vreid_infer.support.arrays import Vectors

MAX_TWINS = 64  # items with the same bytes that are considered
SAME_PIXELS = 0.99999  # a cosine
SAME_PICTURE_IN_ANOTHER_PRECISION = 0.99


class Picture(NamedTuple):
    """An image file to index, with the camera and the time that were given for it, if any."""

    key: str
    stamp: ImageStamp
    camera: str | None
    time: float | None

    def agrees_with(self, item: Item) -> bool:
        """Whether nothing was given that differs from an item's labels."""
        return self.camera in (None, item.camera) and self.time in (None, item.time)

    def as_item(self, camera: str | None = None, time: float | None = None) -> Item:
        """Its labels are those that were given, or else these, or else for the time its file's."""
        times = self.time, time, self.stamp.status.modified
        return Item(self.key, self.camera or camera, next(t for t in times if t is not None), str(self.stamp))


class PictureUpdate:
    """Stores the pictures of one run, whose keys are all in `listed`, and counts what becomes of them."""

    def __init__(self, listed: Container[str]) -> None:
        self.counts = IndexCounts()
        self._listed = listed

    def store(self, records: Records, picture: Picture, unit: Vectors | None) -> bool:
        """Bring the gallery up to date with a picture. False if that needs its (D,) unit vector."""
        stored = records.get(picture.key)
        is_on_disk = status_of(picture.key) == picture.stamp.status  # a row of Parquet need not be
        if stored and _shows_the_same(records, stored, picture, unit):
            self._refresh(records, stored, picture, is_on_disk)
            return True
        if stored and not is_on_disk and _is_newer(stored, picture):
            self.counts.outdated += 1
            return True

        twins = _twins_of(records, picture)
        if not twins and _has_expired(records, picture):
            self.counts.expired += 1
            return True
        origin = next(filter(_has_left, twins), None) if is_on_disk else None
        copied = next((t for t in twins if picture.agrees_with(t) and is_same_name(t.key, picture.key)), None)
        if unit is None:
            if not twins:
                return False
            unit = records.vector(twins[0].key)

        if stored:
            records.relabel(stored.key, stored._replace(key=earlier_name(records, stored.key, stored.time)))
            self.counts.superseded += 1
        if origin:
            records.relabel(origin.key, picture.as_item(origin.camera, origin.time))
            self.counts.moved += 1
        elif copied and not stored and copied.key not in self._listed:
            self.counts.copies += 1
        else:
            earlier_camera = stored.camera if stored else None
            if copied:
                item = picture.as_item(copied.camera or earlier_camera, copied.time)
            else:
                item = picture.as_item(earlier_camera)
            records.add(unit[None], [item])
            self.counts.added += 1
        return True

    def _refresh(self, records: Records, stored: Item, picture: Picture, is_on_disk: bool) -> None:
        item = picture.as_item(stored.camera, stored.time)
        if not (is_on_disk and picture.stamp.digest):
            item = item._replace(stamp=stored.stamp)
        if item != stored:
            records.relabel(stored.key, item)
        if picture.agrees_with(stored):
            self.counts.unchanged += 1
        else:
            self.counts.replaced += 1


def _shows_the_same(records: Records, stored: Item, picture: Picture, unit: Vectors | None) -> bool:
    """By the stamps, or else by the vectors, which also knows a file in which only the tags were edited."""
    stamp = ImageStamp.parse(stored.stamp)
    if stamp and stamp.is_of_same_content(picture.stamp):
        return True
    if unit is None:
        return False
    may_be_a_copy = (
        stamp
        and stamp.status.size == picture.stamp.status.size
        and not (stamp.digest and picture.stamp.digest)
    )
    needed = SAME_PICTURE_IN_ANOTHER_PRECISION if may_be_a_copy else SAME_PIXELS
    return bool(records.vector(stored.key) @ unit >= needed)


def _has_expired(records: Records, picture: Picture) -> bool:
    """By the time that is given for it. Without one, a copy's new date does not make it young again."""
    if picture.time is not None:
        return records.is_expired(picture.time)
    return records.is_expired(picture.stamp.status.modified) or bool(records.expired_of(picture.stamp.digest))


def _is_newer(stored: Item, picture: Picture) -> bool:
    stamp = ImageStamp.parse(stored.stamp)
    return stamp is None or stamp.status.modified_ns > picture.stamp.status.modified_ns


def _twins_of(records: Records, picture: Picture) -> list[Item]:
    """Other items from the same bytes, those of the same name first."""
    status = str(picture.stamp.status)
    twins = records.stamped(f"{picture.stamp.digest} ", MAX_TWINS) if picture.stamp.digest else []
    without_digest = [item for item in records.stamped(status, MAX_TWINS) if item.stamp == status]
    twins += [item for item in without_digest if is_same_name(item.key, picture.key)]
    others = [item for item in twins if item.key != picture.key]
    return sorted(others, key=lambda item: os.path.basename(item.key) != os.path.basename(picture.key))


def _has_left(item: Item) -> bool:
    """Whether the item's path no longer holds its picture."""
    stamp = ImageStamp.parse(item.stamp)
    if stamp is None or status_of(item.key) == stamp.status:
        return False
    now = ImageStamp.of(item.key)
    return now is None or not now.is_of_same_content(stamp)
