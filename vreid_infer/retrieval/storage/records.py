"""Looks up, adds, relabels and removes items within one transaction.

Each item is stored twice: `items` has the float32 vector, from which a score is exact, and `blocks` has its
8-bit code, which is scanned. The first changes at once. The second follows in `finish`, so that a block is
written once however many of its items change.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from vreid_infer.retrieval.nearest import BLOCK_ROWS, encode
from vreid_infer.retrieval.storage import block_table, item_table
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.retrieval.storage.schema import Db
from vreid_infer.retrieval.storage.settings import Settings, read_settings
from vreid_infer.support.arrays import Vectors


class Records:
    """A gallery's items, as one transaction sees them. Its caller has checked the labels and the vectors."""

    def __init__(self, db: Db) -> None:
        self.db = db
        self._uncoded: dict[int, tuple[Item, Vectors]] = {}  # new items by id, with their unit vectors
        self._leaving: list[int] = []  # ids that are still in a block
        self._left_cameras: set[str] = set()

    @property
    def settings(self) -> Settings:
        """What holds for the whole gallery."""
        return read_settings(self.db)

    def get(self, key: str) -> Item | None:
        """The item with this key, if there is one."""
        return item_table.item_of(self.db, key)

    def keys_from(self, prefix: str, after: str = "", limit: int = -1) -> list[str]:
        """In order, the keys that start with `prefix` and come after `after`; all, or up to `limit`."""
        return item_table.keys_from(self.db, prefix, after, limit)

    def stamped(self, prefix: str, limit: int = -1) -> list[Item]:
        """The items whose stamps start with `prefix`; all, or up to `limit`. It needs a write transaction."""
        return item_table.items_stamped(self.db, prefix, limit)

    def vector(self, key: str) -> Vectors:
        """The (D,) unit vector of a stored key."""
        ids = np.array([item_table.ids_of(self.db, [key])[key]])
        vector: Vectors = item_table.vectors_at(self.db, ids, self.settings.dim or 0)[0]
        return vector

    def add(self, units: Vectors, items: Sequence[Item], thumbnails: Sequence[bytes | None]) -> None:
        """Store N items with new keys, their (N, D) unit vectors and their thumbnails."""
        first_id = item_table.insert_items(self.db, units, items, thumbnails)
        self._uncoded.update(enumerate(zip(items, units, strict=True), first_id))
        if len(self._uncoded) >= BLOCK_ROWS:
            self._write_blocks()

    def relabel(self, key: str, item: Item) -> None:
        """Give a stored key's vector and thumbnail other labels, perhaps under another key that is free."""
        stored = self.get(key)
        if stored and stored._replace(stamp=item.stamp) == item:  # no reader keeps stamps, so it can stay
            item_table.set_stamp(self.db, key, item.stamp)
            return
        vector = self.vector(key)
        picture = item_table.thumbnail_of(self.db, key)
        self.remove([key])
        self.add(vector[None], [item], [picture])

    def remove(self, keys: Sequence[str]) -> int:
        """Erase those of these keys that are stored, and count them."""
        return self.remove_ids(item_table.ids_of(self.db, keys).values())

    def remove_ids(self, ids: Iterable[int]) -> int:
        """Erase the items with these distinct ids, all of which must be stored, and count them."""
        listed = list(ids)
        if listed:
            self._left_cameras |= item_table.delete_items(self.db, np.array(listed))
            self._leaving += [item_id for item_id in listed if self._uncoded.pop(item_id, None) is None]
        return len(listed)

    def finish(self) -> None:
        """Bring the blocks and the list of cameras up to date. It must precede the commit."""
        self._write_blocks()
        item_table.forget_unused_cameras(self.db, self._left_cameras)

    def _write_blocks(self) -> None:
        if self._leaving:
            block_table.delete_codes(self.db, np.array(self._leaving))
            self._leaving.clear()
        ids = list(self._uncoded)
        for start in range(0, len(ids), BLOCK_ROWS):
            part = ids[start : start + BLOCK_ROWS]
            items, units = zip(*map(self._uncoded.pop, part), strict=True)
            block = encode(np.array(units), part[0])
            block.rows["id"] = part
            block.rows["camera"] = item_table.number_cameras(self.db, items)
            block.rows["time"] = [np.nan if item.time is None else item.time for item in items]
            block_table.append_block(self.db, block)
