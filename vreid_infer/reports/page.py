"""One self-contained HTML page of rankings, sightings and curves."""

import base64
import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import jinja2
import numpy as np

from vreid_infer.datasets.dataset import Dataset
from vreid_infer.pixels.images import ImageError, thumbnail
from vreid_infer.retrieval.gallery import Hits
from vreid_infer.retrieval.metrics import Metrics
from vreid_infer.retrieval.nearest import nearest_rows
from vreid_infer.retrieval.reranking import rerank
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.files import PathLike, write_file
from vreid_infer.support.system import format_time, thread_count

MAX_QUERIES, MAX_MATCHES = 200, 50
EVALUATION_MATCHES, CMC_RANKS, ROC_DECADES = 10, 20, 4


@dataclass(frozen=True)
class Match:
    key: str
    score: float
    camera: str | None = None
    time: float | None = None
    right: bool | None = None  # unknown without labels


@dataclass(frozen=True)
class Ranking:
    query: str
    matches: list[Match]
    threshold: float | None = None

    @property
    def accepted(self) -> list[Match]:
        return [match for match in self.matches if self.threshold is None or match.score >= self.threshold]

    @property
    def sightings(self) -> list[Match]:
        return sorted((match for match in self.accepted if match.time is not None), key=lambda m: m.time or 0)


def rankings(queries: Sequence[str], hits: Hits, vehicles: Mapping[str, str | None]) -> list[Ranking]:
    """`vehicles` gives the label of each query and key that has one."""
    found = []
    for query, *columns in zip(
        queries, hits.keys, hits.scores.tolist(), hits.cameras, hits.times, strict=True
    ):
        own, matches = vehicles.get(query), []
        for key, score, camera, time in zip(*columns, strict=True):
            other = vehicles.get(key)
            matches.append(Match(key, score, camera, time, own == other if own and other else None))
        found.append(Ranking(query, matches, hits.threshold))
    return found


def evaluation_rankings(data: Dataset, query: Vectors, gallery: Vectors, reranked: bool) -> list[Ranking]:
    """Each query's results without its junk, the worst query first; of several draws, the first."""
    queries, items, cameras = data.query, data.gallery, data.cameras()
    if data.draws:
        drawn = data.drawn(0)
        queries, items = list(compress(queries, ~drawn)), list(compress(queries, drawn))
        query, gallery, cameras = query[~drawn], query[drawn], ([0] * len(queries), [1] * len(items))
    most_junk = max(Counter(zip((item.vehicle for item in items), cameras[1], strict=True)).values())
    depth = EVALUATION_MATCHES + most_junk
    best = (
        rerank(query, gallery, depth) if reranked else nearest_rows(query, gallery, depth, thread_count(None))
    )[0]
    rows = []
    for q, sample in enumerate(queries):
        kept = [
            g
            for g in best[q].tolist()
            if (items[g].vehicle, cameras[1][g]) != (sample.vehicle, cameras[0][q])
        ]
        matches = [
            Match(str(items[g].path), float(query[q] @ gallery[g]), right=items[g].vehicle == sample.vehicle)
            for g in kept[:EVALUATION_MATCHES]
        ]
        rows.append(Ranking(str(sample.path), matches))
    return sorted(rows, key=lambda row: [match.right for match in row.matches])


def write_report(
    path: PathLike,
    title: str,
    notes: Sequence[str],
    rows: Sequence[Ranking],
    metrics: Metrics | None = None,
    stored: Callable[[str], bytes | None] = lambda key: None,
) -> None:
    """A key's picture is the `stored` one, or else the image file that it names."""
    if len(rows) > MAX_QUERIES:
        notes = [*notes, f"The first {MAX_QUERIES} of {len(rows)} queries are shown."]
    shown = [Ranking(row.query, row.matches[:MAX_MATCHES], row.threshold) for row in rows[:MAX_QUERIES]]
    keys = dict.fromkeys(key for row in shown for key in (row.query, *(match.key for match in row.matches)))
    pictures = {
        key: (n, picture) for n, key in enumerate(keys) if (picture := _thumbnail(stored(key) or key))
    }
    charts = _charts(metrics) if metrics else []
    page = _template().render(title=title, notes=notes, rows=shown, pictures=pictures, charts=charts)
    write_file(path, page.encode(errors="backslashreplace"))


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"time": format_time, "name": lambda key: Path(key).name or key}
    return environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))


def _thumbnail(source: str | bytes) -> str | None:
    try:
        return base64.b64encode(thumbnail(source)).decode()
    except ImageError:
        return None


def _charts(metrics: Metrics) -> list[dict[str, object]]:
    """Each curve in a unit square. The vertical axis starts at a round share below its lowest point."""
    ranks = np.arange(1, CMC_RANKS + 1)
    cmc = (ranks - 1) / (CMC_RANKS - 1), np.array([metrics.rank(k) for k in ranks.tolist()])
    wrong, right = metrics.roc
    steps = np.linspace(0, 1, 200)
    roc = steps, right[np.searchsorted(wrong, 10 ** (ROC_DECADES * (steps - 1)), "right") - 1]
    rank_ticks = [((k - 1) / (CMC_RANKS - 1), k) for k in (1, 5, 10, 15, 20)]
    rate_ticks = [(n / ROC_DECADES, f"{10.0 ** (n - ROC_DECADES):g}") for n in range(ROC_DECADES + 1)]
    charts: list[dict[str, object]] = []
    for title, axis, (x, y), ticks in (
        ("CMC: queries with a true match", "rank", cmc, rank_ticks),
        (
            f"ROC: true pairs accepted (AUC {metrics.auc:.4f})",
            "share of wrong pairs accepted",
            roc,
            rate_ticks,
        ),
    ):
        low = min(math.floor(10 * y.min()), 9) / 10
        points = list(zip(x.tolist(), ((y - low) / (1 - low)).tolist(), strict=True))
        levels = [(n / 2, f"{low + (1 - low) * n / 2:.0%}") for n in range(3)]
        charts.append({"title": title, "axis": axis, "points": points, "ticks": ticks, "levels": levels})
    return charts
