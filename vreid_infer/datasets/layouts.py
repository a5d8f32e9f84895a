"""Lists images on disk, with their labels or without, whichever way they are laid out."""

from itertools import chain
from pathlib import Path

from vreid_infer.datasets.dataset import Dataset
from vreid_infer.datasets.manifest import Capture, read_captures, read_manifest
from vreid_infer.datasets.public_sets import is_benchmark, read_benchmark
from vreid_infer.datasets.vehicle_folders import read_vehicle_folders
from vreid_infer.pixels.folders import find_images
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike

MANIFEST_NAME = "manifest.csv"
MANIFEST_SUFFIXES = ".csv", ".tsv", ".txt"
MAX_SETS_IN_A_FOLDER = 50  # more sub-folders than this are vehicles, not data sets


def read_dataset(source: PathLike, subset: str | None = None) -> Dataset:
    """List labelled images, whichever way they are laid out. No image is decoded.

    Args:
        source: A CSV manifest with the columns path and id, and optionally camera and split; a folder that
            holds one as manifest.csv; a public benchmark as its owners ship it, or a set in the layout of
            Market-1501; or a folder with one sub-folder for each vehicle.
        subset: Which of a benchmark's test sets to read, such as "1600" or "large". By default, the smallest.

    Returns:
        A `Dataset`, whose `train`, `query`, `gallery` and `unsplit` list a `Sample` for each image.
    """
    source = Path(source)
    manifest = _manifest_of(source)
    if not manifest and (data := read_benchmark(source, subset)):
        return data
    if subset:
        raise InputError(f"{source}: only public benchmarks have subsets. Leave out --subset {subset}.")
    if manifest:
        return read_manifest(manifest)
    if inner := _data_set_below(source):
        raise InputError(f"{source}: expected a data set, got a folder above one. Pass {inner}.")
    return read_vehicle_folders(source)


def list_captures(source: Path) -> dict[Path, Capture]:
    """The images in a manifest or below a folder, with any cameras and times that a list gives for them."""
    captures = dict.fromkeys(find_images(source) if source.is_dir() else (), Capture())
    if manifest := _manifest_of(source):
        return captures | read_captures(manifest)
    try:
        data = read_benchmark(source, None)
    except (InputError, FileNotFoundError):  # it only looks like one, and has no cameras to give
        data = None
    return captures | {sample.path: Capture(sample.camera) for sample in (data.samples() if data else ())}


def _manifest_of(source: Path) -> Path | None:
    if not source.exists():
        raise FileNotFoundError(f"{source}: no such file or folder")
    manifest = source / MANIFEST_NAME if source.is_dir() else source
    return manifest if manifest.is_file() else None


def _data_set_below(root: Path) -> Path | None:
    children = _folders_in(root)
    for folder in chain(children, *map(_folders_in, children)):
        if (folder / MANIFEST_NAME).is_file() or is_benchmark(folder):
            return folder
    return None


def _folders_in(parent: Path) -> list[Path]:
    visible = [entry for entry in parent.iterdir() if not entry.name.startswith(".")]
    return [] if len(visible) > MAX_SETS_IN_A_FOLDER else sorted(filter(Path.is_dir, visible))
