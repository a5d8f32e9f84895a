"""Writes a gallery out as plain files."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from numpy.lib.format import write_array_header_1_0

from vreid_infer.datasets.layouts import MANIFEST_NAME
from vreid_infer.ingest.counts import Progress
from vreid_infer.ingest.kept_pictures import pictures_of
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.sightings import sighting_of
from vreid_infer.support.arrays import Vectors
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
    with gallery.records() as records:
        dim = records.settings.dim or 0
    row = 0
    crops = 0
    with (
        atomic_folder(out) as folder,
        _npy_writer(folder / "vectors.npy", dim) as write_vectors,
        csv_writer(folder / "sightings.csv", SIGHTING_COLUMNS) as write_sighting,
        csv_writer(folder / MANIFEST_NAME, ("path", "id")) as write_crop,
    ):
        for start in range(0, len(keys), ITEMS_AT_ONCE):
            with gallery.records() as records:  # in short reads, which hold up no erasure
                part = records.stored(keys[start : start + ITEMS_AT_ONCE])  # some may have been removed
                write_vectors(records.vectors([stored.item.key for stored in part]))
            for stored in part:
                sighting = sighting_of(stored.item, stored.details)
                vehicle = sighting.name or f"sighting-{row}"
                labels = sighting.key, sighting.camera, sighting.start, sighting.end, sighting.name
                write_sighting([vehicle, *labels, sighting.source, sighting.frame, *(sighting.box or ())])
                for place, picture in enumerate(pictures_of(stored)):
                    stem = f"crops/{row // ITEMS_IN_A_FOLDER}/{row}-{place}"
                    write_crop([_write_picture(picture, folder, stem), vehicle])
                    crops += 1
                row += 1
            progress(len(part))
    return crops


@contextmanager
def _npy_writer(path: Path, dim: int) -> Iterator[Callable[[Vectors], None]]:
    """Yield a function that appends (N, dim) rows to a NumPy file, so that they are never all in memory."""
    rows = 0

    def write_header() -> None:  # NumPy pads it to one length for any number of rows
        write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, dim)})

    def append(vectors: Vectors) -> None:
        nonlocal rows
        file.write(vectors.tobytes())
        rows += len(vectors)

    with path.open("wb") as file:
        write_header()
        yield append
        file.seek(0)
        write_header()


def _write_picture(picture: bytes | Path, folder: Path, stem: str) -> str:
    """Returns its path below the folder."""
    name = stem + (picture.suffix if isinstance(picture, Path) else ".jpg")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(picture, Path):
        shutil.copyfile(picture, folder / name)
    else:
        (folder / name).write_bytes(picture)
    return name
