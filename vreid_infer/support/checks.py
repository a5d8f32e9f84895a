"""Checks on the numbers that callers pass and that stored records hold."""

import math
from numbers import Integral, Real
from typing import Any

from vreid_infer.support.errors import InputError

# What decoding JSON of an unexpected shape, and building a record from it, can raise.
BAD_RECORD = ValueError, LookupError, TypeError, AttributeError, RecursionError


def require_number(name: str, value: Any, low: float, high: float, whole: bool = False) -> None:
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):
        kind = "a whole number" if whole else "a number"
        reach = f"to {high:,}" if high < math.inf else "up"
        raise InputError(f"expected {name} to be {kind} from {low:,} {reach}, got {value!r:.60}")


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InputError(f"expected {name} to be one of {', '.join(map(repr, choices))}, got {value!r:.60}")
