"""Reads labelled data from disk: a CSV manifest, or a folder with one sub-folder a vehicle."""

from pathlib import Path

from vreid_infer.dataset import Dataset, Sample
from vreid_infer.images import find_images
from vreid_infer.manifest import read_manifest
from vreid_infer.system import PathLike

MANIFEST_NAME = "manifest.csv"


def read_dataset(source: PathLike) -> Dataset:
    """Read a manifest, a folder that holds manifest.csv, or a folder of vehicle folders."""
    source = Path(source)
    if not source.exists():
        raise FileNotFoundError(f"{source}: not found. Expected a CSV manifest or a folder of vehicle folders.")
    manifest = manifest_of(source)
    data = read_manifest(manifest) if manifest else _read_vehicle_folders(source)
    missing = [sample.path for sample in data.samples() if not sample.path.is_file()]
    if missing:
        raise FileNotFoundError(
            f"{source}: {len(missing)} of {len(data.samples())} images are missing, the first being "
            f"{missing[0]}. Paths in a manifest are relative to its folder."
        )
    return data


def manifest_of(source: Path) -> Path | None:
    """The manifest that `source` is or holds."""
    manifest = source / MANIFEST_NAME if source.is_dir() else source
    return manifest if manifest.is_file() else None


def _read_vehicle_folders(root: Path) -> Dataset:
    names = {path: path.relative_to(root).parts for path in find_images(root)}
    expected = f"{root}: expected {MANIFEST_NAME} or one sub-folder of images for each vehicle"
    if not names:
        raise ValueError(f"{expected}, but found no images.")
    if loose := [path for path, parts in names.items() if len(parts) == 1]:
        raise ValueError(f"{expected}, but {loose[0].name} is in no sub-folder. Move it into one.")
    tops = {parts[0].lower() for parts in names.values()}
    if splits := sorted(tops & {"train", "val", "test", "query", "gallery"}):
        raise ValueError(
            f"{expected}, but '{splits[0]}' looks like a split. Pass that folder, or write a manifest."
        )
    return Dataset(unsplit=[Sample(path, parts[0]) for path, parts in names.items()])
