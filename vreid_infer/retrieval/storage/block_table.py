"""The `blocks` table: the 8-bit codes that a search scans, for runs of items in id order.

A block never changes: it is replaced by one with a new serial number, so a reader can keep
those that it has. Small blocks merge like the digits of a binary counter, which keeps an add cheap.
"""

import sqlite3
from collections.abc import Sequence

import numpy as np

from vreid_infer.retrieval.nearest import BLOCK_ROWS, ROW, Block
from vreid_infer.retrieval.storage.schema import Db, last_issued, stored_int
from vreid_infer.support.arrays import Indices

MAX_MERGES = 16  # more than it takes to double from one row to BLOCK_ROWS


def count_items(db: Db) -> int:
    """How many items the gallery holds. The blocks say it faster than `items` would."""
    return sum(_checked_size(size) for (size,) in db.execute("SELECT size FROM blocks"))


def block_sizes(db: Db, serials: Sequence[int]) -> list[int]:
    """How many items each of these blocks holds."""
    query = "SELECT size FROM blocks WHERE serial = ?"
    return [_checked_size(size) for serial in serials for (size,) in db.execute(query, (serial,))]


def block_serials(db: Db) -> list[int]:
    """The serial number of each block, in the order of their items."""
    return [serial for (serial,) in db.execute("SELECT serial FROM blocks ORDER BY first_id")]


def read_block(db: Db, serial: int) -> Block:
    """The block with this serial number, as read-only views of its checked bytes."""
    row = db.execute("SELECT size, checksum, content FROM blocks WHERE serial = ?", (serial,)).fetchone()
    size, checksum, content = row or (None, None, None)
    if not isinstance(content, bytes) or not isinstance(size, int) or _checksum(content, size) != checksum:
        raise sqlite3.DatabaseError("a block is missing or fails its checksum")
    rows = np.frombuffer(content, ROW, size)
    codes = np.frombuffer(content, np.uint8, offset=rows.nbytes).reshape(size, -1)
    return Block(rows, codes)


def require_all_blocks(db: Db, blocks: Sequence[Block]) -> None:
    """Raise unless these are all the blocks. A damaged index could hide one, whose items would be missed."""
    query = "SELECT max(id), (SELECT count(*) FROM blocks NOT INDEXED) FROM items"
    last_id = blocks[-1].rows["id"][-1] if blocks else None
    if db.execute(query).fetchone() != (last_id, len(blocks)):
        raise sqlite3.DatabaseError("a block is missing")


def append_block(db: Db, block: Block) -> None:
    """Store the codes of the newest items, merged with the blocks before them that are about as small."""
    query = f"SELECT serial, size FROM blocks ORDER BY first_id DESC LIMIT {MAX_MERGES}"
    for serial, earlier_size in db.execute(query).fetchall():
        size = len(block.rows)
        is_much_larger = stored_int(earlier_size) >= 2 * size
        if is_much_larger or earlier_size + size > BLOCK_ROWS:
            break
        block = _joined(_take(db, serial), block)
    _put(db, block)


def delete_codes(db: Db, ids: Indices) -> None:
    """Replace each block that holds any of these distinct ids with one that lacks them."""
    listed = db.execute("SELECT first_id, serial FROM blocks ORDER BY first_id").fetchall()
    first_ids = [stored_int(first_id) for first_id, _ in listed]
    homes = np.searchsorted(first_ids, ids, "right") - 1  # each id's place in `listed`
    for home in np.unique(homes).tolist():
        if home < 0:
            raise sqlite3.DatabaseError("an item has no code")
        _, serial = listed[home]
        block = _take(db, serial)
        leaving = ids[homes == home]
        kept = ~np.isin(block.rows["id"], leaving)
        if kept.sum() != len(kept) - len(leaving):
            raise sqlite3.DatabaseError("an item has no code")
        if kept.any():
            _put_after_earlier(db, Block(block.rows[kept], block.codes[kept]))


def _put_after_earlier(db: Db, block: Block) -> None:
    """Store a block that has shrunk, joined to the one before it if they fit, so that few stay small."""
    query = "SELECT serial, size FROM blocks WHERE first_id < ? ORDER BY first_id DESC LIMIT 1"
    for serial, earlier_size in db.execute(query, (int(block.rows["id"][0]),)).fetchall():
        if _checked_size(earlier_size) + len(block.rows) <= BLOCK_ROWS:
            block = _joined(_take(db, serial), block)
    _put(db, block)


def _joined(earlier: Block, later: Block) -> Block:
    if earlier.codes.shape[1] != later.codes.shape[1]:
        raise sqlite3.DatabaseError("its codes are of another length than its vectors")
    return Block(np.concatenate([earlier.rows, later.rows]), np.vstack([earlier.codes, later.codes]))


def _checked_size(size: object) -> int:
    if not 0 < stored_int(size) <= BLOCK_ROWS:
        raise sqlite3.DatabaseError("a block has an impossible size")
    return stored_int(size)


def _take(db: Db, serial: int) -> Block:
    last_issued(db, "blocks")  # checks that the block's successor cannot get the same serial number
    block = read_block(db, serial)
    db.execute("DELETE FROM blocks WHERE serial = ?", (serial,))
    return block


def _put(db: Db, block: Block) -> None:
    first_id = int(block.rows["id"][0])
    size = len(block.rows)
    content = block.rows.tobytes() + block.codes.tobytes()
    db.execute(
        "INSERT INTO blocks (first_id, size, checksum, content) VALUES (?, ?, ?, ?)",
        (first_id, size, _checksum(content, size), content),
    )


def _checksum(content: bytes, size: int) -> int:
    """A wrapping sum, because a CRC would take longer than reading the blocks does."""
    words = np.frombuffer(content, "<i8", len(content) // 8)
    return int(words.sum(initial=size))
