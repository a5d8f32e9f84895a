"""Brings a gallery up to date with image files, in steps that survive an interrupt."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from vreid_infer.datasets.manifest import Capture
from vreid_infer.embedder import Embedder
from vreid_infer.ingest.counts import IndexCounts, Progress
from vreid_infer.ingest.keys import key_of_file, why_skipped
from vreid_infer.ingest.pictures import Picture, PictureUpdate
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.stamps import ImageStamp, status_of
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.support.arrays import unit_rows

COMMIT_EVERY = 512  # images

log = logging.getLogger(__name__)


def index_files(
    gallery: Gallery,
    embedder: Embedder,
    files: Mapping[Path, Capture],
    progress: Progress = lambda count: None,
) -> IndexCounts:
    """Store image files under their absolute paths, and embed only those that the gallery has never seen.

    A file for which no time is given or known gets the time when it was last modified.
    """
    captures = {key_of_file(path): capture for path, capture in files.items()}
    update = PictureUpdate(captures)
    keys = list(captures)
    for start in range(0, len(keys), COMMIT_EVERY):
        part = keys[start : start + COMMIT_EVERY]
        with gallery.records() as records:
            changed = [key for key in part if not _is_current(records.get(key), captures[key])]
        update.counts.unchanged += len(part) - len(changed)

        stamps = {key: ImageStamp.of(key) for key in changed}
        update.counts.unreadable += [why_skipped(key) for key, stamp in stamps.items() if not stamp]
        if pictures := [Picture(key, stamp, *captures[key]) for key, stamp in stamps.items() if stamp]:
            with gallery.records(write=True) as records:
                unseen = [picture for picture in pictures if not update.store(records, picture, None)]
            if unseen:
                _embed_and_store(gallery, embedder, update, unseen)
            log.debug("committed %d images", len(pictures))
        progress(len(part))
    return update.counts


def _is_current(stored: Item | None, capture: Capture) -> bool:
    """Whether that is clear without reading the file."""
    stamp = ImageStamp.parse(stored.stamp) if stored else None
    if not stored or not stamp or not stamp.digest:
        return False
    return status_of(stored.key) == stamp.status and Picture(stored.key, stamp, *capture).agrees_with(stored)


def _embed_and_store(
    gallery: Gallery, embedder: Embedder, update: PictureUpdate, pictures: Sequence[Picture]
) -> None:
    vectors = embedder.embed([picture.key for picture in pictures], on_error="nan")
    whole = []
    for row, picture in enumerate(pictures):
        if np.isfinite(vectors[row, 0]) and status_of(picture.key) == picture.stamp.status:
            whole.append(row)
        else:
            update.counts.unreadable.append(why_skipped(picture.key))
    with gallery.records(write=True) as records:
        for row, unit in zip(whole, unit_rows(vectors[whole], "vectors"), strict=True):
            update.store(records, pictures[row], unit)
