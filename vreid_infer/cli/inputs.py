"""Finds the images that a command's arguments name, and embeds them with a progress bar."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from vreid_infer.backends.pipeline import OnError, collect
from vreid_infer.cli.printing import list_unreadable, progress_bar
from vreid_infer.datasets.layouts import read_listed
from vreid_infer.embedder import Embedder
from vreid_infer.pixels.folders import find_images
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.errors import InputError

MANIFEST_SUFFIXES = ".csv", ".tsv", ".txt"


def image_files(inputs: Iterable[Path]) -> list[Path]:
    """The files that are named, and the images below the folders that are named, each once."""
    files = []
    for path in inputs:
        if not path.exists():
            raise FileNotFoundError(f"{path}: no such file or folder")
        found = find_images(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: expected a folder with images, but found none")
        files += found
    return list(dict.fromkeys(files))


def typical_crops(source: Path) -> list[Path]:
    """A data set's training images, or all its images if it has none; or the images in a plain folder."""
    data = read_listed(source)
    if data is None or not data.samples():
        return image_files([source])
    for_training = [*data.train, *data.unsplit]
    return [sample.path for sample in for_training or data.samples()]


def embed_files(embedder: Embedder, files: Sequence[Path], on_error: OnError = "raise") -> Vectors:
    """The (N, D) vectors of image files, as `Embedder.embed` gives them."""

    def blocks() -> Iterator[Vectors]:
        with progress_bar("embed", "image", len(files)) as advance:
            for block in embedder.embed_stream(files, on_error=on_error):
                advance(len(block))
                yield block

    return collect(blocks(), embedder.info.dim)


def embed_named(
    embedder: Embedder, files: Sequence[Path], skip_unreadable: bool
) -> tuple[list[str], Vectors]:
    """The names and the (N, D) vectors of image files. Any that are skipped are listed on standard error."""
    vectors = embed_files(embedder, files, "nan" if skip_unreadable else "raise")
    readable = np.isfinite(vectors[:, 0])
    list_unreadable(compress(files, ~readable))
    if not readable.any():
        raise InputError(f"none of the {len(files)} images could be read")
    if not readable.all():
        vectors = vectors[readable]
    return [str(file) for file in compress(files, readable)], vectors
