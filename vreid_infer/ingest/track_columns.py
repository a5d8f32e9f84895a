"""Which column of a track file holds what: as its header says, or else as MOTChallenge has them."""

import csv
import re
from typing import NamedTuple

from vreid_infer.datasets.manifest import bare_name

MOT_COLUMNS = "frame, id, left, top, width, height"
_NAMES = {  # without spaces and punctuation; where there are several patterns, the first that is found counts
    "frame": (r"frame(id|idx|index|no|nr|num|number)?|fn|fid",),
    "id": (r"track(er|ing|let)?(id)?|tid", r"(obj(ect)?|target|vehicle|car)?id|identity"),
    "left": (r"left|x1|xmin|minx|xtl|tlx|topleftx|xleft", "x"),
    "top": (r"top|y1|ymin|miny|ytl|tly|toplefty|ytop", "y"),
    "right": (r"right|x2|xmax|maxx|xbr|brx",),
    "bottom": (r"bottom|y2|ymax|maxy|ybr|bry",),
    "centre x": (r"cx|xc|xcent(er|re)|cent(er|re)x",),
    "centre y": (r"cy|yc|ycent(er|re)|cent(er|re)y",),
    "width": ("w|width",),
    "height": ("h|height",),
    "flag": (r"conf(idence)?|score|flag|notignored",),
    "camera": (r"cam(era)?(id)?",),
}
_BOX_FORMS = {
    "corners": ("left", "top", "right", "bottom"),
    "corner and size": ("left", "top", "width", "height"),
    "centre and size": ("centre x", "centre y", "width", "height"),
}


class Columns(NamedTuple):
    """The places of the cells in a row, from 0."""

    numbers: tuple[int, ...]  # the frame, the id, the box's four, and perhaps a flag that is 0 to ignore it
    box_form: str
    camera: int | None
    described: str  # for errors
    is_from_header: bool


def mot_columns(cells: int) -> Columns:
    """For a file without a header, whose rows have this many cells."""
    return Columns(tuple(range(7 if cells > 6 else 6)), "corner and size", None, MOT_COLUMNS, False)


def columns_named(header: list[str]) -> Columns | None:
    """None unless the cells name the frame, the id and a box."""
    names = [re.sub(r"^(bbox|box|bb)", "", bare_name(cell)) for cell in header]
    places: dict[str, int] = {}
    for meaning, patterns in _NAMES.items():
        found = [at for pattern in patterns for at, name in enumerate(names) if re.fullmatch(pattern, name)]
        if found:
            places[meaning] = found[0]
    for form, box in _BOX_FORMS.items():
        needed = "frame", "id", *box
        if all(meaning in places for meaning in needed):
            numbers = tuple(places[meaning] for meaning in (*needed, "flag") if meaning in places)
            return Columns(numbers, form, places.get("camera"), ", ".join(needed), True)
    return None


def separator_of(line: str) -> str:
    """The mark between a line's cells."""
    return next((mark for mark in ";\t|," if mark in line), " ")


def cells_of(line: str) -> list[str]:
    """The cells of a line, with points as their decimal marks."""
    line = line.replace("\0", "?")  # Python 3.10's csv refuses NUL
    separator = separator_of(line)
    line = line.strip(" \n" if separator == "\t" else None)[:10_000]
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    # Beside any other separator, a comma is a decimal mark.
    return [cell.strip() if separator == "," else cell.strip().replace(",", ".") for cell in cells]


def count_numbers(cells: list[str]) -> int:
    """How many of the cells hold a number."""
    return sum(bool(re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", cell, re.IGNORECASE)) for cell in cells)
