"""Brings a gallery up to date with image files, in steps that survive an interrupt."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vreid_infer.embedder import Embedder
from vreid_infer.retrieval.gallery import Gallery

COMMIT_EVERY = 512  # images


@dataclass
class Outcome:
    added: int = 0
    replaced: int = 0
    unchanged: int = 0
    unreadable: list[Path] = field(default_factory=list)


def index_files(
    gallery: Gallery,
    embedder: Embedder,
    files: Mapping[Path, str | None],
    progress: Callable[[int], object] = lambda count: None,
) -> Outcome:
    """Embed the files that are new or changed. `files` gives each one's camera.

    A key is the file's absolute path, and its time is when the file was last modified.
    """
    stored, outcome, pending = {item.key: item for item in gallery.items()}, Outcome(), []
    for path, camera in {Path(os.path.abspath(path)): camera for path, camera in files.items()}.items():
        try:
            key, status = str(path).encode().decode(), path.stat()  # SQLite holds UTF-8 only
        except (OSError, UnicodeError):
            outcome.unreadable.append(path)
            continue
        stamp, old = f"{status.st_size}:{status.st_mtime_ns}", stored.get(key)
        camera = camera or (old.camera if old else None)
        if old and (old.stamp, old.camera) == (stamp, camera):
            outcome.unchanged += 1
        else:
            pending.append((key, camera, status.st_mtime, stamp))
    progress(len(files) - len(pending))
    for start in range(0, len(pending), COMMIT_EVERY):
        step = pending[start : start + COMMIT_EVERY]
        vectors = embedder.embed([key for key, *_ in step], on_error="nan")
        good = np.isfinite(vectors[:, 0])
        outcome.unreadable += [Path(entry[0]) for entry, read in zip(step, good, strict=True) if not read]
        if good.any():
            keys, cameras, times, stamps = zip(*(step[n] for n in np.flatnonzero(good).tolist()), strict=True)
            gallery.add(vectors[good], keys, cameras, times, stamps=stamps, replace=True)
            outcome.replaced += (replaced := sum(key in stored for key in keys))
            outcome.added += len(keys) - replaced
        progress(len(step))
    return outcome


def prune(gallery: Gallery, folder: Path) -> int:
    """Remove the items that were indexed below `folder` and whose files are gone, and count them."""
    inside = os.path.join(os.path.abspath(folder), "")
    gone = [item.key for item in gallery.items() if item.stamp and item.key.startswith(inside)]
    gone = [key for key in gone if not os.path.lexists(key)]
    gallery.remove(gone)
    return len(gone)
