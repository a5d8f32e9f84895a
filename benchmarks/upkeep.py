"""Loading Parquet, and looking after a gallery: from Python, and as commands in new processes."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

from benchmarks.commands import print_command
from benchmarks.options import Options
from benchmarks.timing import once
from vreid_infer import Embedder, Gallery, export_gallery
from vreid_infer.ingest.parquet import FORMAT_VERSION, ROWS_AT_ONCE
from vreid_infer.retrieval.stamps import ImageStamp

FIRST_SECOND = 1_777_000_000
CAMERAS = 20


def write_vectors(folder: Path, vectors: np.ndarray, model: str) -> None:
    """Parquet as `vreid embed` writes it, for files that are each a second apart and are gone."""
    folder.mkdir()
    sample = folder / "sample"
    sample.write_bytes(b"x")
    stamp = ImageStamp.of(str(sample))
    sample.unlink()
    rng = np.random.default_rng(0)
    for start in range(0, len(vectors), ROWS_AT_ONCE):
        part = vectors[start : start + ROWS_AT_ONCE]
        rows = range(start, start + len(part))
        columns = {
            "key": [f"/old/camera-{row % CAMERAS}/{row}.jpg" for row in rows],
            "vector": pyarrow.FixedSizeListArray.from_arrays(part.ravel(), part.shape[1]),
            "readable": [True] * len(part),
            "time": [float(FIRST_SECOND + row) for row in rows],
            "camera": [f"camera-{row % CAMERAS}" for row in rows],
            "stamp": [str(stamp._replace(digest=rng.bytes(len(stamp.digest) // 2).hex())) for _ in rows],
            "model": [model] * len(part),
            "format_version": [FORMAT_VERSION] * len(part),
        }
        pyarrow.parquet.write_table(pyarrow.table(columns), folder / f"{start:012}.parquet")


def copy_durably(source: Path, target: Path) -> None:
    shutil.copyfile(source, target)
    with target.open("rb") as file:
        os.fsync(file.fileno())


def as_commands(folder: Path, halfway: int) -> None:
    before = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(halfway))
    for line in (
        "index vectors.parquet -o g",
        "index vectors.parquet -o g",
        "gallery info g",
        "gallery backup g -o copy",
        "gallery export g -o export",
        "gallery move g /old export",
        f"gallery expire g --dry-run --before {before}",
        f"gallery expire g --before {before}",
    ):
        print_command(line, folder)


def from_python(folder: Path, vectors: np.ndarray, halfway: int) -> None:
    with Gallery(folder / "added") as gallery:
        once("  Gallery.add of as many vectors", lambda: gallery.add(vectors, map(str, range(len(vectors)))))
    once("  Copying the file, durably", lambda: copy_durably(folder / "copy", folder / "plain copy"))
    with Gallery(folder / "copy") as gallery:
        once("  info", gallery.info)
        once("  sightings", gallery.sightings)
        once("  backup", lambda: gallery.backup(folder / "second copy"))
        once("  export_gallery", lambda: export_gallery(gallery, folder / "second export"))
        once("  move", lambda: gallery.move("/old", "/new"))
        once("  expire, of half", lambda: gallery.expire(halfway))


def run(options: Options) -> None:
    info = Embedder(device="cpu").info
    for count in options.size((1000, 200_000), (100,)):
        folder = options.scratch / str(count)
        folder.mkdir()
        vectors = np.random.default_rng(count).standard_normal((count, info.dim), np.float32)
        write_vectors(folder / "vectors.parquet", vectors, info.fingerprint)
        print(f"\n{count:,} items")
        as_commands(folder, FIRST_SECOND + count // 2)
        from_python(folder, vectors, FIRST_SECOND + count // 2)
