"""Reads track files: MOTChallenge's text, or any table whose header names the frame, the id and the box."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vreid_infer.datasets.ids import is_blank
from vreid_infer.ingest.track_columns import (
    MOT_COLUMNS,
    Columns,
    cells_of,
    columns_named,
    count_numbers,
    mot_columns,
    separator_of,
)
from vreid_infer.pixels.boxes import are_fractions
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import text_lines

MAX_ROWS = 30_000_000
MAX_TRACKS = 1_000_000
MAX_NUMBER = 1e15  # beyond it, floats would merge neighbouring ids
HEADER_WITHIN = 50  # lines
LINES_AT_ONCE = 2**15
UNCONFIRMED = -1
ROWS_TO_TELL_CORNERS = 10

Table = NDArray[np.float64]
FRAME, ID, X1, Y1, X2, Y2, FLAG, LINE = range(8)  # the columns of a table of rows
BOX = slice(X1, Y2 + 1)


class Track(NamedTuple):
    """One vehicle's N boxes in one video."""

    frames: NDArray[np.int64]  # rising, from 0
    boxes: Table  # (N, 4): x1, y1, x2, y2


class Tracks(NamedTuple):
    """All that a track file holds."""

    by_id: dict[int, Track]
    may_be_corners: bool  # it has no header, and every width and height could be a far corner


def read_tracks(file: Path, first_frame: int = 1) -> Tracks:
    """The tracks in a file, without unconfirmed and ignored rows. Its frames count from `first_frame`."""
    with text_lines(file, MAX_ROWS) as lines:
        columns, first_line, rest = _find_columns(file, lines)
        table = np.concatenate([np.empty((0, LINE + 1)), *_tables(file, rest, first_line, columns)])
    if not len(table):
        return Tracks({}, False)

    wanted = table[:, ID] >= 0
    if not wanted.any():
        raise InputError(
            f"{file}: expected track ids, but no row has one. Run a tracker on these detections."
        )
    if table[wanted, FLAG].any():  # some trackers write a 0 in every row, having no score to give
        wanted &= table[:, FLAG] != 0
    order = np.lexsort((table[:, FRAME], table[:, ID]))
    is_kept = wanted[order]
    kept = order[is_kept]
    table = table[kept]
    table = _without_repeats(file, table)

    early = table[:, FRAME] < first_frame
    _refuse(file, table[early], f"expected frames from {first_frame}, got {{frame}}. Pass --first-frame 0.")
    if are_fractions(box.tolist() for box in table[:, BOX]):
        raise InputError(
            f"{file}: expected boxes in pixels, got only values from 0 to 1. "
            "Multiply them by the frame's width and height."
        )
    may_be_corners = not columns.is_from_header and len(table) >= ROWS_TO_TELL_CORNERS
    may_be_corners &= bool((table[:, [X2, Y2]] > 2 * table[:, [X1, Y1]]).all())
    return Tracks(_by_id(file, table, first_frame), may_be_corners)


def _find_columns(file: Path, lines: Iterator[str]) -> tuple[Columns, int, Iterator[str]]:
    """Read past any title and header. Returns the columns, and the next line's number with the rest."""
    unknown: list[tuple[int, str]] = []
    for number, line in enumerate(lines, 1):
        cells = cells_of(line)
        if columns := columns_named(cells_of(line.removeprefix("#"))):
            return columns, number + 1, lines
        if count_numbers(cells) > max(2, len(list(filter(None, cells))) // 2):
            if unknown and _is_header_for(unknown[-1][1], line):
                break
            return mot_columns(len(cells)), number, chain([line], lines)
        if any(cells):
            unknown.append((number, line))
        if len(unknown) > HEADER_WITHIN:
            break
    if not unknown:
        return mot_columns(0), 0, lines
    number, line = unknown[-1]
    raise InputError(
        f"{file}, line {number}: expected rows of {MOT_COLUMNS}, or a header that names such columns, "
        f"got {line.strip()[:80]!r}. Corners may be called x1, y1, x2 and y2."
    )


def _is_header_for(text: str, row: str) -> bool:
    """Whether a line above the first row names its columns, or is only a title."""
    names = len(list(filter(None, cells_of(text))))
    if separator_of(row) == " ":
        return names == len(cells_of(row))
    return separator_of(text) == separator_of(row) and names >= 6


def _tables(file: Path, lines: Iterator[str], first_line: int, columns: Columns) -> Iterator[Table]:
    cameras: set[str] = set()
    while part := list(islice(lines, LINES_AT_ONCE)):
        table = _parse_tidy(part, first_line, columns)
        if table is None:
            table = _parse_each(file, part, first_line, columns, cameras)
        _require_numbers(file, table, columns)
        _make_corners(file, table, columns)
        yield table
        first_line += len(part)


def _parse_tidy(lines: list[str], first_line: int, columns: Columns) -> Table | None:
    """Parse with NumPy, in bulk. None unless every line holds plain numbers where it should."""
    if columns.camera is None:
        separator = separator_of(lines[0]).strip(" ") or None
        with suppress(ValueError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of empty lines
            numbers = np.loadtxt(lines, delimiter=separator, comments=None, usecols=columns.numbers, ndmin=2)
            if len(numbers) == len(lines) and '"' not in "".join(lines):
                table = np.ones((len(lines), LINE + 1))
                table[:, : len(columns.numbers)] = numbers
                table[:, LINE] = first_line + np.arange(len(lines))
                return table
    return None


def _parse_each(file: Path, lines: list[str], first_line: int, columns: Columns, cameras: set[str]) -> Table:
    rows = []
    for number, line in enumerate(lines, first_line):
        cells = cells_of(line)
        if not any(cells) or line.startswith("#"):
            continue
        try:
            frame, track, *box = (cells[at] for at in columns.numbers[:FLAG])
            row = [
                float(frame),
                UNCONFIRMED if is_blank(track) else float(track),
                *map(float, box),
                1,
                number,
            ]
            if columns.camera is not None:
                cameras.add(cells[columns.camera])
        except (ValueError, IndexError):
            if columns_named(cells) == columns:  # the header again, where two files were joined
                continue
            raise InputError(
                f"{file}, line {number}: expected {columns.described}, got {line.strip()[:60]!r}"
            ) from None
        with suppress(ValueError, IndexError):
            row[FLAG] = float(cells[columns.numbers[FLAG]])
        if len(cameras) > 1:
            raise InputError(
                f"{file}, line {number}: expected one camera's tracks, got a second's. Split it."
            )
        rows.append(row)
    return np.array(rows).reshape(-1, LINE + 1)


def _require_numbers(file: Path, table: Table, columns: Columns) -> None:
    """Refuse numbers that no track file has. An id of NaN becomes `UNCONFIRMED`."""
    table[np.isnan(table[:, ID]), ID] = UNCONFIRMED
    expected = f"expected {columns.described}"
    within_limit = (np.abs(table[:, :FLAG]) <= MAX_NUMBER).all(1)
    _refuse(file, table[~within_limit], f"{expected} as finite numbers up to {MAX_NUMBER:.0e}")
    _refuse(file, table[(table[:, :X1] % 1).any(1)], f"{expected}, but the frame or the id is not whole")


def _make_corners(file: Path, table: Table, columns: Columns) -> None:
    """Turn the boxes into x1, y1, x2, y2, in place."""
    expected = f"expected {columns.described}"
    near = table[:, X1:X2]
    far = table[:, X2:FLAG]
    if columns.box_form == "centre and size":
        near -= far / 2
    if columns.box_form != "corners":
        far += near
    _refuse(file, table[(far < near).any(1)], f"{expected}, but the box has a negative width or height")


def _without_repeats(file: Path, table: Table) -> Table:
    """For a sorted table. A row may be there twice, but a track cannot have two boxes in one frame."""
    repeats = 1 + np.flatnonzero((table[1:, :X1] == table[:-1, :X1]).all(1))
    clashes = repeats[(table[repeats, BOX] != table[repeats - 1, BOX]).any(1)]
    _refuse(
        file,
        table[clashes],
        "track {track} has two boxes in frame {frame}. Give one camera's tracks. If the columns are not "
        f"{MOT_COLUMNS}, name them in a header; AI City's are camera, id, frame, x, y, w, h.",
    )
    return np.delete(table, repeats, 0) if len(repeats) else table


def _by_id(file: Path, table: Table, first_frame: int) -> dict[int, Track]:
    starts = np.flatnonzero(np.diff(table[:, ID], prepend=UNCONFIRMED))
    if len(starts) > MAX_TRACKS:
        raise InputError(f"{file}: expected at most {MAX_TRACKS:,} tracks, got {len(starts):,}. Split it.")
    frames = table[:, FRAME].astype(np.int64) - first_frame
    ends = [*starts[1:].tolist(), len(table)]
    return {
        int(table[start, ID]): Track(frames[start:end], table[start:end, BOX])
        for start, end in zip(starts.tolist(), ends, strict=True)
    }


def _refuse(file: Path, faulty: Table, message: str) -> None:
    """Raise about the earliest of these rows, if there are any. The message may name its frame and track."""
    if len(faulty):
        row = faulty[faulty[:, LINE].argmin()]
        fault = message.format(frame=f"{row[FRAME]:.0f}", track=f"{row[ID]:.0f}")
        raise InputError(f"{file}, line {row[LINE]:.0f}: {fault}")
