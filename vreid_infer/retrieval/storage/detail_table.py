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
        db.executemany("INSERT INTO crops VALUES (?, ?, ?)", ((item_id, *crop) for crop in enumerate(crops)))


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


def described(db: Db, key: str | None = None) -> Iterator[tuple[Item, Details]]:
    """Every item with its details but for the crops, oldest first; or only the one with this key."""
    query = f"SELECT key, camera, time, stamp, {_JOINED if is_current(db) else _WITHOUT}"
    rows = db.execute(f"{query} ORDER BY id") if key is None else db.execute(f"{query} WHERE key = ?", (key,))
    for *labels, end, name, frame, box, is_still in rows:
        still = None if is_still is None else bool(is_still)
        yield Item(*labels), Details(end, name, frame, box and _parsed_box(box), still)


def crops_of(db: Db, key: str) -> list[bytes]:
    """The encoded crops that are stored with a key, the best first."""
    query = "SELECT jpeg FROM crops JOIN items USING (id) WHERE key = ? ORDER BY place"
    return [jpeg for (jpeg,) in db.execute(query, (key,))] if is_current(db) else []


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
