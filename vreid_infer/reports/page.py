"""Writes rankings, sightings and curves as one self-contained HTML page."""

import base64
import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import jinja2

from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.images import thumbnail
from vreid_infer.reports.charts import charts_of
from vreid_infer.reports.rankings import Ranking
from vreid_infer.retrieval.metrics import Metrics
from vreid_infer.support.files import PathLike, write_file
from vreid_infer.support.times import format_time

MAX_QUERIES = 200
MAX_MATCHES = 50


def write_page(
    path: PathLike,
    title: str,
    notes: Sequence[str],
    rankings: Sequence[Ranking],
    metrics: Metrics | None = None,
    stored: Callable[[str], bytes | None] = lambda key: None,
) -> None:
    """Write the page, with `notes` below its title and with the curves of `metrics` if it has any.

    A key's picture is the `stored` one, or else the image file that the key names.
    """
    if len(rankings) > MAX_QUERIES:
        notes = [*notes, f"The first {MAX_QUERIES} of {len(rankings)} queries are shown."]
    shown = [replace(ranking, matches=ranking.matches[:MAX_MATCHES]) for ranking in rankings[:MAX_QUERIES]]
    charts = charts_of(metrics) if metrics else []
    page = _template().render(
        title=title, notes=notes, rows=shown, pictures=_pictures(shown, stored), charts=charts
    )
    write_file(path, page.encode(errors="backslashreplace"))


def _pictures(
    rankings: Sequence[Ranking], stored: Callable[[str], bytes | None]
) -> dict[str, tuple[int, str]]:
    """A number and a base64 JPEG for each key with a picture, so that the page holds each only once."""
    keys = []
    for ranking in rankings:
        keys += [ranking.query, *(match.key for match in ranking.matches)]
    pictures = {}
    for number, key in enumerate(dict.fromkeys(keys)):
        with suppress(ImageError):
            pictures[key] = number, base64.b64encode(thumbnail(stored(key) or key)).decode()
    return pictures


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"time": format_time, "name": lambda key: Path(key).name or key}
    return environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
