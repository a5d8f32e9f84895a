"""What an export does to mAP. Vectors can agree closely and still rank worse."""

import math
import random
from dataclasses import dataclass
from functools import partial

from vreid_infer.backends.pipeline import embed_all
from vreid_infer.backends.protocol import Backend
from vreid_infer.datasets.dataset import Dataset, by_vehicle
from vreid_infer.pixels.folders import unreadable_among
from vreid_infer.support.errors import RunError

MAX_VEHICLES = 300
MAX_IMAGES_EACH = 5  # in the gallery
STANDARD_ERRORS = 2
NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class AccuracyChange:
    """An export's mAP less its source's, as a fraction.

    Attributes:
        change: The mean over the queries. A loss is negative.
        noise: How far chance alone would move it: two standard errors, or half a point if that is more.
        queries: How many there were, each of another vehicle.
    """

    change: float
    noise: float
    queries: int

    def __str__(self) -> str:
        return f"{100 * self.change:+.1f} points on {self.queries} queries (noise: {100 * self.noise:.1f})"


def sample_to_score(data: Dataset) -> Dataset | None:
    """A fixed choice of readable images, with one query for each vehicle. None if too few have a match."""
    if not data.query or data.draws:
        data = Dataset(unsplit=data.query or data.samples()).with_queries()
    rng = random.Random(0)
    queries = by_vehicle(data.query)
    matches = by_vehicle(data.gallery)
    vehicles = sorted(queries.keys() & matches.keys())
    chosen = rng.sample(vehicles, min(len(vehicles), MAX_VEHICLES))
    gallery = []
    for vehicle in chosen:
        gallery += rng.sample(matches[vehicle], min(len(matches[vehicle]), MAX_IMAGES_EACH))
    sample = Dataset(query=[queries[vehicle][0] for vehicle in chosen], gallery=gallery)
    unreadable = unreadable_among([image.path for image in sample.samples()])
    sample = sample.without(lambda image: image.path in unreadable)
    return sample if len(sample.query) > 1 and sample.can_be_scored() else None


def measure_change(source: Backend, converted: Backend, sample: Dataset) -> AccuracyChange:
    """Score both models on the result of `sample_to_score`, and compare them query by query."""
    before, after = (sample.score(partial(embed_all, backend)).query_aps for backend in (source, converted))
    changes = after - before
    standard_error = changes.std() / math.sqrt(max(1, len(changes) - 1))
    noise = max(NEGLIGIBLE, STANDARD_ERRORS * float(standard_error))
    return AccuracyChange(float(changes.mean()), noise, len(changes))


def require_no_loss(accuracy: AccuracyChange) -> None:
    """Refuse an export whose loss is beyond the noise."""
    if accuracy.change < -accuracy.noise:
        raise RunError(
            f"INT8 changes mAP by {accuracy}, so nothing was written. Use a higher precision, "
            "or pass --allow-loss."
        )
