"""All that a gallery knows of an item, and of itself."""

from dataclasses import dataclass

from vreid_infer.models.named import name_of
from vreid_infer.retrieval.stamps import source_of
from vreid_infer.retrieval.storage.detail_table import Box, Details
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.retrieval.storage.schema import Db, format_of, is_current
from vreid_infer.retrieval.storage.settings import likely_model, read_settings


@dataclass(frozen=True)
class Sighting:
    """One item of a gallery. What is not known is None.

    Attributes:
        key: The item's key.
        camera: The name of the camera that saw it.
        start: When it was first seen, in POSIX seconds.
        end: When it was last seen. Without an end of its own, that is its start.
        name: Which vehicle of a watch list it is.
        source: The image or video that it was indexed from.
        frame: The number, from 0, of the frame with its best view.
        box: Its corners x1, y1, x2, y2 in that frame.
        is_still: Whether it stayed in one place throughout.
    """

    key: str
    camera: str | None
    start: float | None
    end: float | None
    name: str | None
    source: str | None
    frame: int | None
    box: Box | None
    is_still: bool | None


@dataclass(frozen=True)
class GalleryInfo:
    """What a gallery holds. What is not known is None.

    Attributes:
        format: The version of its file.
        model: The name of the model that filled it, or else that model's fingerprint.
        dim: The length of its vectors.
        items: How many it holds.
        with_crops: How many of them can be embedded again from stored crops.
        cameras: How many items each camera has.
        first: The earliest start, in POSIX seconds.
        last: The latest end.
        false_match_rate: The one that it is calibrated for.
        expired_before: The time before which `expire` has removed items, and indexing adds none.
        bytes: Its size.
    """

    format: int
    model: str | None
    dim: int | None
    items: int
    with_crops: int
    cameras: dict[str, int]
    first: float | None
    last: float | None
    false_match_rate: float | None
    expired_before: float | None
    bytes: int


def sighting_of(item: Item, details: Details) -> Sighting:
    """The public form of what is stored."""
    end = item.time if details.end is None else details.end
    source = source_of(item.key, item.stamp)
    return Sighting(
        item.key,
        item.camera,
        item.time,
        end,
        details.name,
        source,
        details.frame,
        details.box,
        details.is_still,
    )


def info_of(db: Db) -> GalleryInfo:
    """A summary of the gallery that a transaction sees."""
    settings = read_settings(db)
    model = likely_model(db)
    items, first, last = db.execute("SELECT count(*), min(time), max(time) FROM items").fetchone()
    with_crops = 0
    if is_current(db):
        (with_crops,) = db.execute("SELECT count(*) FROM crops WHERE place = 0").fetchone()
        (last,) = db.execute(
            "SELECT max(end) FROM (SELECT max(end) AS end FROM sightings UNION SELECT ?)", (last,)
        ).fetchone()
    by_camera = "SELECT camera, count(*) FROM items WHERE camera IS NOT NULL GROUP BY camera"
    (size,) = db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
    return GalleryInfo(
        format=format_of(db),
        model=name_of(model) or model,
        dim=settings.dim,
        items=items,
        with_crops=with_crops,
        cameras=dict(db.execute(by_camera)),
        first=first,
        last=last,
        false_match_rate=settings.calibration.false_match_rate if settings.calibration else None,
        expired_before=settings.expired_before,
        bytes=size,
    )
