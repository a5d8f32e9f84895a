"""Reads a column of dates and times, however they are spelt, and refuses to guess."""

import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from vreid_infer.support.errors import InputError

POSIX_SECONDS = re.compile(r"\d{9,10}([.,]\d+)?")
POSIX_MILLISECONDS = re.compile(r"1\d{12}")
YEAR_FIRST = re.compile(r"\d{4}[-/.:]|\d{8}")
EXIF_DATE = re.compile(r"^(\d{4}):(\d\d):(\d\d)")
DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.\d{2,4}")  # which is day-first wherever it is used
NUMBERED_DATE = re.compile(r"(\d\d?)[-/](\d\d?)[-/]\d{2,4}")
ADVICE = "Write times as in 2026-05-01 08:30:00."


def read_times(cells: Mapping[int, str], file: Path) -> dict[int, float]:
    """The POSIX seconds of each filled cell, by its line. A time without a zone is local."""
    day_first = _is_day_first(cells, file)
    times = {}
    for line, text in cells.items():
        try:
            times[line] = _seconds(text, day_first)
        except (ValueError, ArithmeticError, Warning):
            raise InputError(f"{file}, line {line}: expected a date, got {text[:60]!r}. {ADVICE}") from None
    return times


def _is_day_first(cells: Mapping[int, str], file: Path) -> bool:
    """For dates such as 01/02/2026. One above the 12th settles it for the column."""
    found = {line: NUMBERED_DATE.search(text) for line, text in cells.items() if not YEAR_FIRST.match(text)}
    pairs = {line: (int(match[1]), int(match[2])) for line, match in found.items() if match}
    day_first = any(first > 12 for first, _ in pairs.values())
    month_first = any(second > 12 for _, second in pairs.values())
    if day_first == month_first:
        for line, (first, second) in pairs.items():
            if first != second:
                raise InputError(
                    f"{file}, line {line}: in {cells[line]!r}, either the day or the month may come first. "
                    + ADVICE
                )
    return day_first


def _seconds(text: str, day_first: bool) -> float:
    if POSIX_SECONDS.fullmatch(text):
        return float(text.replace(",", "."))
    if POSIX_MILLISECONDS.fullmatch(text):
        return int(text) / 1000
    if re.fullmatch(r"\d{1,7}([.,]\d+)?", text):  # an offset into a video, or a spreadsheet's day number
        raise ValueError
    with suppress(ValueError):
        return datetime.fromisoformat(text).timestamp()

    from dateutil.parser import parse

    text = EXIF_DATE.sub(r"\1-\2-\3", text)
    text = re.sub(r"(UTC|GMT)(?=[-+])", "", text)  # dateutil would read GMT+2 as two hours behind
    day_first = not YEAR_FIRST.match(text) and (day_first or bool(DOTTED_DATE.search(text)))
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # it only warns of a zone that it does not know
        defaults = datetime(2001, 1, 1), datetime(2002, 3, 3)
        moment, check = (parse(text, dayfirst=day_first, default=default) for default in defaults)
    if moment != check:  # the text lacks a part of the date
        raise ValueError
    return moment.timestamp()
