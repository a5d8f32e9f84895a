"""Writes rankings or vehicles as one self-contained HTML page."""

import base64
import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import jinja2

from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.images import ImageInput, thumbnail
from vreid_infer.reports.charts import charts_of
from vreid_infer.reports.rankings import Ranking
from vreid_infer.reports.vehicle_tables import counts_by_camera, summary
from vreid_infer.retrieval.metrics import Metrics
from vreid_infer.retrieval.vehicles.visits import Vehicle
from vreid_infer.support.files import PathLike, write_file
from vreid_infer.support.times import format_duration, format_time

MAX_QUERIES = 200
MAX_MATCHES = 50
MAX_VEHICLES = 300  # of those that were seen again, and as many of the others
MAX_SIGHTINGS = 20  # of one vehicle
PICTURE_SIDE = 320
PICTURE_SIDE_IF_MANY = 160
MANY_PICTURES = 1000

Stored = Callable[[str], ImageInput | None]  # gives a key's picture, unless the key names an image file


def write_page(
    path: PathLike,
    title: str,
    notes: Sequence[str],
    rankings: Sequence[Ranking],
    metrics: Metrics | None = None,
    stored: Stored = lambda key: None,
) -> None:
    """Write each query beside its matches, below `notes` and the curves of `metrics` if it has any."""
    if len(rankings) > MAX_QUERIES:
        notes = [*notes, f"The first {MAX_QUERIES} of {len(rankings)} queries are shown."]
    shown = [replace(ranking, matches=ranking.matches[:MAX_MATCHES]) for ranking in rankings[:MAX_QUERIES]]
    keys = (key for row in shown for key in (row.query, *(match.key for match in row.matches)))
    charts = charts_of(metrics) if metrics else []
    _write(
        path,
        "rankings.html",
        title=title,
        notes=notes,
        pictures=_pictures(keys, stored),
        rows=shown,
        charts=charts,
    )


def write_vehicles_page(path: PathLike, note: str, vehicles: Sequence[Vehicle], stored: Stored) -> None:
    """Write the counts, then the vehicles that were seen again, the surest first, then the others."""
    again = [vehicle for vehicle in vehicles if len(vehicle.sightings) > 1]
    again.sort(key=lambda vehicle: len(vehicle.doubtful) / (len(vehicle.sightings) - 1))
    once = [vehicle for vehicle in vehicles if len(vehicle.sightings) == 1]
    shown = again[:MAX_VEHICLES] + once[:MAX_VEHICLES]
    notes = [note, summary(vehicles)]
    if len(shown) < len(vehicles):
        notes.append(f"{len(shown)} vehicles are shown. Choose a span of time or cameras to see others.")
    keys = (sighting.key for vehicle in shown for sighting in vehicle.sightings[:MAX_SIGHTINGS])
    _write(
        path,
        "vehicles.html",
        title="Vehicles",
        notes=notes,
        pictures=_pictures(keys, stored),
        cameras=counts_by_camera(vehicles),
        seen_again=again[:MAX_VEHICLES],
        seen_once=once[:MAX_VEHICLES],
        shown={vehicle.number for vehicle in shown},
        most=MAX_SIGHTINGS,
    )


def _pictures(keys: Iterable[str], stored: Stored) -> dict[str, tuple[int, str]]:
    """A number and a base64 JPEG for each key with a picture, so that the page holds each only once."""
    distinct = dict.fromkeys(keys)
    side = PICTURE_SIDE if len(distinct) < MANY_PICTURES else PICTURE_SIDE_IF_MANY
    pictures = {}
    for number, key in enumerate(distinct):
        with suppress(ImageError):
            picture = stored(key)
            jpeg = thumbnail(key if picture is None else picture, side)
            pictures[key] = number, base64.b64encode(jpeg).decode()
    return pictures


def _write(path: PathLike, template: str, **content: object) -> None:
    page = _templates().get_template(template).render(content)
    write_file(path, page.encode(errors="backslashreplace"))


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("pages"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "time": format_time,
        "duration": format_duration,
        "name": lambda key: Path(key).name or key,
    }
    return environment
