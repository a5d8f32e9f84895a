"""Writes a gallery out as plain files."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vreid_infer.datasets.layouts import MANIFEST_NAME
from vreid_infer.ingest.counts import Progress
from vreid_infer.ingest.kept_pictures import pictures_of
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.sightings import Sighting, sighting_of
from vreid_infer.retrieval.storage.item_table import thumbnail_of
from vreid_infer.retrieval.storage.records import Records
from vreid_infer.support.files import PathLike, atomic_folder
from vreid_infer.support.tables import csv_writer

ITEMS_AT_ONCE = 512
ITEMS_IN_A_FOLDER = 1000
SIGHTING_COLUMNS = "id", "key", "camera", "start", "end", "name", "source", "frame", "x1", "y1", "x2", "y2"


def export_gallery(gallery: Gallery, out: PathLike, *, progress: Progress = lambda count: None) -> int:
    """Write a new folder with a gallery's vectors, labels and crops, which `read_dataset` reads.

    Row n of vectors.npy belongs to row n of sightings.csv. manifest.csv lists the crops, each under the id
    of its sighting, or under its name if it has one.

    Args:
        gallery: An open gallery. It is only read.
        out: The folder, which must not exist. It appears only once it is whole.
        progress: Is called with each number of items that have been written.

    Returns:
        How many crops were written.
    """
    keys = [item.key for item in gallery.items()]
    vectors = np.empty((len(keys), gallery.info().dim or 0), np.float32)
    rows = 0
    crops = 0
    with (
        atomic_folder(out) as folder,
        csv_writer(folder / "sightings.csv", SIGHTING_COLUMNS) as write_sighting,
        csv_writer(folder / MANIFEST_NAME, ("path", "id")) as write_crop,
    ):
        for start in range(0, len(keys), ITEMS_AT_ONCE):
            with gallery.records() as records:  # in short reads, which hold up no erasure
                for sighting, pictures in _read(records, keys[start : start + ITEMS_AT_ONCE]):
                    vectors[rows] = records.vector(sighting.key)
                    vehicle = sighting.name or f"sighting-{rows}"
                    labels = sighting.key, sighting.camera, sighting.start, sighting.end, sighting.name
                    write_sighting([vehicle, *labels, sighting.source, sighting.frame, *(sighting.box or ())])
                    for place, picture in enumerate(pictures):
                        stem = f"crops/{rows // ITEMS_IN_A_FOLDER}/{rows}-{place}"
                        write_crop([_write_picture(picture, folder, stem), vehicle])
                    crops += len(pictures)
                    rows += 1
                    progress(1)
        np.save(folder / "vectors.npy", vectors[:rows])
    return crops


def _read(records: Records, keys: list[str]) -> Iterator[tuple[Sighting, list[bytes | Path]]]:
    for item in filter(None, map(records.get, keys)):  # one may have been removed meanwhile
        details = records.details(item.key)
        yield (
            sighting_of(item, details),
            list(pictures_of(item, details.crops, thumbnail_of(records.db, item.key))),
        )


def _write_picture(picture: bytes | Path, folder: Path, stem: str) -> str:
    """Returns its path below the folder."""
    name = stem + (picture.suffix if isinstance(picture, Path) else ".jpg")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(picture, Path):
        shutil.copyfile(picture, folder / name)
    else:
        (folder / name).write_bytes(picture)
    return name
