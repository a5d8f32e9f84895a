"""Brings a gallery up to date with image files, in steps that survive an interrupt."""

import os
from collections.abc import Mapping
from itertools import compress
from pathlib import Path

import numpy as np

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.update import GalleryUpdate, IndexCounts, Progress, stamp_of
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.storage.item_table import Item

COMMIT_EVERY = 512  # images


def index_files(
    gallery: Gallery,
    embedder: Embedder,
    files: Mapping[Path, str | None],
    progress: Progress = lambda count: None,
) -> IndexCounts:
    """Embed and store the files that are new or changed. `files` gives each one's camera, or None.

    A key is the file's absolute path, and its time is when the file was last modified.
    """
    update = GalleryUpdate(gallery)
    cameras = {Path(os.path.abspath(path)): camera for path, camera in files.items()}
    pending = []
    for path, camera in cameras.items():
        item = _item_for(path, camera)
        if item is None:
            update.counts.unreadable.append(path)
        elif update.is_current(item):
            update.counts.unchanged += 1
        else:
            pending.append(item)
    progress(len(files) - len(pending))

    for start in range(0, len(pending), COMMIT_EVERY):
        items = pending[start : start + COMMIT_EVERY]
        vectors = embedder.embed([item.key for item in items], on_error="nan")
        readable = np.isfinite(vectors[:, 0])
        update.counts.unreadable += [Path(item.key) for item in compress(items, ~readable)]
        if readable.any():
            update.commit(list(compress(items, readable)), vectors[readable])
        progress(len(items))
    return update.counts


def prune(gallery: Gallery, folder: Path) -> int:
    """Remove the items that were indexed below `folder` and whose files are gone, and count them."""
    inside = os.path.join(os.path.abspath(folder), "")
    indexed_here = [item.key for item in gallery.items() if item.stamp and item.key.startswith(inside)]
    gone = [key for key in indexed_here if not _source_exists(key)]
    gallery.remove(gone)
    return len(gone)


def _item_for(path: Path, camera: str | None) -> Item | None:
    """None if the file is gone, or if its name is not UTF-8, which is all that SQLite holds."""
    try:
        key = str(path).encode().decode()
        status = path.stat()
    except (OSError, UnicodeError):
        return None
    return Item(key, camera, status.st_mtime, stamp_of(status))


def _source_exists(key: str) -> bool:
    video, _, _ = key.rpartition("#")  # a track's key is its video's path, "#" and its number
    return os.path.lexists(key) or os.path.isfile(video)
