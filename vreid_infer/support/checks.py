"""Checks on the numbers that callers pass and that stored records hold."""

import math
from numbers import Integral, Real
from typing import Any

from vreid_infer.support.errors import InputError

# What decoding JSON of an unexpected shape, and building a record from it, can raise.
BAD_RECORD = ValueError, LookupError, TypeError, AttributeError, RecursionError


def require_number(
    name: str, value: Any, low: float, high: float, *, whole: bool = False, above: bool = False
) -> None:
    """Raise `InputError` about `name` unless `value` is a number from `low` to `high`, both included.

    `whole` demands an integer, and `above` excludes `low` itself. NaN and booleans never pass.
    """
    kinds = (int, Integral) if whole else (float, Real)  # the first of each is quicker to test
    is_number = isinstance(value, kinds) and not isinstance(value, bool)
    if is_number and low <= value <= high and not (above and value == low):
        return
    kind = "a whole number" if whole else "a number"
    start = f"above {low:,} and" if above else f"from {low:,}"
    end = f"up to {high:,}" if high < math.inf else "up"
    raise InputError(f"expected {name} to be {kind} {start} {end}, got {value!r:.60}")


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Raise `InputError` about `name`, listing the choices, unless `value` is one of them."""
    if value not in choices:
        raise InputError(f"expected {name} to be one of {', '.join(map(repr, choices))}, got {value!r:.60}")


def is_missing(value: Any) -> bool:
    """Whether a cell of a table has no value: None, NaN, or the NA of pandas."""
    return value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>"))
