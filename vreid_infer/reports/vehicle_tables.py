"""Vehicles as counts, text, JSON and CSV."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple

from vreid_infer.retrieval.vehicles.visits import Vehicle
from vreid_infer.support.files import PathLike, atomic_path
from vreid_infer.support.tables import csv_writer
from vreid_infer.support.times import format_duration, format_time

CSV_COLUMNS = (
    "vehicle",
    "name",
    "key",
    "camera",
    "start",
    "end",
    "seconds",
    "doubtful",
    "visits",
    "dwell",
    "maybe",
)
STOPS_SHOWN = 6


class CameraCounts(NamedTuple):
    """What one camera saw."""

    camera: str
    vehicles: int
    sightings: int
    visits: int
    median_dwell: float  # the seconds of a visit


def counts_by_camera(vehicles: Sequence[Vehicle]) -> list[CameraCounts]:
    """A row for each camera, and one with an empty name for the sightings that have none."""
    numbers = defaultdict(list)
    dwells = defaultdict(list)
    for vehicle in vehicles:
        for sighting in vehicle.sightings:
            numbers[sighting.camera or ""].append(vehicle.number)
        for visit in vehicle.visits:
            dwells[visit.camera or ""].append(visit.end - visit.start)
    return [
        CameraCounts(camera, len(set(seen)), len(seen), len(dwells[camera]), median(dwells[camera] or [0]))
        for camera, seen in sorted(numbers.items())
    ]


def summary(vehicles: Sequence[Vehicle]) -> str:
    """One sentence with the totals."""
    sightings = sum(len(vehicle.sightings) for vehicle in vehicles)
    travelled = sum(len({one.camera for one in vehicle.sightings}) > 1 for vehicle in vehicles)
    doubtful = sum(len(vehicle.doubtful) for vehicle in vehicles)
    return (
        f"{len(vehicles):,} vehicles in {sightings:,} sightings; {travelled:,} seen by several cameras; "
        f"{doubtful:,} of {sightings - len(vehicles):,} links are doubtful."
    )


def text_lines(vehicles: Sequence[Vehicle]) -> Iterator[str]:
    """A table of the vehicles, then one of the cameras, then the totals."""
    yield "vehicle  sightings  visits        dwell  first seen                 cameras (? is doubtful)"
    for vehicle in vehicles:
        counts = f"{vehicle.number:7}  {len(vehicle.sightings):9}  {len(vehicle.visits):6}"
        start = vehicle.sightings[0].start
        first_seen = "" if start is None else format_time(start)
        yield f"{counts}  {format_duration(vehicle.dwell):>11}  {first_seen:25}  {_route(vehicle)}"
    yield ""
    yield "vehicles  sightings  visits  median dwell  camera"
    for row in counts_by_camera(vehicles):
        dwell = format_duration(row.median_dwell)
        yield f"{row.vehicles:8}  {row.sightings:9}  {row.visits:6}  {dwell:>12}  {row.camera or '(none)'}"
    yield ""
    yield summary(vehicles)


def as_json(vehicle: Vehicle) -> dict[str, Any]:
    """One vehicle's entry."""
    doubtful = set(vehicle.doubtful)
    return {
        "vehicle": vehicle.number,
        "name": vehicle.name,
        "dwell": vehicle.dwell,
        "maybe": vehicle.maybe,
        "visits": list(map(vars, vehicle.visits)),
        "sightings": [{**vars(one), "doubtful": one.key in doubtful} for one in vehicle.sightings],
    }


def write_csv(path: PathLike, vehicles: Sequence[Vehicle]) -> None:
    """A row for each sighting, which ends with its vehicle's figures."""
    with atomic_path(path) as temporary, csv_writer(temporary, CSV_COLUMNS) as write:
        for vehicle in vehicles:
            doubtful = set(vehicle.doubtful)
            figures = len(vehicle.visits), round(vehicle.dwell, 3), " ".join(map(str, vehicle.maybe))
            for one in vehicle.sightings:
                times: tuple[object, ...] = None, None, None
                if one.start is not None and one.end is not None:
                    times = format_time(one.start), format_time(one.end), round(one.end - one.start, 3)
                write(
                    [vehicle.number, vehicle.name, one.key, one.camera, *times, one.key in doubtful, *figures]
                )


def _route(vehicle: Vehicle) -> str:
    doubtful = set(vehicle.doubtful)
    stops = [(one.camera or "-") + "?" * (one.key in doubtful) for one in vehicle.sightings[:STOPS_SHOWN]]
    hidden = vehicle.sightings[STOPS_SHOWN:]
    more = " > ..." + "?" * any(one.key in doubtful for one in hidden) if hidden else ""
    name = f"{vehicle.name}: " if vehicle.name else ""
    maybe = f"  (maybe {', '.join(map(str, vehicle.maybe))})" if vehicle.maybe else ""
    return name + " > ".join(stops) + more + maybe
