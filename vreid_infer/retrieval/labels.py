"""Turns the keys, cameras and times that callers pass into what a gallery stores."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

import numpy as np

from vreid_infer.retrieval.storage.detail_table import Details
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.support.checks import is_missing
from vreid_infer.support.errors import InputError

Time = float | datetime | np.datetime64
MAX_TEXT = 65_536
MAX_THUMBNAIL_BYTES = 2**24
CAMERAS_SHOWN = 50


def items_of(keys: Any, cameras: Any, times: Any, stamps: Any) -> list[Item]:
    """One checked item for each of the distinct keys. A single camera, time or stamp stands for all."""
    keys = keys_of(keys)
    count = len(keys)
    if len(set(keys)) < count:
        repeated, _ = Counter(keys).most_common(1)[0]
        raise InputError(f"expected distinct keys, got {repeated!r} twice")
    cameras = cameras_of(cameras, count)
    stamps = _text_column(stamps, count, "stamps")
    return list(map(Item, keys, cameras, _time_column(times, count, "times"), stamps))


def details_of(items: list[Item], ends: Any, names: Any) -> list[Details]:
    """The checked details of each item, or an empty list if none are given."""
    if ends is None and names is None:
        return []
    ends = _time_column(ends, len(items), "ends")
    for item, end in zip(items, ends, strict=True):
        if end is not None and not (item.time is not None and -math.inf < item.time <= end < math.inf):
            raise InputError(
                f"expected a finite end no earlier than its time, but {item.key!r} has the time {item.time} "
                f"and the end {end}. Give both on one clock."
            )
    return [
        Details(end, name or None)
        for end, name in zip(ends, _text_column(names, len(items), "names"), strict=True)
    ]


def keys_of(keys: Any) -> list[str]:
    """One key or several, as a list. Raises `TypeError` for a key that is no string."""
    given = listed(keys)
    for key in given:
        if not isinstance(key, str):
            raise TypeError(f"expected string keys, got {type(key).__name__}. Convert them with str().")
    return _limited(list(map(str, given)), "keys", MAX_TEXT)


def cameras_of(cameras: Any, count: int) -> list[str | None]:
    """A camera's name or None for each of `count` items, checked against the size limit."""
    return _text_column(cameras, count, "cameras")


def camera_names(cameras: Any) -> list[str] | None:
    """The cameras of a filter, one or several, as text; None for no filter."""
    return None if cameras is None else list(map(str, listed(cameras)))


def unknown_camera(gallery: str, name: str, known: Collection[str]) -> InputError:
    """The error for a filter by a camera that no item has, which would read as "not seen"."""
    shown = ", ".join(sorted(map(repr, known))[:CAMERAS_SHOWN]) or "none"
    more = f" and {len(known) - CAMERAS_SHOWN} more" if len(known) > CAMERAS_SHOWN else ""
    return InputError(
        f"{gallery}: expected one of its cameras ({shown}{more}), got {name!r}. Check that name."
    )


def thumbnails_of(thumbnails: Any, count: int) -> list[bytes | None]:
    """An encoded picture or None for each of `count` items, checked against the size limit."""
    return _limited(_column(thumbnails, count, "thumbnails"), "thumbnails", MAX_THUMBNAIL_BYTES)


def window_of(since: Time | None, until: Time | None) -> tuple[float, float] | None:
    """The first and last POSIX second of a time filter, infinite at an open end; None for no filter."""
    if since is None and until is None:
        return None
    first = -math.inf if since is None else seconds_of(since)
    last = math.inf if until is None else seconds_of(until)
    if first > last:
        raise InputError(f"expected since to be no later than until, got {since} and {until}")
    return first, last


def seconds_of(time: Any) -> float:
    """A number, a datetime or a `numpy.datetime64`, in POSIX seconds. A time without a zone is local."""
    try:
        seconds = _timestamp(time) if isinstance(time, (datetime, np.datetime64)) else time
    except (ValueError, OverflowError) as error:  # a local time at the very end of the calendar
        raise InputError(f"expected a time between the years 2 and 9998, got {time}") from error
    if not isinstance(seconds, (int, float, np.integer, np.floating)) or math.isnan(seconds):
        raise InputError(
            f"expected a time as POSIX seconds or a datetime, got {time!r}. Use None for no time."
        )
    return float(seconds)


def listed(values: Any, repeats: int = 1) -> list[Any]:
    """Many values as a list, or one value `repeats` times. A string counts as one value."""
    many = isinstance(values, Iterable) and not isinstance(values, (str, bytes))
    return list(values) if many else [values] * repeats


def _timestamp(time: datetime | np.datetime64) -> float | None:
    moment = time.astype("datetime64[us]").item() if isinstance(time, np.datetime64) else time
    if moment is None or moment != moment:  # the "not a time" of NumPy, and of pandas
        return None
    if not isinstance(moment, datetime):  # NumPy gives a number for a year that Python lacks
        raise OverflowError
    return datetime.timestamp(moment)  # not the method of pandas, which takes a naive time for UTC


def _time_column(values: Any, count: int, name: str) -> list[float | None]:
    return [None if time is None else seconds_of(time) for time in _column(values, count, name)]


def _text_column(values: Any, count: int, name: str) -> list[str | None]:
    texts = [None if is_missing(value) else str(value) for value in _column(values, count, name)]
    return _limited(texts, name, MAX_TEXT)


def _column(values: Any, count: int, name: str) -> list[Any]:
    column = listed(values, count)
    if len(column) != count:
        raise InputError(f"expected {count} {name}, one for each key, got {len(column)}")
    return column


def _limited(column: list[Any], name: str, limit: int) -> list[Any]:
    longest = max(map(len, filter(None, column)), default=0)
    if longest > limit:
        raise InputError(f"expected {name} of length up to {limit:,}, got {longest:,}. Store a shorter one.")
    return column
