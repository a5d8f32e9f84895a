"""CSV manifests (path, id, camera, split, time), as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from vreid_infer.datasets.capture_times import read_times
from vreid_infer.datasets.dataset import MAX_LISTED, Dataset, Sample
from vreid_infer.datasets.ids import fault_of_id, is_blank
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import text_lines

COLUMNS = {  # and what else each may be called, without spaces and punctuation
    "path": "(image|file)?path",
    "id": "(vehicle)?id",
    "camera": "camera(id)?",
    "split": "split",
    "time": "(capture|date)?time|timestamp|captured(at)?",
    "date": "(capture)?date",
}
SPLITS = ("train", "query", "gallery")
HEADER_WITHIN = 50  # rows

Row = dict[str, str]


class Capture(NamedTuple):
    """What is known of how an image was taken."""

    camera: str | None = None
    time: float | None = None  # in POSIX seconds


def read_manifest(file: Path) -> Dataset:
    """The images that a CSV manifest lists. Ids and cameras stay text, and paths start at its folder."""
    splits: dict[str, dict[Path, Sample]] = {name: {} for name in (*SPLITS, "")}
    for line, path, row in _rows(file, needed=("path", "id"), optional=("camera", "split")):
        where = f"{file}, line {line}"
        if fault := fault_of_id(row["id"]):
            raise InputError(f"{where}: expected a path and an id, but {fault}")
        split = row.get("split", "").lower()
        if "split" in row and split not in SPLITS:
            raise InputError(f"{where}: expected the split train, query or gallery, got {row['split']!r}")
        for listed in splits.values():
            if path in listed and (owner := listed[path].vehicle) != row["id"]:
                raise InputError(f"{where}: {row['path']} has the ids {owner} and {row['id']}. Keep one.")
        splits[split].setdefault(path, Sample(path, row["id"], _filled(row, "camera")))
    if bool(splits["query"]) != bool(splits["gallery"]):
        raise InputError(f"{file}: expected both query and gallery rows or neither, got only one kind")
    train, query, gallery, unsplit = (list(listed.values()) for listed in splits.values())
    return Dataset(train, query, gallery, unsplit)


def read_captures(file: Path) -> dict[Path, Capture]:
    """The camera and the time of each image in a CSV manifest, which needs no column but the paths."""
    cameras: dict[Path, str | None] = {}
    lines: dict[Path, int] = {}
    cells = {}
    for line, path, row in _rows(file, needed=("path",), optional=("camera", "date", "time")):
        cameras[path] = _filled(row, "camera") or cameras.get(path)
        date = _filled(row, "date") or ""
        time = _filled(row, "time") or ""
        if date or time:
            lines[path] = line
            is_time_of_day = re.match(r"\d\d?:", time) or not time
            cells[line] = f"{date} {time}".strip() if is_time_of_day else time
    times = read_times(cells, file)
    return {path: Capture(camera, times.get(lines.get(path, 0))) for path, camera in cameras.items()}


def bare_name(cell: str) -> str:
    """A column's name in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", cell.lower())


def _filled(row: Row, column: str) -> str | None:
    cell = row.get(column, "")
    return None if is_blank(cell) else cell


def _rows(file: Path, needed: tuple[str, ...], optional: tuple[str, ...]) -> Iterator[tuple[int, Path, Row]]:
    """The line number, the path and the cells of each filled row below the header."""
    count = 0
    try:
        for line, row in _cells_by_column(file, needed, optional):
            if not row["path"] or "\0" in row["path"]:
                raise InputError(f"{file}, line {line}: expected a path, got {row['path']!r}")
            count += 1
            yield line, file.parent / row["path"].replace("\\", "/"), row
    except csv.Error as error:
        raise InputError(
            f"{file}: not valid CSV ({error}). Quote the cells that hold a separator."
        ) from error
    if not count:
        raise InputError(f"{file}: expected a row for each image below the header, got none")


def _cells_by_column(
    file: Path, needed: tuple[str, ...], optional: tuple[str, ...]
) -> Iterator[tuple[int, Row]]:
    start = ""
    for delimiter in ",;\t|":
        with text_lines(file, MAX_LISTED + HEADER_WITHIN) as lines:
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            for cells in islice(reader, HEADER_WITHIN):
                header = [cell.strip() for cell in cells]
                start = start or delimiter.join(header)
                if not (columns := _columns(header, needed, optional, file)):
                    continue
                for cells in reader:
                    cells = [cell.strip() for cell in cells]
                    if any(cells[len(header) :]):
                        raise csv.Error(f"line {reader.line_num} has more cells than the header")
                    if any(cells) and cells != header:
                        cells += [""] * len(header)
                        yield reader.line_num, {name: cells[at] for name, at in columns.items()}
                return
    wanted = "the columns path and id" if "id" in needed else "the column path"
    raise InputError(f"{file}: expected a header row with {wanted}, got {start[:60]!r}")


def _columns(
    cells: list[str], needed: tuple[str, ...], optional: tuple[str, ...], file: Path
) -> dict[str, int]:
    """Where each wanted column is, or nothing if this row is no header."""
    names = list(map(bare_name, cells))
    places = {
        column: [at for at, name in enumerate(names) if re.fullmatch(COLUMNS[column], name)]
        for column in (*needed, *optional)
    }
    if not all(places[column] for column in needed):
        return {}
    if twice := [column for column, found in places.items() if len(found) > 1]:
        raise InputError(f"{file}: expected one '{twice[0]}' column, got several. Rename all but one.")
    return {column: found[0] for column, found in places.items() if found}
