"""Looks up, adds, relabels and removes items within one transaction.

Each item is stored twice: `items` has the float32 vector, from which a score is exact, and `blocks` has its
8-bit code, which is scanned. The first changes at once. The second follows in `finish`, so that a block is
written once however many of its items change.
"""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vreid_infer.retrieval.nearest import BLOCK_ROWS, encode
from vreid_infer.retrieval.storage import block_table, detail_table, item_table
from vreid_infer.retrieval.storage.detail_table import Details
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.retrieval.storage.marks import EXPIRED, read_mark
from vreid_infer.retrieval.storage.schema import BY_STAMP, Db, last_issued
from vreid_infer.retrieval.storage.settings import Settings, read_settings, write_setting
from vreid_infer.support.arrays import Vectors


class Stored(NamedTuple):
    """All that is kept of an item, but for its vector."""

    item: Item
    details: Details
    thumbnail: bytes | None


class Records:
    """A gallery's items, as one transaction sees them. Its caller has checked the labels and the vectors."""

    def __init__(self, db: Db) -> None:
        self.db = db
        self.has_removed = False
        self._uncoded: dict[int, tuple[Item, Vectors]] = {}  # new items by id, with their unit vectors
        self._leaving: list[int] = []  # ids that are still in a block
        self._left_cameras: set[str] = set()
        self._given_names: set[str] = set()
        self._has_stamp_index = False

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
        if not self._has_stamp_index:
            self.db.execute(BY_STAMP)
            self._has_stamp_index = True
        return item_table.items_stamped(self.db, prefix, limit)

    def vector(self, key: str) -> Vectors:
        """The (D,) unit vector of a stored key."""
        vector: Vectors = self.vectors([key])[0]
        return vector

    def vectors(self, keys: Sequence[str]) -> Vectors:
        """The (N, D) unit vectors of N stored keys, in a new array."""
        vectors = np.empty((len(keys), self.settings.dim or 0), np.float32)
        for start in range(0, len(keys), BLOCK_ROWS):
            part = keys[start : start + BLOCK_ROWS]
            ids, rows = np.unique(self.ids(part), return_inverse=True)
            vectors[start : start + BLOCK_ROWS] = item_table.vectors_at(self.db, ids, vectors.shape[1])[rows]
        return vectors

    def ids(self, keys: Sequence[str]) -> list[int]:
        """The id of each key. Raises `KeyError` for one that is not stored."""
        ids = item_table.ids_of(self.db, keys)
        for key in keys:
            if key not in ids:
                raise KeyError(f"{key!r} is not in the gallery")
        return [ids[key] for key in keys]

    def stored(self, keys: Sequence[str]) -> list[Stored]:
        """What is kept under those of these keys that are stored, the oldest first."""
        ids = sorted(item_table.ids_of(self.db, keys).values())
        crops = detail_table.crops_at(self.db, ids)
        thumbnails = item_table.thumbnails_at(self.db, ids)
        found = []
        for item_id, (item, details) in zip(ids, self._described(ids), strict=True):
            whole = details._replace(crops=crops[item_id]) if item_id in crops else details
            found.append(Stored(item, whole, thumbnails.get(item_id)))
        return found

    def described(self, keys: Sequence[str]) -> list[tuple[Item, Details]]:
        """Each key's item and details, without its crops. Raises `KeyError` for one that is not stored."""
        by_key = {found[0].key: found for found in self._described(sorted(set(self.ids(keys))))}
        return [by_key[key] for key in keys]

    def is_expired(self, end: float) -> bool:
        """Whether what ended at this POSIX second is older than the gallery keeps."""
        return self._expired_before is not None and end < self._expired_before

    def expired_of(self, digest: str | None) -> int:
        """How many items have expired that came from the file with this digest."""
        return read_mark(self.db, EXPIRED, digest) or 0

    def add(
        self,
        units: Vectors,
        items: Sequence[Item],
        thumbnails: Sequence[bytes | None] = (),
        details: Sequence[Details] = (),
    ) -> None:
        """Store N items with new keys and (N, D) unit vectors, and N thumbnails and details or none."""
        first_id = self._next_id
        item_table.insert_items(self.db, first_id, units, items, thumbnails)
        self._next_id += len(items)
        if details:
            detail_table.insert_details(self.db, first_id, items, details)
            self._given_names.update(one.name for one in details if one.name)
        self._uncoded.update(enumerate(zip(items, units, strict=True), first_id))
        if len(self._uncoded) >= BLOCK_ROWS:
            self._write_blocks()

    def relabel(self, key: str, item: Item) -> None:
        """Give a stored item other labels, perhaps another key that is free. Its end follows its time."""
        stored = self.get(key)
        if stored and stored._replace(stamp=item.stamp) == item:  # no reader keeps stamps, so it can stay
            item_table.set_stamp(self.db, key, item.stamp)
            return
        new_id = self._next_id
        self._store_anew(self.ids([key]), [item])
        detail_table.set_start(self.db, new_id, stored.time if stored else None, item.time)

    def rekey(self, new_keys: Mapping[int, str]) -> None:
        """Give the items with these ids other keys, which must be free."""
        ids = sorted(new_keys)
        found = zip(ids, self._described(ids), strict=True)
        self._store_anew(ids, [item._replace(key=new_keys[item_id]) for item_id, (item, _) in found])

    def rename(self, key: str, name: str) -> None:
        """Say which vehicle of a watch list a stored key is."""
        detail_table.set_name(self.db, self.ids([key])[0], name)
        self._given_names.add(name)

    def remove(self, keys: Sequence[str]) -> int:
        """Erase those of these keys that are stored, and count them."""
        return self.remove_ids(item_table.ids_of(self.db, keys).values())

    def remove_ids(self, ids: Iterable[int]) -> int:
        """Erase the items with these distinct ids, all of which must be stored, and count them."""
        listed = list(ids)
        if listed:
            self.has_removed = True
            self._left_cameras |= item_table.delete_items(self.db, np.array(listed))
            self._leaving += [item_id for item_id in listed if self._uncoded.pop(item_id, None) is None]
        return len(listed)

    def finish(self) -> None:
        """Bring the blocks, the list of cameras and the settings up to date. It must precede the commit."""
        self._write_blocks()
        item_table.forget_unused_cameras(self.db, self._left_cameras)
        if self._given_names:
            most = max(detail_table.count_named(self.db, name) for name in self._given_names)
            write_setting(self.db, "most_of_one_name", max(most, self.settings.most_of_one_name or 1))

    @cached_property
    def _next_id(self) -> int:
        return last_issued(self.db, "items") + 1

    @cached_property
    def _expired_before(self) -> float | None:
        return self.settings.expired_before

    def _described(self, ids: list[int]) -> list[tuple[Item, Details]]:
        found = list(detail_table.described(self.db, ids))
        if len(found) != len(ids):
            raise sqlite3.DatabaseError("an item is missing")
        return found

    def _store_anew(self, ids: list[int], items: Sequence[Item]) -> None:
        """Replace the labels of ascending ids. They get new ones, since readers keep an id's item."""
        units = item_table.vectors_at(self.db, np.array(ids, np.int64), self.settings.dim or 0)
        item_table.hand_over_attached(self.db, ids, self._next_id)
        self.remove_ids(ids)
        self.add(units, items)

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
