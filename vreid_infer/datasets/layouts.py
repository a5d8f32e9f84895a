"""Reads labelled data from disk, whichever way it is laid out."""

from pathlib import Path

from vreid_infer.datasets.dataset import Dataset, Sample
from vreid_infer.datasets.manifest import read_manifest
from vreid_infer.datasets.public_sets import read_benchmark
from vreid_infer.pixels.folders import find_images
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike

MANIFEST_NAME = "manifest.csv"


def read_dataset(source: PathLike, subset: str | None = None) -> Dataset:
    """List labelled images, whichever way they are laid out. No image is opened.

    Args:
        source: A CSV manifest with the columns path and id, and optionally camera and split; a folder that
            holds one as manifest.csv; a public benchmark as its owners ship it; or a folder with one
            sub-folder for each vehicle.
        subset: Which of a benchmark's test sets to read, such as "1600" or "large". By default, the smallest.

    Returns:
        A `Dataset`, whose `train`, `query`, `gallery` and `unsplit` list a `Sample` for each image.
    """
    return read_listed(Path(source), subset) or _read_vehicle_folders(Path(source))


def read_listed(source: Path, subset: str | None = None) -> Dataset | None:
    """The data set, if `source` is or holds a list of images rather than just images."""
    if not source.exists():
        raise FileNotFoundError(f"{source}: no such file or folder")
    manifest = source / MANIFEST_NAME if source.is_dir() else source
    if not manifest.is_file() and (data := read_benchmark(source, subset)):
        return data
    if subset:
        raise InputError(f"{source}: only public benchmarks have subsets. Leave out --subset {subset}.")
    return read_manifest(manifest) if manifest.is_file() else None


def _read_vehicle_folders(root: Path) -> Dataset:
    names = {path: path.relative_to(root).parts for path in find_images(root)}
    expected = f"{root}: expected {MANIFEST_NAME} or one sub-folder of images for each vehicle"
    if not names:
        raise InputError(f"{expected}, but found no images.")
    if loose := [path for path, parts in names.items() if len(parts) == 1]:
        raise InputError(f"{expected}, but {loose[0].name} is in no sub-folder. Move it into one.")
    tops = {parts[0].lower() for parts in names.values()}
    if splits := sorted(tops & {"train", "val", "test", "query", "gallery"}):
        raise InputError(
            f"{expected}, but '{splits[0]}' looks like a split. Pass that folder, or write a manifest."
        )
    return Dataset(unsplit=[Sample(path, parts[0]) for path, parts in names.items()])
