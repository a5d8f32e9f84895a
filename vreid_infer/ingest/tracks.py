"""Track files in MOTChallenge's text format. Columns after the box are ignored."""

import csv
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from vreid_infer.support.errors import InputError
from vreid_infer.support.files import read_text

COLUMNS = "frame, id, left, top, width, height"
MAX_NUMBER = 1e15  # beyond it, floats would merge neighbouring ids


class Sighting(NamedTuple):
    """A track's box in one frame."""

    frame: int  # from 0
    box: tuple[float, float, float, float]  # x1, y1, x2, y2


def read_tracks(file: Path, first_frame: int = 1) -> dict[int, list[Sighting]]:
    """Each track's boxes in frame order. `first_frame` is the file's number for the first frame."""
    tracks: dict[int, dict[int, Sighting]] = defaultdict(dict)
    for number, line in enumerate(read_text(file).splitlines(), 1):
        where = f"{file}, line {number}"
        cells = _cells(line)
        if not any(cells) or not (tracks or re.match(r"[-+\d]", cells[0])):
            continue  # an empty row, a title or a header
        try:
            frame, track, left, top, width, height = values = [float(cell) for cell in cells[:6]]
            if not all(map(math.isfinite, values)) or frame % 1 or track % 1 or min(width, height) < 0:
                raise ValueError
        except ValueError:
            raise InputError(f"{where}: expected {COLUMNS}, got {line[:60]!r}") from None
        if max(map(abs, values)) > MAX_NUMBER:
            raise InputError(f"{where}: expected numbers up to {MAX_NUMBER:.0e}, got {line[:60]!r}")
        if track < 0:
            raise InputError(
                f"{where}: expected a track id, got {track:g}. Run a tracker on these detections first."
            )
        if frame < first_frame:
            raise InputError(
                f"{where}: expected frames from {first_frame}, got {frame:g}. Pass --first-frame 0."
            )
        seen = Sighting(int(frame) - first_frame, (left, top, left + width, top + height))
        if tracks[int(track)].setdefault(seen.frame, seen) != seen:
            raise InputError(
                f"{where}: track {track:g} has two boxes in frame {frame:g}. Give one camera's tracks."
            )
    if not tracks:
        raise InputError(f"{file}: expected rows of {COLUMNS}, got none")
    return {track: sorted(boxes.values()) for track, boxes in sorted(tracks.items())}


def _cells(line: str) -> list[str]:
    line = line.replace("\0", "?")  # Python 3.10's csv refuses NUL
    separator = next((mark for mark in ";\t," if mark in line), " ")
    cells = next(csv.reader([line.strip()[:10_000]], delimiter=separator, skipinitialspace=True))
    # Beside any other separator, a comma is a decimal mark.
    return [cell.strip() if separator == "," else cell.strip().replace(",", ".") for cell in cells]
