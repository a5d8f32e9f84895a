"""CSV manifests (path, id, camera, split), as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from vreid_infer.datasets.dataset import Dataset, Sample
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import read_text

COLUMNS = ("path", "id", "camera", "split")
SPLITS = ("train", "query", "gallery")
HEADER_WITHIN = 50  # rows


def read_manifest(file: Path) -> Dataset:
    """The images that a CSV manifest lists. Ids and cameras stay text, and paths start at its folder."""
    splits: dict[str, list[Sample]] = {name: [] for name in (*SPLITS, "")}
    owners: dict[Path, str] = {}
    listed = set()
    for line, row in _rows(file):
        where = f"{file}, line {line}"
        if not row["path"] or not row["id"]:
            raise InputError(f"{where}: expected a path and an id, got {row['path']!r} and {row['id']!r}")
        if "\0" in row["path"]:
            raise InputError(f"{where}: expected a path, got {row['path']!r}. Save the file as 'CSV UTF-8'.")
        split = row.get("split", "").lower()
        if "split" in row and split not in SPLITS:
            raise InputError(f"{where}: expected the split train, query or gallery, got {row['split']!r}")
        path = file.parent / row["path"].replace("\\", "/")
        if owners.setdefault(path, row["id"]) != row["id"]:
            raise InputError(f"{where}: {row['path']} has the ids {owners[path]} and {row['id']}. Keep one.")
        if (path, split) not in listed:
            listed.add((path, split))
            splits[split].append(Sample(path, row["id"], row.get("camera") or None))
    if not owners:
        raise InputError(f"{file}: expected a row for each image below the header, got none")
    if bool(splits["query"]) != bool(splits["gallery"]):
        raise InputError(f"{file}: expected both query and gallery rows or neither, got only one kind")
    return Dataset(splits["train"], splits["query"], splits["gallery"], splits[""])


def _rows(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each filled row below the header, with its line number."""
    text = read_text(file)
    try:
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for _, header in zip(range(HEADER_WITHIN), reader, strict=False):
                if columns := _columns(header, file):
                    for cells in reader:
                        cells = [cell.strip() for cell in cells]
                        if any(cells[len(header) :]):
                            raise csv.Error(f"line {reader.line_num} has more cells than the header")
                        if any(cells) and cells != [cell.strip() for cell in header]:
                            cells += [""] * len(header)
                            yield reader.line_num, {name: cells[at] for name, at in columns.items()}
                    return
    except csv.Error as error:
        raise InputError(
            f"{file}: not valid CSV ({error}). Quote the cells that hold a separator."
        ) from error
    raise InputError(f"{file}: expected a header row with the columns path and id, got {text[:60]!r}")


def _columns(cells: list[str], file: Path) -> dict[str, int]:
    """Where each known column is, or nothing if this row is no header."""
    # "Image path", "vehicle_id" and "Camera ID" name the same columns as path, id and camera.
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    names = [re.sub(r"^(image|file)(?=path$)|^vehicle(?=id$)|(?<=^camera)id$", "", name) for name in names]
    if "path" not in names or "id" not in names:
        return {}
    if twice := [name for name in COLUMNS if names.count(name) > 1]:
        raise InputError(f"{file}: expected one '{twice[0]}' column, got several. Rename all but one.")
    return {name: names.index(name) for name in COLUMNS if name in names}
