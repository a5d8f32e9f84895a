"""The `items` table, with each item's labels and float32 vector, and the cameras and thumbnails beside it."""

import json
import sqlite3
import zlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vreid_infer.retrieval.storage.schema import BY_CAMERA, Db, stored_int
from vreid_infer.support.arrays import Indices, Vectors

IN_LIST = "IN (SELECT value FROM json_each(?))"  # takes any number of ids as one parameter
ATTACHED_TABLES = "thumbnails", "sightings", "crops"  # whose rows go by an item's id
_LAST_CHARACTER = chr(0x10FFFF)  # after a prefix, it bounds the texts that start with it


class Item(NamedTuple):
    """The labels of one vector in a gallery, as `Gallery.items` gives them.

    Attributes:
        key: The item's name, unique in its gallery.
        camera: The name of the camera that saw it, if one was given.
        time: When it was seen, in POSIX seconds, if that was given.
        stamp: Free text. `vreid index` tells by it whether the item's file has changed.
    """

    key: str
    camera: str | None
    time: float | None
    stamp: str | None


def all_items(db: Db) -> list[Item]:
    """Every item, oldest first."""
    return list(map(Item._make, db.execute("SELECT key, camera, time, stamp FROM items ORDER BY id")))


def item_of(db: Db, key: str) -> Item | None:
    """The item with this key, if there is one."""
    row = db.execute("SELECT key, camera, time, stamp FROM items WHERE key = ?", (key,)).fetchone()
    return Item._make(row) if row else None


def keys_from(db: Db, prefix: str, after: str, limit: int) -> list[str]:
    """In order, up to `limit` keys that start with `prefix` and come after `after`. -1 sets no limit."""
    query = "SELECT key FROM items WHERE key > ? AND key < ? ORDER BY key LIMIT ?"
    return [key for (key,) in db.execute(query, (max(prefix, after), prefix + _LAST_CHARACTER, limit))]


def items_stamped(db: Db, prefix: str, limit: int) -> list[Item]:
    """Up to `limit` items whose stamps start with `prefix`. -1 sets no limit. It needs `BY_STAMP`."""
    query = "SELECT key, camera, time, stamp FROM items WHERE stamp >= ? AND stamp < ? LIMIT ?"
    return list(map(Item._make, db.execute(query, (prefix, prefix + _LAST_CHARACTER, limit))))


def set_stamp(db: Db, key: str, stamp: str | None) -> None:
    """Change the stamp of a stored key."""
    db.execute("UPDATE items SET stamp = ? WHERE key = ?", (stamp, key))


def ids_of(db: Db, keys: Sequence[str]) -> dict[str, int]:
    """The id of each of these keys that is stored."""
    query = "SELECT id FROM items WHERE key = ?"
    return {key: stored_int(row[0]) for key in keys for row in db.execute(query, (key,))}


def camera_ids(db: Db) -> dict[str, int]:
    """The number, from 1, that stands for each camera's name in the blocks."""
    return {name: stored_int(number) for name, number in db.execute("SELECT name, id FROM cameras")}


def thumbnails_at(db: Db, ids: Sequence[int]) -> dict[int, bytes]:
    """The encoded picture of each of these ids that has one."""
    return dict(db.execute(f"SELECT id, jpeg FROM thumbnails WHERE id {IN_LIST}", (json.dumps(ids),)))


def labels_at(db: Db, ids: Indices) -> NDArray[np.object_]:
    """An (N, 3) array with the key, camera and time of each of N distinct, ascending ids."""
    query = f"SELECT key, camera, time FROM items WHERE id {IN_LIST} ORDER BY id"
    rows = db.execute(query, _as_list(ids)).fetchall()
    if len(rows) != len(ids):
        raise sqlite3.DatabaseError("an item is missing")
    return np.array(rows, object).reshape(-1, 3)


def vectors_at(db: Db, ids: Indices, dim: int) -> Vectors:
    """The read-only (N, dim) unit vectors of N distinct, ascending ids."""
    query = f"SELECT CAST(key AS BLOB), checksum, vector FROM items WHERE id {IN_LIST} ORDER BY id"
    vector_bytes = 4 * dim
    intact = []
    for key, checksum, vector in db.execute(query, _as_list(ids)):
        is_whole = isinstance(vector, bytes) and len(vector) == vector_bytes
        if is_whole and _checksum(key or b"", vector) == checksum:
            intact.append(vector)
    if len(intact) != len(ids):
        raise sqlite3.DatabaseError("an item is missing or fails its checksum")
    return np.frombuffer(b"".join(intact), "<f4").reshape(-1, dim)


def number_cameras(db: Db, items: Sequence[Item]) -> list[int]:
    """The number of each item's camera, or 0 for none. A camera that is new gets one."""
    names = {item.camera for item in items if item.camera is not None}
    db.executemany("INSERT OR IGNORE INTO cameras (name) VALUES (?)", ((name,) for name in names))
    numbers: dict[Any, int] = camera_ids(db) if names else {}
    return [numbers.get(item.camera, 0) for item in items]


def insert_items(
    db: Db, first_id: int, units: Vectors, items: Sequence[Item], thumbnails: Sequence[bytes | None]
) -> None:
    """Store N items with their (N, D) unit vectors, under consecutive new ids."""

    def rows() -> Iterator[tuple[object, ...]]:
        for item_id, (item, unit) in enumerate(zip(items, units, strict=True), first_id):
            vector = unit.tobytes()
            yield item_id, *item, _checksum(item.key.encode(), vector), vector

    db.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?)", rows())
    if pictured := [(item_id, jpeg) for item_id, jpeg in enumerate(thumbnails, first_id) if jpeg]:
        db.executemany("INSERT INTO thumbnails VALUES (?, ?)", pictured)


def hand_over_attached(db: Db, ids: Sequence[int], first_id: int) -> None:
    """Give what is stored with these items to the consecutive, unused ids from `first_id`."""
    for table in ATTACHED_TABLES:
        db.executemany(f"UPDATE {table} SET id = ? WHERE id = ?", enumerate(ids, first_id))


def delete_items(db: Db, ids: Indices) -> set[str]:
    """Erase the items with these ids and all that is stored with them, and return their cameras."""
    listed = _as_list(ids)
    cameras = {camera for (camera,) in db.execute(f"SELECT camera FROM items WHERE id {IN_LIST}", listed)}
    for table in "items", *ATTACHED_TABLES:
        db.execute(f"DELETE FROM {table} WHERE id {IN_LIST}", listed)
    return cameras - {None}


def forget_unused_cameras(db: Db, names: Collection[str]) -> None:
    """Erase those of these cameras that no item has."""
    if names:
        db.execute(BY_CAMERA)
        unused = "NOT EXISTS (SELECT 1 FROM items WHERE camera = cameras.name)"
        db.executemany(f"DELETE FROM cameras WHERE name = ? AND {unused}", ((name,) for name in names))


def _checksum(key: bytes, vector: bytes) -> int:
    return zlib.crc32(vector, zlib.crc32(key))


def _as_list(ids: Indices) -> tuple[str]:
    return (json.dumps(ids.tolist()),)
