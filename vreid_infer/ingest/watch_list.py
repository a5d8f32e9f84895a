"""Names the photos of a watch list."""

from collections.abc import Mapping
from pathlib import Path

from vreid_infer.datasets.layouts import MANIFEST_NAME, read_dataset
from vreid_infer.ingest.keys import key_of_file
from vreid_infer.pixels.folders import find_images
from vreid_infer.retrieval.gallery import Gallery


def read_names(source: Path) -> dict[Path, str]:
    """Each image's id in a manifest; or else the name of its sub-folder, or its own if it is in none."""
    if source.is_file() or (source / MANIFEST_NAME).is_file():
        return {sample.path: sample.vehicle for sample in read_dataset(source).samples()}
    below = {path: path.relative_to(source).parts for path in find_images(source)}
    return {path: parts[0] if len(parts) > 1 else path.stem for path, parts in below.items()}


def name_files(gallery: Gallery, names: Mapping[Path, str]) -> None:
    """Give the items of those files that are stored their names."""
    if names:
        with gallery.records(write=True) as records:
            for path, name in names.items():
                if records.get(key := key_of_file(path)):
                    records.rename(key, name)
