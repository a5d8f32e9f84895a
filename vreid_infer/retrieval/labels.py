"""Turns the keys, cameras and times that callers pass into what a gallery stores."""

import math
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import numpy as np

from vreid_infer.retrieval.storage.store import Item
from vreid_infer.support.errors import InputError

Time = float | datetime | np.datetime64
MAX_TEXT, MAX_THUMBNAIL_BYTES = 65_536, 2**24


def items_of(keys: Any, cameras: Any, times: Any, stamps: Any) -> list[Item]:
    keys = keys_of(keys)
    if len(set(keys)) < len(keys):
        raise InputError(f"expected distinct keys, got {Counter(keys).most_common(1)[0][0]!r} twice")
    cameras, stamps = (
        _limited(
            [None if text is None else str(text) for text in _column(texts, len(keys), name)], name, MAX_TEXT
        )
        for texts, name in ((cameras, "cameras"), (stamps, "stamps"))
    )
    times = [None if time is None else seconds_of(time) for time in _column(times, len(keys), "times")]
    return list(map(Item, keys, cameras, times, stamps))


def keys_of(keys: Any) -> list[str]:
    given = listed(keys)
    for key in given:
        if not isinstance(key, str):
            raise TypeError(f"expected string keys, got {type(key).__name__}. Convert them with str().")
    return _limited(list(map(str, given)), "keys", MAX_TEXT)


def thumbnails_of(thumbnails: Any, count: int) -> list[bytes | None]:
    return _limited(_column(thumbnails, count, "thumbnails"), "thumbnails", MAX_THUMBNAIL_BYTES)


def window_of(since: Time | None, until: Time | None) -> tuple[float, float] | None:
    if since is None and until is None:
        return None
    first, last = (
        -math.inf if since is None else seconds_of(since),
        math.inf if until is None else seconds_of(until),
    )
    if first > last:
        raise InputError(f"expected since to be no later than until, got {since} and {until}")
    return first, last


def seconds_of(time: Any) -> float:
    if isinstance(time, np.datetime64):
        time = (time - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    seconds = time.timestamp() if isinstance(time, datetime) else time
    if not isinstance(seconds, (int, float, np.integer, np.floating)) or math.isnan(seconds):
        raise InputError(
            f"expected a time as POSIX seconds or a datetime, got {time!r}. Use None for no time."
        )
    return float(seconds)


def listed(values: Any, repeats: int = 1) -> list[Any]:
    """Many values, or one that stands for `repeats`."""
    many = isinstance(values, Iterable) and not isinstance(values, (str, bytes))
    return list(values) if many else [values] * repeats


def _column(values: Any, count: int, name: str) -> list[Any]:
    if len(column := listed(values, count)) != count:
        raise InputError(f"expected {count} {name}, one for each key, got {len(column)}")
    return column


def _limited(column: list[Any], name: str, limit: int) -> list[Any]:
    if (longest := max(map(len, filter(None, column)), default=0)) > limit:
        raise InputError(f"expected {name} of length up to {limit:,}, got {longest:,}. Store a shorter one.")
    return column
