"""Brings a gallery up to date with image files, in steps that survive an interrupt."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np

from vreid_infer.embedder import Embedder
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.storage.store import Item
from vreid_infer.support.arrays import Vectors

COMMIT_EVERY = 512  # images
Entry = tuple[str, float, str, str | None]  # key, time, stamp and camera


@dataclass
class Outcome:
    added: int = 0
    replaced: int = 0
    unchanged: int = 0
    unreadable: list[Path] = field(default_factory=list)

    def needs(self, old: Item | None, stamp: str, camera: str | None) -> bool:
        """Whether an item must be stored anew. If not, it is counted as unchanged."""
        current = old is not None and old.stamp == stamp and camera in (None, old.camera)
        self.unchanged += current
        return not current

    def store(
        self, gallery: Gallery, vectors: Vectors, entries: Sequence[Entry], stored: Mapping[str, Item]
    ) -> None:
        """Add or replace, and count. An entry without a camera keeps the one that it had."""
        keys, times, stamps, _ = zip(*entries, strict=True)
        cameras = [camera or (stored[key].camera if key in stored else None) for key, _, _, camera in entries]
        gallery.add(vectors, keys, cameras, times, stamps=stamps, replace=True)
        self.replaced += (replaced := sum(key in stored for key in keys))
        self.added += len(keys) - replaced


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def index_files(
    gallery: Gallery,
    embedder: Embedder,
    files: Mapping[Path, str | None],
    progress: Callable[[int], object] = lambda count: None,
) -> Outcome:
    """Embed the files that are new or changed. `files` gives each one's camera.

    A key is the file's absolute path, and its time is when the file was last modified.
    """
    stored, outcome, pending = {item.key: item for item in gallery.items()}, Outcome(), list[Entry]()
    for path, camera in {Path(os.path.abspath(path)): camera for path, camera in files.items()}.items():
        try:
            key, status = str(path).encode().decode(), path.stat()  # SQLite holds UTF-8 only
        except (OSError, UnicodeError):
            outcome.unreadable.append(path)
            continue
        if outcome.needs(stored.get(key), stamp_of(status), camera):
            pending.append((key, status.st_mtime, stamp_of(status), camera))
    progress(len(files) - len(pending))
    for start in range(0, len(pending), COMMIT_EVERY):
        step = pending[start : start + COMMIT_EVERY]
        vectors = embedder.embed([key for key, *_ in step], on_error="nan")
        good = np.isfinite(vectors[:, 0])
        outcome.unreadable += [Path(key) for key, *_ in compress(step, ~good)]
        if good.any():
            outcome.store(gallery, vectors[good], list(compress(step, good)), stored)
        progress(len(step))
    return outcome


def prune(gallery: Gallery, folder: Path) -> int:
    """Remove the items that were indexed below `folder` and whose files are gone, and count them."""
    inside = os.path.join(os.path.abspath(folder), "")
    own = [item.key for item in gallery.items() if item.stamp and item.key.startswith(inside)]
    # A track's key is its video's path, "#" and its number.
    gone = [key for key in own if not os.path.lexists(key) and not os.path.isfile(key.rpartition("#")[0])]
    gallery.remove(gone)
    return len(gone)
