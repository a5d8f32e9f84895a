"""Chooses which of a detector's classes are vehicles."""

import ast
import re
from collections.abc import Sequence

from vreid_infer.support.errors import InputError

VEHICLE_NAME = re.compile(
    r"(\w+[ _-])?(vehicle|car|(mini)?(van|bus)|truck|lorry|pickup|taxi|suv|motor(cycle|bike)?)(e?s)?", re.I
)
# Car, motorcycle, bus and truck, by how many classes a detector for COCO lists.
COCO_VEHICLES = {80: [2, 3, 5, 7], 91: [3, 4, 6, 8]}


def class_names(metadata: dict[str, str]) -> dict[int, str]:
    """The names that Ultralytics stores in a model, by their numbers; or none."""
    try:
        names = ast.literal_eval(metadata["names"])
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(number): str(name) for number, name in pairs}
    except (KeyError, ValueError, TypeError, SyntaxError, RecursionError):
        return {}


def vehicle_classes(
    detector: object, asked: Sequence[int | str] | None, names: dict[int, str], count: int | None
) -> list[int]:
    """The numbers of the classes that were `asked` for, or else of those that are vehicles.

    `count` is how many the outputs show. A detector that shows neither that nor names is taken for COCO's.
    """
    count = count or len(names) or None
    if asked:
        return [_number_of(detector, str(wanted), names, count) for wanted in asked]
    if count == 1:
        return [0]
    if names:
        found = [number for number, name in names.items() if VEHICLE_NAME.fullmatch(name)]
        found = [number for number in found if 0 <= number < (count or 0)]
    else:
        found = COCO_VEHICLES.get(count or 80, [])
    if not found:
        raise InputError(
            f"{detector}: cannot tell which of its classes ({_listed(names, count)}) are vehicles. "
            "Name them with --classes, or classes=."
        )
    return found


def _number_of(detector: object, wanted: str, names: dict[int, str], count: int | None) -> int:
    numbers = {name.lower(): number for number, name in names.items()}
    number = int(wanted) if wanted.isdecimal() else numbers.get(wanted.lower(), -1)
    if number < 0 or (count and number >= count):
        raise InputError(f"{detector}: expected one of its classes ({_listed(names, count)}), got {wanted!r}")
    return number


def _listed(names: dict[int, str], count: int | None) -> str:
    return ", ".join(names.values())[:300] or (f"0 to {count - 1}" if count else "numbers from 0")
