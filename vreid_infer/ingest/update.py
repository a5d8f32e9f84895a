"""What every kind of indexing shares: telling which items have changed, storing them, and counting."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.support.arrays import Vectors

Progress = Callable[[int], object]  # is told how many more images or frames are done

log = logging.getLogger(__name__)


@dataclass
class IndexCounts:
    """What one run of indexing did to a gallery."""

    added: int = 0
    replaced: int = 0
    unchanged: int = 0
    unreadable: list[Path] = field(default_factory=list)


class GalleryUpdate:
    """One run of indexing, which compares items with what the gallery held when it began."""

    def __init__(self, gallery: Gallery) -> None:
        self.counts = IndexCounts()
        self._gallery = gallery
        self._earlier = {item.key: item for item in gallery.items()}

    def is_current(self, item: Item) -> bool:
        """Whether the gallery holds this key with the same stamp and, if the item names one, camera."""
        earlier = self._earlier.get(item.key)
        return earlier is not None and earlier.stamp == item.stamp and item.camera in (None, earlier.camera)

    def commit(self, items: Sequence[Item], vectors: Vectors) -> None:
        """Add or replace N items with their (N, D) vectors. One without a camera keeps its earlier one."""
        self._gallery.add(
            vectors,
            keys=[item.key for item in items],
            cameras=[item.camera or self._earlier_camera(item.key) for item in items],
            times=[item.time for item in items],
            stamps=[item.stamp for item in items],
            replace=True,
        )
        replaced = sum(item.key in self._earlier for item in items)
        self.counts.replaced += replaced
        self.counts.added += len(items) - replaced
        log.debug("committed %d items", len(items))

    def _earlier_camera(self, key: str) -> str | None:
        return self._earlier[key].camera if key in self._earlier else None


def stamp_of(status: os.stat_result) -> str:
    """A text that changes when a file does: its size and its modification time."""
    return f"{status.st_size}:{status.st_mtime_ns}"
