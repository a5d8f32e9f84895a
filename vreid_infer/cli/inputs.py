"""Finds the images that a command's arguments name, and embeds them with a progress bar."""

import logging
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import TypeVar

import numpy as np

from vreid_infer.backends.pipeline import OnError, collect
from vreid_infer.cli.printing import list_unreadable, progress_bar
from vreid_infer.datasets.dataset import Dataset
from vreid_infer.datasets.layouts import MANIFEST_NAME, MANIFEST_SUFFIXES, list_captures, read_dataset
from vreid_infer.datasets.manifest import Capture
from vreid_infer.embedder import Embedder
from vreid_infer.ingest.clip_names import VIDEO_SUFFIXES
from vreid_infer.models.named import name_of
from vreid_infer.pixels.folders import find_images
from vreid_infer.pixels.images import why_unreadable
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.storage.settings import likely_model
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.errors import InputError

Found = TypeVar("Found", bound=Sized)

log = logging.getLogger(__name__)


def captures_in(inputs: Iterable[Path]) -> dict[Path, Capture]:
    """The images that are named, or are in the folders and manifests that are named, with what is known."""
    captures: dict[Path, Capture] = {}
    for path in inputs:
        is_image = path.is_file() and path.suffix.lower() not in MANIFEST_SUFFIXES
        captures |= _any(path, {path: Capture()} if is_image else list_captures(path))
    return captures


def image_files(inputs: Iterable[Path]) -> list[Path]:
    """The images that are named, or are below the folders or in the manifests that are named, each once."""
    files = []
    for path in inputs:
        files += _any(path, find_images(path) if path.is_dir() else list(captures_in([path])))
    return list(dict.fromkeys(files))


def is_gallery(path: Path) -> bool:
    """Whether a file begins as a gallery does."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def require_one_model(gallery: Gallery, other: Gallery) -> None:
    """Refuse two galleries whose vectors are known to come from different models."""
    ours, theirs = _model_of(gallery), _model_of(other)
    if ours and theirs and ours != theirs:
        raise InputError(
            f"{gallery.path}: is of the model {ours}, but the other gallery is of {theirs}. "
            "Run `vreid gallery upgrade` on one of them."
        )


@contextmanager
def crops_or_tracks(args: Namespace) -> Iterator[Dataset]:
    """The data set at `args.data`; or in a temporary folder, a gallery's crops or the tracks of videos."""
    from vreid_infer.ingest.dumping import export_gallery
    from vreid_infer.ingest.track_folders import cut_tracks, videos_with_tracks

    source = args.data
    if not source.exists():
        raise FileNotFoundError(f"{source}: no such file or folder")
    if args.tracks and source.is_dir():
        raise InputError("--tracks applies to one video. In a folder, name each track file after its video.")
    videos = {source: args.tracks} if args.tracks else videos_with_tracks(source)
    if videos and not (source / MANIFEST_NAME).is_file():
        with tempfile.TemporaryDirectory(prefix="vreid-tracks-") as folder:
            yield cut_tracks(videos, Path(folder), args.first_frame)
    elif source.suffix.lower() in VIDEO_SUFFIXES:
        raise InputError(f"{source}: expected its tracks in {source.with_suffix('.txt')}. Or pass --tracks.")
    elif is_gallery(source):
        with tempfile.TemporaryDirectory(prefix="vreid-crops-") as folder, Gallery(source) as gallery:
            if not gallery.info().with_crops:
                raise InputError(
                    f"{source}: has no stored crops. Pass the crops or the videos that filled it."
                )
            export_gallery(gallery, Path(folder, "export"))
            yield read_dataset(Path(folder, "export"))
    elif source.is_file() and source.suffix.lower() not in MANIFEST_SUFFIXES:
        raise InputError(f"{source}: expected a manifest, a folder, a video or a gallery, got another file")
    else:
        yield read_dataset(source, getattr(args, "subset", None))


def labels_if_any(source: Path) -> Dataset | None:
    """The data set, or None if `source` has only images."""
    try:
        return read_dataset(source)
    except InputError as error:
        log.info("taking the images without labels: %s", error)
        return None


def typical_crops(source: Path, data: Dataset | None) -> list[Path]:
    """The training images of `labels_if_any(source)`, or if there are none, all the images."""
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
    list_unreadable(why_unreadable(file) or str(file) for file in compress(files, ~readable))
    if not readable.any():
        raise InputError(f"none of the {len(files)} images could be read")
    if not readable.all():
        vectors = vectors[readable]
    return [str(file) for file in compress(files, readable)], vectors


def _model_of(gallery: Gallery) -> str | None:
    with gallery.records() as records:
        fingerprint = likely_model(records.db)
    return name_of(fingerprint) or fingerprint


def _any(folder: Path, images: Found) -> Found:
    if not images:
        raise InputError(f"{folder}: expected a folder with images, but found none")
    return images
