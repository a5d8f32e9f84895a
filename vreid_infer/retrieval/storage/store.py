"""Adds and removes items. Each is stored twice, so both tables change together.

`items` has the float32 vector, from which a score is exact. `blocks` has its 8-bit code, which is scanned.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from vreid_infer.retrieval.nearest import encode
from vreid_infer.retrieval.storage.block_table import append_block, delete_codes
from vreid_infer.retrieval.storage.item_table import Item, delete_items, insert_items, number_cameras
from vreid_infer.retrieval.storage.schema import Db
from vreid_infer.support.arrays import Vectors


def insert(db: Db, units: Vectors, items: Sequence[Item], thumbnails: Sequence[bytes | None]) -> None:
    """Store up to BLOCK_ROWS items with new keys, their (N, D) unit vectors and their thumbnails."""
    cameras = number_cameras(db, items)
    first_id = insert_items(db, units, items, thumbnails)
    block = encode(units, first_id)
    block.rows["camera"] = cameras
    block.rows["time"] = [np.nan if item.time is None else item.time for item in items]
    append_block(db, block)


def delete(db: Db, ids: Iterable[int]) -> None:
    """Erase the items with these distinct ids, all of which must be stored."""
    listed = np.fromiter(ids, np.int64)
    if len(listed):
        delete_items(db, listed)
        delete_codes(db, listed)
