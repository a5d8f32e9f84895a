"""Labelled images, and their division into training, query and gallery sets."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from vreid_infer.arrays import Vectors
from vreid_infer.metrics import AveragePrecision, Metrics, evaluate

HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Sample:
    path: Path
    vehicle: str
    camera: str | None = None


@dataclass(frozen=True)
class Dataset:
    """`unsplit` holds the images for which the source names no split."""

    train: Sequence[Sample] = ()
    query: Sequence[Sample] = ()
    gallery: Sequence[Sample] = ()
    unsplit: Sequence[Sample] = ()

    def samples(self) -> list[Sample]:
        return [*self.train, *self.query, *self.gallery, *self.unsplit]

    def for_training(self) -> "Dataset":
        """With queries to validate on. If none are named, a fixed tenth of the vehicles is held out."""
        train = [*self.train, *self.unsplit]
        if self.query and self.gallery:
            return Dataset(train, self.query, self.gallery)
        vehicles = by_vehicle(train)
        matchable = sorted(name for name, seen in vehicles.items() if len(seen) > 1)
        if len(matchable) < 4:
            return Dataset(train)
        held = set(random.Random(0).sample(matchable, max(2, round(HELD_OUT_SHARE * len(matchable)))))
        query, gallery = _pick_queries(sample for sample in train if sample.vehicle in held)
        return Dataset([sample for sample in train if sample.vehicle not in held], query, gallery)

    def for_evaluation(self) -> "Dataset":
        """With queries and a gallery. If none are named, each vehicle's first image is its query."""
        if self.query and self.gallery:
            return self
        query, gallery = _pick_queries(self.unsplit)
        if not query:
            raise ValueError(
                "nothing to evaluate: expected query and gallery rows, or unsplit data in which "
                "a vehicle has at least two images"
            )
        return Dataset(self.train, query, gallery)

    def score(self, embed: Callable[[list[Path]], Vectors], ap: AveragePrecision = "mean") -> Metrics:
        """Embed the queries and the gallery, and evaluate. A file is never its own match."""
        both = [*self.query, *self.gallery]
        rows = {path: row for row, path in enumerate(dict.fromkeys(sample.path for sample in both))}
        vectors = embed(list(rows))[[rows[sample.path] for sample in both]]
        ids = [sample.vehicle for sample in both]
        # Footage of one camera has no cross-camera matches, so there each file stands for a camera.
        several = len({sample.camera for sample in both} - {None}) > 1
        cameras = [(several and sample.camera) or str(sample.path) for sample in both]
        n = len(self.query)
        return evaluate(vectors[:n], vectors[n:], ids[:n], ids[n:], cameras[:n], cameras[n:], ap)


def by_vehicle(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.vehicle].append(sample)
    return dict(groups)


def _pick_queries(samples: Iterable[Sample]) -> tuple[list[Sample], list[Sample]]:
    query, gallery = [], []
    for seen in by_vehicle(samples).values():
        seen.sort(key=lambda sample: sample.path)
        if len(seen) > 1:
            query.append(seen.pop(0))
        gallery += seen
    return query, gallery
