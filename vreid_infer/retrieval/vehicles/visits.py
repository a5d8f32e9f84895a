"""A gallery's vehicles, each with its sightings and visits."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.labels import Time
from vreid_infer.retrieval.sightings import Sighting
from vreid_infer.retrieval.vehicles.grouping import Travel, label_sightings, read_seen
from vreid_infer.support.checks import require_number
from vreid_infer.support.cores import thread_count

MAX_MAYBES = 5


@dataclass(frozen=True)
class Visit:
    """One vehicle's stay before one camera.

    Attributes:
        camera: The camera's name, if it has one.
        start: When the stay began, in POSIX seconds.
        end: When it ended.
    """

    camera: str | None
    start: float
    end: float


@dataclass(frozen=True)
class Vehicle:
    """The sightings that are taken for one vehicle.

    Attributes:
        number: Its place in the result, from 1. Another run on a changed gallery numbers anew.
        name: The name of its sightings, if they have one.
        sightings: In order of time.
        doubtful: The keys of those whose link to the others may well be chance.
        maybe: The numbers of up to five vehicles that could be this one, but were not joined to it.
        visits: Its sightings that have a time, with those merged that follow closely at one camera.
    """

    number: int
    name: str | None
    sightings: list[Sighting]
    doubtful: list[str]
    maybe: list[int]
    visits: list[Visit]

    @property
    def dwell(self) -> float:
        """The seconds of all its visits."""
        return sum((visit.end - visit.start for visit in self.visits), 0.0)


def find_vehicles(
    gallery: Gallery,
    *,
    cameras: Iterable[str | int] | str | int | None = None,
    since: Time | None = None,
    until: Time | None = None,
    travel: Travel | None = None,
    visit_gap: float = 60.0,
    threads: int | None = None,
) -> list[Vehicle]:
    """Group a gallery's sightings into vehicles. Two that one camera saw at once are never joined.

    Args:
        gallery: An open gallery. It is only read.
        cameras: Keeps only the sightings of this camera, or of these.
        since: Keeps only those that last until this time or later: POSIX seconds or a datetime.
        until: Keeps only those that have begun by this time.
        travel: The fewest seconds between cameras, such as {("north", "south"): 45}. One direction's holds
            for the other, unless that has its own.
        visit_gap: The most seconds that a vehicle may go unseen within one visit.
        threads: How many cores to use. By default, all.

    Returns:
        A `Vehicle` for each, in the order of their first sightings. Each sighting is in exactly one.
    """
    require_number("visit_gap, in seconds,", visit_gap, 0, math.inf)
    threads = thread_count(threads)
    seen = read_seen(gallery, cameras, since, until, travel)
    possible, likely, sure = (labels.tolist() for labels in label_sightings(seen, threads))

    starts = [math.inf if sighting.start is None else sighting.start for sighting in seen.sightings]
    groups = defaultdict(list)
    for row in sorted(range(len(starts)), key=starts.__getitem__):
        groups[likely[row]].append(row)
    numbers_by_guess = defaultdict(list)
    for number, rows in enumerate(groups.values(), 1):
        numbers_by_guess[possible[rows[0]]].append(number)

    vehicles = []
    for number, rows in enumerate(groups.values(), 1):
        sightings = [seen.sightings[row] for row in rows]
        core, _ = Counter(sure[row] for row in rows).most_common(1)[0]
        doubtful = [seen.sightings[row].key for row in rows if sure[row] != core]
        guessed = numbers_by_guess[possible[rows[0]]][: MAX_MAYBES + 1]
        maybe = [other for other in guessed if other != number][:MAX_MAYBES]
        visits = _visits(sightings, visit_gap)
        vehicles.append(Vehicle(number, sightings[0].name, sightings, doubtful, maybe, visits))
    return vehicles


def _visits(sightings: Sequence[Sighting], gap: float) -> list[Visit]:
    """For sightings in order of time. One that another camera saw meanwhile has left, and starts anew."""
    visits: list[Visit] = []
    latest: dict[str | None, int] = {}  # the place of each camera's last visit
    for sighting in sightings:
        if sighting.start is None or sighting.end is None:
            continue
        place = latest.get(sighting.camera)
        if place is not None and visits[-1].start <= visits[place].end >= sighting.start - gap:
            visits[place] = replace(visits[place], end=max(visits[place].end, sighting.end))
        else:
            latest[sighting.camera] = len(visits)
            visits.append(Visit(sighting.camera, sighting.start, sighting.end))
    return visits
