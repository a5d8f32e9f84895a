"""Changes to many items, made in steps so that other writers get their turns."""

import os
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager

from vreid_infer.retrieval.stamps import digest_in
from vreid_infer.retrieval.storage.item_table import ids_of
from vreid_infer.retrieval.storage.marks import EXPIRED, read_mark, write_mark
from vreid_infer.retrieval.storage.records import Records
from vreid_infer.retrieval.storage.settings import write_setting
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike

ITEMS_AT_ONCE = 8192
Transactions = Callable[..., AbstractContextManager[Records]]  # `Gallery.records`


def expire_items(transaction: Transactions, before: float) -> int:
    """Erase the items that ended before a POSIX second, note them as expired, and count them."""
    with transaction(write=True) as records:
        earlier = records.settings.expired_before
        # A time in the future must not keep out what is yet to be seen.
        limit = min(before, time.time())
        write_setting(records.db, "expired_before", limit if earlier is None else max(limit, earlier))

    query = (
        "SELECT id, stamp FROM items LEFT JOIN sightings USING (id)"
        f" WHERE id > ? AND coalesce(end, time) < ? ORDER BY id LIMIT {ITEMS_AT_ONCE}"
    )
    erased = 0
    last_id = 0
    while True:
        with transaction(write=True, erasing=True) as records:
            db = records.db
            stamps = dict(db.execute(query, (last_id, before)))
            for digest, count in Counter(filter(None, map(digest_in, stamps.values()))).items():
                write_mark(db, EXPIRED, digest, count + (read_mark(db, EXPIRED, digest) or 0))
            erased += records.remove_ids(stamps)
        if len(stamps) < ITEMS_AT_ONCE:
            return erased
        last_id = max(stamps)


def move_items(transaction: Transactions, old: PathLike, new: PathLike) -> int:
    """Give the items of a file, or of the files below a folder, the keys of its new place. Counts them."""
    old, new = _as_key(old), _as_key(new)
    if old == new:
        return 0
    with transaction() as records:
        keys = keys_of_place(records, old)
        keys = [key for _, key in sorted(zip(records.ids(keys), keys, strict=True))]  # as the file has them
        moves = [(key, new + key.removeprefix(old)) for key in keys]
        _require_free(records, [new_key for _, new_key in moves])

    moved = 0
    for start in range(0, len(moves), ITEMS_AT_ONCE):
        part = dict(moves[start : start + ITEMS_AT_ONCE])
        with transaction(write=True) as records:
            # Another process may have come first.
            new_keys = {item_id: part[key] for key, item_id in ids_of(records.db, list(part)).items()}
            _require_free(records, list(new_keys.values()))
            records.rekey(new_keys)
        moved += len(new_keys)
    return moved


def keys_of_place(records: Records, place: PathLike) -> list[str]:
    """The keys of the items from a file, or from the files below a folder."""
    path = _as_key(place)
    keys = [path] if records.get(path) else []
    keys += records.keys_from(path + os.sep)
    return keys + [key for mark in "#@" for key in records.keys_from(path + mark) if _is_of_file(key, path)]


def _as_key(path: PathLike) -> str:
    return os.path.abspath(path).rstrip(os.sep)


def _is_of_file(key: str, path: str) -> bool:
    """Whether a key that starts with a path is one of its tracks or earlier items, and not another file."""
    return bool(re.fullmatch(r"(@(\d{8}T\d{6}Z|earlier)(-\d+)?)?(#\d+)?", key.removeprefix(path)))


def _require_free(records: Records, keys: list[str]) -> None:
    if taken := ids_of(records.db, keys):
        key = next(iter(taken))
        raise InputError(f"expected a place without items, but {key!r} is stored. Remove one of the two.")
