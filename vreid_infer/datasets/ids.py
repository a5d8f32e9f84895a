"""Tells a vehicle's id from what a spreadsheet or a labelling tool leaves where there is none."""

import re

_NO_VALUE = re.compile(r"|nan|nat|#?n/a|<na>|null|none|-+|\?+", re.IGNORECASE)
_NO_VEHICLE = re.compile(r"na|-1(\.0)?|unknown|unlabell?ed|unsorted|junk|#[a-z/0]+[!?]", re.IGNORECASE)
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or holds a word for that."""
    return bool(_NO_VALUE.fullmatch(cell))


def fault_of_id(text: str) -> str | None:
    """Why several vehicles could share this id, as the end of a sentence; None for a good id."""
    if is_blank(text) or _NO_VEHICLE.fullmatch(text):
        return f"{text!r} names no vehicle. Give each its own id, or leave those images out."
    if _ROUNDED.fullmatch(text):
        return f"{text!r} was rounded by a spreadsheet. Import that column as text, and save it again."
    return None
