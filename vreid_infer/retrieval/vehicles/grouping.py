"""Reads a gallery's sightings, and labels those of one vehicle alike."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from vreid_infer.retrieval import labels
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.labels import Time
from vreid_infer.retrieval.narrowing import checked_camera_ids
from vreid_infer.retrieval.sightings import Sighting, sighting_of
from vreid_infer.retrieval.stamps import ImageStamp
from vreid_infer.retrieval.storage import detail_table
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.retrieval.vehicles.evidence import Labels, label_items
from vreid_infer.retrieval.vehicles.neighbours import centre_by_camera, neighbours_of
from vreid_infer.retrieval.vehicles.parking import parked_together
from vreid_infer.retrieval.vehicles.presence import NO_CAMERA, Conflicts, Presence
from vreid_infer.retrieval.vehicles.tree import build_tree
from vreid_infer.support.arrays import Vectors, unit_rows
from vreid_infer.support.checks import require_number
from vreid_infer.support.errors import InputError

MAX_SIGHTINGS = 500_000
Travel = Mapping[tuple[str, str], float]


class Seen(NamedTuple):
    """N sightings from one state of a gallery."""

    sightings: list[Sighting]
    units: Vectors  # (N, D)
    presence: Presence
    conflicts: Conflicts


def read_seen(
    gallery: Gallery,
    cameras: Iterable[str | int] | str | int | None = None,
    since: Time | None = None,
    until: Time | None = None,
    travel: Travel | None = None,
) -> Seen:
    """The sightings that pass the filters, which are those of `Gallery.search`."""
    window = labels.window_of(since, until)
    wanted = labels.camera_names(cameras)
    with gallery.records() as records:
        db = records.db
        travelled = [str(name) for pair in travel or () for name in pair]
        known = checked_camera_ids("the gallery", db, [*(wanted or ()), *travelled])

        sightings = []
        is_timed = []
        for item, details in detail_table.described(db):
            sighting = sighting_of(item, details)
            if (wanted is None or item.camera in wanted) and _reaches_into(sighting, window):
                sightings.append(sighting)
                # Files that are copied together get one date. Whoever gives travel times trusts the dates.
                is_timed.append(item.time is not None and (bool(travel) or not _has_its_files_date(item)))
            if len(sightings) > MAX_SIGHTINGS:
                raise InputError(
                    f"expected up to {MAX_SIGHTINGS:,} sightings, got more. Choose a span of time or cameras."
                )
        units = records.vectors([sighting.key for sighting in sightings])

    presence = Presence(
        cameras=np.array([known.get(one.camera or "", NO_CAMERA) for one in sightings], np.int64),
        starts=np.where(is_timed, np.array([one.start for one in sightings], float), np.nan),
        ends=np.where(is_timed, np.array([one.end for one in sightings], float), np.nan),
    )
    return Seen(sightings, units, presence, Conflicts(presence, _by_numbers(travel or {}, known)))


def label_sightings(seen: Seen, threads: int) -> Labels:
    """Sightings that have a name go by it. The others are grouped by their vectors."""
    numbers: dict[str, int] = {}
    by_name = [numbers.setdefault(one.name, -1 - len(numbers)) if one.name else 0 for one in seen.sightings]
    result = Labels(*(np.array(by_name, np.int64) for _ in Labels._fields))
    parts = [rows for rows in parked_together(seen.sightings, seen.units) if not by_name[rows[0]]]
    if not parts:
        return result

    def rows_of(places: Iterable[int]) -> list[int]:
        return [row for place in places for row in parts[place]]

    def can_join(first: list[int], second: list[int]) -> bool:
        return seen.conflicts.can_join(rows_of(first), rows_of(second))

    firsts = [rows[0] for rows in parts]
    units = seen.units[firsts]
    for place, rows in enumerate(parts):
        if len(rows) > 1:
            units[place] = unit_rows(seen.units[rows].sum(0), "a parked vehicle's vector")[0]
    centre_by_camera(units, seen.presence.cameras[firsts])
    tree = build_tree(units, neighbours_of(units, threads), can_join)
    for all_labels, found in zip(result, label_items(tree), strict=True):
        all_labels[rows_of(range(len(parts)))] = np.repeat(found, list(map(len, parts)))
    return result


def _reaches_into(sighting: Sighting, window: tuple[float, float] | None) -> bool:
    if window is None or sighting.start is None or sighting.end is None:
        return window is None
    return sighting.start <= window[1] and sighting.end >= window[0]


def _has_its_files_date(item: Item) -> bool:
    stamp = ImageStamp.parse(item.stamp)
    return stamp is not None and stamp.status.modified == item.time


def _by_numbers(travel: Travel, known: dict[str, int]) -> dict[tuple[int, int], float]:
    """A time that is given for one direction holds for the other too."""
    given = {}
    for (origin, goal), seconds in travel.items():
        require_number(f"the seconds from {origin} to {goal}", seconds, 0, math.inf)
        given[known.get(str(origin), 0), known.get(str(goal), 0)] = float(seconds)
    return {(goal, origin): seconds for (origin, goal), seconds in given.items()} | given
