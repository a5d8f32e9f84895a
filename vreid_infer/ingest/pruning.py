"""Removes the items whose files were deleted, but not those whose disk may only be away."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from vreid_infer.ingest.keys import split_track_key
from vreid_infer.pixels.folders import IMAGE_SUFFIXES
from vreid_infer.retrieval.gallery import Gallery

KEYS_AT_ONCE = 8192
MAX_SHARE_IN_MISSING_FOLDERS = 0.5


class Pruned(NamedTuple):
    """What `prune` did."""

    removed: int
    doubts: list[str]  # why others were kept, a sentence for each folder


def prune(gallery: Gallery, folder: Path, force: bool = False) -> Pruned:
    """Remove the items that were indexed below `folder` and whose files are gone.

    Unless `force`, they stay if their folder is empty, as a mount point is; if it lies behind a broken link
    or cannot be read; or if missing folders held most of the items.
    """
    total = 0
    gone = defaultdict(list)  # by their folder
    for key in _keys_below(gallery, os.path.join(os.path.abspath(folder), "")):
        total += 1
        if _is_gone(key):
            gone[os.path.dirname(key)].append(key)

    doubtful = {} if force else _doubts(gone, total)
    leaving = [key for parent, keys in gone.items() if parent not in doubtful for key in keys]
    removed = 0
    for start in range(0, len(leaving), KEYS_AT_ONCE):
        # Asked again, since another run may have removed an item, or stored a new file under its key.
        with gallery.records(write=True, erasing=True) as records:
            items = filter(None, map(records.get, leaving[start : start + KEYS_AT_ONCE]))
            removed += records.remove([item.key for item in items if item.stamp and _is_gone(item.key)])

    kept: dict[str, int] = defaultdict(int)
    for parent, doubt in doubtful.items():
        kept[doubt] += len(gone[parent])
    return Pruned(removed, [f"{count} items were kept, because {doubt}" for doubt, count in kept.items()])


def _keys_below(gallery: Gallery, prefix: str) -> Iterator[str]:
    last = ""
    while True:
        with gallery.records() as records:
            keys = records.keys_from(prefix, last, KEYS_AT_ONCE)
        if not keys:
            return
        yield from keys
        last = keys[-1]


def _is_gone(key: str) -> bool:
    track = split_track_key(key)
    return not os.path.lexists(key) and not (track and os.path.lexists(track[0]))


def _doubts(gone: dict[str, list[str]], total: int) -> dict[str, str]:
    """The folders whose files may still exist, each with the reason."""
    doubts = {}
    missing = {}  # each folder that is not there, with the highest of its ancestors that is not either
    for parent, keys in gone.items():
        highest_missing = None
        nearest = parent
        while not os.path.lexists(nearest):
            highest_missing = nearest
            nearest = os.path.dirname(nearest)
        if not os.path.exists(nearest):
            doubts[parent] = f"the link {nearest} leads nowhere"
        elif not os.access(nearest, os.R_OK | os.X_OK):
            doubts[parent] = f"{nearest} cannot be read"
        elif not _holds_footage(nearest, keys[0]):
            doubts[parent] = f"{nearest} is empty"
        elif highest_missing:
            missing[parent] = highest_missing
    if sum(len(gone[parent]) for parent in missing) > MAX_SHARE_IN_MISSING_FOLDERS * total:
        doubts |= {parent: f"{folder} is missing" for parent, folder in missing.items()}
    return doubts


def _holds_footage(folder: str, key: str) -> bool:
    """Whether any file below a folder is a picture, or of the kind that the key's was."""
    own_suffix = re.split("[@#]", os.path.splitext(key)[1])[0].lower()
    for _, _, names in os.walk(folder, followlinks=True):
        suffixes = {os.path.splitext(name)[1].lower() for name in names if not name.startswith(".")}
        if own_suffix in suffixes or suffixes & IMAGE_SUFFIXES:
            return True
    return False
