"""The `sightings` and `crops` tables of format 2: what an item may have beyond its labels and vector."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from vreid_infer.retrieval.storage.item_table import IN_LIST, Item
from vreid_infer.retrieval.storage.schema import Db, is_current

Box = tuple[float, float, float, float]
_JOINED = "end, name, frame, box, is_still FROM items LEFT JOIN sightings USING (id)"
_WITHOUT = "NULL, NULL, NULL, NULL, NULL FROM items"


class Details(NamedTuple):
    """Each is None, or empty, unless it is known."""

    end: float | None = None  # in POSIX seconds
    name: str | None = None
    frame: int | None = None  # the best one, from 0
    box: Box | None = None  # in that frame
    is_still: bool | None = None  # whether it never left its place
    crops: Sequence[bytes] = ()  # encoded, the best first


def box_of(corners: Iterable[float]) -> Box:
    """Four corners, as they are stored."""
    left, top, right, bottom = (round(float(edge), 1) for edge in corners)
    return left, top, right, bottom


def insert_details(db: Db, first_id: int, items: Sequence[Item], details: Sequence[Details]) -> None:
    """Store the details of items that have consecutive ids."""
    for item_id, (item, one) in enumerate(zip(items, details, strict=True), first_id):
        end, name, frame, box, is_still, crops = one
        if (end, name, frame) != (None, None, None):
            duration = None if end is None or item.time is None else end - item.time
            row = item_id, end, duration, name, frame, box and json.dumps(box), is_still
            db.execute("INSERT INTO sightings VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        if crops:
            db.executemany(
                "INSERT INTO crops VALUES (?, ?, ?)", ((item_id, *crop) for crop in enumerate(crops))
            )


def set_name(db: Db, item_id: int, name: str) -> None:
    """Give a stored item a name, or another."""
    db.execute(
        "INSERT INTO sightings (id, name) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET name = excluded.name",
        (item_id, name),
    )


def count_named(db: Db, name: str) -> int:
    """How many items have this name."""
    return int(db.execute("SELECT count(*) FROM sightings WHERE name = ?", (name,)).fetchone()[0])


def names_at(db: Db, ids: Sequence[int]) -> dict[int, str]:
    """The name of each of these ids that has one."""
    query = f"SELECT id, name FROM sightings WHERE id {IN_LIST} AND name IS NOT NULL"
    return dict(db.execute(query, (json.dumps(ids),)))


def described(db: Db, ids: Sequence[int] | None = None) -> Iterator[tuple[Item, Details]]:
    """Every item with its details but for the crops, or only those with these ids. The oldest is first."""
    query = f"SELECT key, camera, time, stamp, {_JOINED if is_current(db) else _WITHOUT}"
    if ids is None:
        rows = db.execute(f"{query} ORDER BY id")
    else:
        rows = db.execute(f"{query} WHERE id {IN_LIST} ORDER BY id", (json.dumps(ids),))
    for key, camera, time, stamp, end, name, frame, box, is_still in rows:
        still = None if is_still is None else bool(is_still)
        yield Item(key, camera, time, stamp), Details(end, name, frame, box and _parsed_box(box), still)


def crops_at(db: Db, ids: Sequence[int]) -> dict[int, list[bytes]]:
    """The encoded crops of each of these ids that has any, the best first."""
    query = f"SELECT id, jpeg FROM crops WHERE id {IN_LIST} ORDER BY id, place"
    crops: dict[int, list[bytes]] = {}
    for item_id, jpeg in db.execute(query, (json.dumps(ids),)) if is_current(db) else ():
        crops.setdefault(item_id, []).append(jpeg)
    return crops


def set_start(db: Db, item_id: int, old: float | None, new: float | None) -> None:
    """Follow a change of an item's time. Its end moves as far, if it has one and both times are known."""
    shift = 0 if old is None or new is None else new - old
    query = "UPDATE sightings SET end = end + :shift, duration = end + :shift - :start WHERE id = :id"
    db.execute(query, {"shift": shift, "start": new, "id": item_id})


def ids_under_way(db: Db, moment: float, cameras: Sequence[int] | None) -> list[int]:
    """The items that began before a moment and had not ended, of any camera or of those so numbered."""
    if not is_current(db):
        return []
    query = (
        "SELECT items.id, cameras.id FROM sightings CROSS JOIN items USING (id)"
        " LEFT JOIN cameras ON cameras.name = camera"
        " WHERE end BETWEEN :moment AND :moment + 1 + (SELECT max(duration) FROM sightings)"
        " AND time < :moment"
    )
    rows = db.execute(query, {"moment": moment})
    return [item_id for item_id, camera in rows if cameras is None or camera in cameras]


def _parsed_box(text: Any) -> Box:
    try:
        return box_of(json.loads(text))
    except (ValueError, TypeError) as error:
        raise sqlite3.DatabaseError(f"{text!r:.30} stands for a box") from error
