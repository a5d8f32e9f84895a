"""What a gallery's tables hold. `items` has each float32 vector, and `blocks` their 8-bit codes.

A block never changes: it is replaced by one with a new serial number, so a reader can keep
those that it has. Small blocks merge like the digits of a binary counter, which keeps an add cheap.
"""

import functools
import json
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vreid_infer.models.calibration import Calibration
from vreid_infer.retrieval.nearest import BLOCK_ROWS, ROW, Block, encode
from vreid_infer.support.arrays import MAX_DIM, Indices, Vectors
from vreid_infer.support.checks import BAD_RECORD, require_number

Db = sqlite3.Connection
BLOCKS_PER_ARENA = 32
LISTED = "IN (SELECT value FROM json_each(?))"


class Item(NamedTuple):
    key: str
    camera: str | None
    time: float | None
    stamp: str | None  # tells whether the item's source has changed


class Settings(NamedTuple):
    dim: int | None = None
    model: str | None = None  # its fingerprint
    calibration: Calibration | None = None


def settings(db: Db) -> Settings:
    return _parsed(tuple(db.execute("SELECT name, value FROM settings")))


def put_setting(db: Db, name: str, value: object) -> None:
    db.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, value))


def count(db: Db) -> int:
    sizes = [_whole(size) for (size,) in db.execute("SELECT size FROM blocks")]
    if not all(0 < size <= BLOCK_ROWS for size in sizes):
        raise sqlite3.DatabaseError("a block has an impossible size")
    return sum(sizes)


def camera_ids(db: Db) -> dict[str, int]:
    return {name: _whole(number) for name, number in db.execute("SELECT name, id FROM cameras")}


def ids_of(db: Db, keys: Sequence[str]) -> dict[str, int]:
    """The ids of those keys that are stored."""
    query = "SELECT id FROM items WHERE key = ?"
    return {key: _whole(row[0]) for key in keys for row in db.execute(query, (key,))}


def labels_at(db: Db, ids: Indices) -> NDArray[np.object_]:
    """A row of key, camera and time for each of these distinct, ascending ids."""
    query = f"SELECT key, camera, time FROM items WHERE id {LISTED} ORDER BY id"
    if len(rows := db.execute(query, (_json(ids),)).fetchall()) != len(ids):
        raise sqlite3.DatabaseError("an item is missing")
    return np.array(rows, object).reshape(-1, 3)


def thumbnail_of(db: Db, key: str) -> bytes | None:
    row = db.execute("SELECT jpeg FROM thumbnails JOIN items USING (id) WHERE key = ?", (key,)).fetchone()
    return row[0] if row else None


def all_items(db: Db) -> Iterator[Item]:
    return map(Item._make, db.execute("SELECT key, camera, time, stamp FROM items ORDER BY id"))


def vectors_at(db: Db, ids: Indices, dim: int) -> Vectors:
    """The vectors of distinct, ascending ids."""
    query = f"SELECT CAST(key AS BLOB), checksum, vector FROM items WHERE id {LISTED} ORDER BY id"
    blobs = [
        blob
        for key, checksum, blob in db.execute(query, (_json(ids),))
        if isinstance(blob, bytes)
        and len(blob) == 4 * dim
        and zlib.crc32(blob, zlib.crc32(key or b"")) == checksum
    ]
    if len(blobs) != len(ids):
        raise sqlite3.DatabaseError("an item is missing or fails its checksum")
    return np.frombuffer(b"".join(blobs), "<f4").reshape(-1, dim)


def insert(db: Db, units: Vectors, items: Sequence[Item], thumbnails: Sequence[bytes | None]) -> None:
    """Store up to BLOCK_ROWS unit vectors."""
    names = {item.camera for item in items} - {None}
    db.executemany("INSERT OR IGNORE INTO cameras (name) VALUES (?)", ((name,) for name in names))
    cameras: dict[Any, int] = camera_ids(db) if names else {}
    first = 1 + _last_issued(db, "items")
    rows = (
        (n, *item, zlib.crc32(blob, zlib.crc32(item.key.encode())), blob)
        for n, (item, blob) in enumerate(zip(items, map(np.ndarray.tobytes, units), strict=True), first)
    )
    db.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    pictured = ((n, jpeg) for n, jpeg in enumerate(thumbnails, first) if jpeg)
    db.executemany("INSERT INTO thumbnails VALUES (?, ?)", pictured)
    block = encode(units, first)
    block.rows["camera"] = [cameras.get(item.camera, 0) for item in items]
    block.rows["time"] = [np.nan if item.time is None else item.time for item in items]
    newest = db.execute("SELECT serial, size FROM blocks ORDER BY first_id DESC LIMIT 16").fetchall()
    for serial, size in newest:
        if _whole(size) >= 2 * len(block.rows) or size + len(block.rows) > BLOCK_ROWS:
            break
        earlier = _take(db, serial)
        block = Block(np.concatenate([earlier.rows, block.rows]), np.vstack([earlier.codes, block.codes]))
    _put(db, block)


def delete(db: Db, ids: Indices) -> None:
    for table in "items", "thumbnails":
        db.execute(f"DELETE FROM {table} WHERE id {LISTED}", (_json(ids),))
    blocks = db.execute("SELECT first_id, serial FROM blocks ORDER BY first_id").fetchall()
    homes = np.searchsorted([_whole(first) for first, _ in blocks], ids, "right") - 1
    for home in np.unique(homes).tolist():
        block, own = _take(db, blocks[home][1] if home >= 0 else -1), ids[homes == home]
        kept = ~np.isin(block.rows["id"], own)
        if kept.sum() != len(kept) - len(own):
            raise sqlite3.DatabaseError("an item has no code")
        if kept.any():
            _put(db, Block(block.rows[kept], block.codes[kept]))


class BlockCache:
    """The blocks in memory. It reads only those that it has not seen."""

    def __init__(self) -> None:
        self._blocks: dict[int, Block] = {}
        self._serials: list[int] | None = None
        self._lock = threading.Lock()

    def current(self, db: Db) -> list[Block]:
        serials = [row[0] for row in db.execute("SELECT serial FROM blocks ORDER BY first_id")]
        with self._lock:
            if serials != self._serials:
                new = [serial for serial in serials if serial not in self._blocks]
                for start in range(0, len(new), BLOCKS_PER_ARENA):
                    self._blocks |= _read_together(db, new[start : start + BLOCKS_PER_ARENA])
                self._serials, self._blocks = None, {serial: self._blocks[serial] for serial in serials}
                _require_all(db, list(self._blocks.values()))
                self._serials = serials
            return list(self._blocks.values())


@functools.lru_cache(16)
def _parsed(rows: tuple[tuple[str, Any], ...]) -> Settings:
    try:
        fields = dict(rows)
        if (text := fields.get("calibration")) is not None:
            fields["calibration"] = Calibration.from_fields(json.loads(text))
        stored = Settings(**fields)
        if stored.dim is not None or stored.model is not None:
            require_number("the vector length", stored.dim, 1, MAX_DIM, whole=True)
        return stored
    except BAD_RECORD as error:
        raise sqlite3.DatabaseError(f"its settings: {error}") from error


def _whole(value: object) -> int:
    if not isinstance(value, int):
        raise sqlite3.DatabaseError(f"{value!r:.30} stands for a number")
    return value


def _last_issued(db: Db, table: str) -> int:
    """Checked, because a number that was used again would make readers keep the wrong row."""
    query = f"SELECT total(seq), (SELECT max(rowid) FROM {table}) FROM sqlite_sequence WHERE name = ?"
    issued, highest = db.execute(query, (table,)).fetchone()
    if not (highest or 0) <= issued < 2**53:
        raise sqlite3.DatabaseError(f"its count of {table} is wrong")
    return int(issued)


def _require_all(db: Db, blocks: list[Block]) -> None:
    """A damaged index could hide a block, whose items would then be missed in silence."""
    query = "SELECT max(id), (SELECT count(*) FROM blocks NOT INDEXED) FROM items"
    if db.execute(query).fetchone() != (blocks[-1].rows["id"][-1] if blocks else None, len(blocks)):
        raise sqlite3.DatabaseError("a block is missing")


def _read_together(db: Db, serials: list[int]) -> dict[int, Block]:
    """Blocks in one allocation, which NumPy puts on huge pages: those fill and scan faster."""
    blocks, used, arena = {}, 0, None
    for serial in serials:
        rows, codes = _read(db, serial)
        if arena is None:
            arena = np.empty((len(serials) * BLOCK_ROWS if len(serials) > 3 else 0, codes.shape[1]), np.uint8)
        if used + len(codes) <= len(arena):
            arena[used : used + len(codes)] = codes
            rows, codes, used = rows.copy(), arena[used : used + len(codes)], used + len(codes)
        blocks[serial] = Block(rows, codes)
    return blocks


def _read(db: Db, serial: int) -> Block:
    row = db.execute("SELECT size, checksum, content FROM blocks WHERE serial = ?", (serial,)).fetchone()
    size, checksum, content = row or (None, None, None)
    if not isinstance(content, bytes) or not isinstance(size, int) or _checksum(content, size) != checksum:
        raise sqlite3.DatabaseError("a block is missing or fails its checksum")
    codes = np.frombuffer(content, np.uint8, offset=size * ROW.itemsize).reshape(size, -1)
    return Block(np.frombuffer(content, ROW, size), codes)


def _take(db: Db, serial: int) -> Block:
    _last_issued(db, "blocks")
    block = _read(db, serial)
    db.execute("DELETE FROM blocks WHERE serial = ?", (serial,))
    return block


def _put(db: Db, block: Block) -> None:
    content, size = block.rows.tobytes() + block.codes.tobytes(), len(block.rows)
    values = int(block.rows["id"][0]), size, _checksum(content, size), content
    db.execute("INSERT INTO blocks (first_id, size, checksum, content) VALUES (?, ?, ?, ?)", values)


def _checksum(content: bytes, size: int) -> int:
    """A wrapping sum, because a CRC would take longer than reading the blocks does."""
    return int(np.frombuffer(content, "<i8", len(content) // 8).sum(initial=size))


def _json(ids: Indices) -> str:
    return json.dumps(ids.tolist())
