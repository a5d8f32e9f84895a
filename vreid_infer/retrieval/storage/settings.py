"""The `settings` table: what holds for a whole gallery."""

import functools
import json
import math
import sqlite3
from dataclasses import asdict
from typing import Any, NamedTuple

from vreid_infer.models.calibration import Calibration
from vreid_infer.models.named import SMALL_1
from vreid_infer.retrieval.storage.schema import Db, is_from_first_release
from vreid_infer.support.arrays import MAX_DIM
from vreid_infer.support.checks import BAD_RECORD, require_number

_CALIBRATIONS = "calibration", "within", "across"


class Settings(NamedTuple):
    """Each is None until it is set."""

    dim: int | None = None  # the length of every vector
    model: str | None = None  # the fingerprint of the model that makes them
    calibration: Calibration | None = None
    within: Calibration | None = None  # for a query among its own camera's items alone
    across: Calibration | None = None  # and among other cameras' alone
    expired_before: float | None = None  # in POSIX seconds
    most_of_one_name: int | None = None  # items; it never falls


def read_settings(db: Db) -> Settings:
    """The gallery's settings, as this transaction sees them."""
    return _parsed(tuple(db.execute("SELECT name, value FROM settings")))


def likely_model(db: Db) -> str | None:
    """The fingerprint that the gallery records. If release 0.1 recorded none, that of its default model."""
    settings = read_settings(db)
    if settings.model is None and settings.dim == SMALL_1.dim and is_from_first_release(db):
        return SMALL_1.fingerprint
    return settings.model


def write_setting(db: Db, name: str, value: float | str | Calibration | None) -> None:
    """Set one field of `Settings`, or with None unset it."""
    cell = json.dumps(asdict(value)) if isinstance(value, Calibration) else value
    db.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, cell))


def write_calibrations(
    db: Db, overall: Calibration | None, within: Calibration | None = None, across: Calibration | None = None
) -> None:
    """Replace all three."""
    for name, calibration in zip(_CALIBRATIONS, (overall, within, across), strict=True):
        write_setting(db, name, calibration)


@functools.lru_cache(16)  # every search reads them, and checking a calibration is slow beside a small one
def _parsed(rows: tuple[tuple[str, Any], ...]) -> Settings:
    try:
        values = dict(rows)
        for name in _CALIBRATIONS:
            if (text := values.get(name)) is not None:
                values[name] = Calibration.from_fields(json.loads(text))
        stored = Settings(**values)
        require_number("the time of expiry", stored.expired_before or 0, -math.inf, math.inf)
        require_number("the count of a name", stored.most_of_one_name or 0, 0, math.inf, whole=True)
        if stored.dim is not None or stored.model is not None:
            require_number("the vector length", stored.dim, 1, MAX_DIM, whole=True)
        return stored
    except BAD_RECORD as error:
        raise sqlite3.DatabaseError(f"its settings: {error}") from error
