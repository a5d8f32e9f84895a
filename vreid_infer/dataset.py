"""Labelled images, their division into training, query and gallery sets, and how they are scored."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vreid_infer.arrays import Vectors
from vreid_infer.metrics import AveragePrecision, Metrics, evaluate

HELD_OUT_SHARE = 0.1
SAME_CAMERA_RULE = "a vehicle's images from the query's own camera are ignored"
SAME_FILE_RULE = "a query does not match its own file"


@dataclass(frozen=True, slots=True)
class Sample:
    path: Path
    vehicle: str
    camera: str | None = None


@dataclass(frozen=True)
class Dataset:
    train: Sequence[Sample] = ()
    query: Sequence[Sample] = ()
    gallery: Sequence[Sample] = ()
    unsplit: Sequence[Sample] = ()  # images for which the source names no split
    name: str = "the listed queries and gallery"
    draws: int = 0  # if not 0, `query` is the whole test set, and this many galleries are drawn from it

    @property
    def protocol(self) -> str:
        """The scoring rule, in words."""
        if self.draws:
            return (
                f"{self.name}: one random gallery image a vehicle, the rest query; mean of {self.draws} draws"
            )
        return f"{self.name}: {SAME_CAMERA_RULE if self._has_cameras() else SAME_FILE_RULE}"

    def samples(self) -> list[Sample]:
        return [*self.train, *self.query, *self.gallery, *self.unsplit]

    def for_training(self) -> "Dataset":
        """With queries to validate on. If none are named, a fixed tenth of the vehicles is held out."""
        _require_files(self.samples())
        train = [*self.train, *self.unsplit]
        matchable = sorted(name for name, seen in by_vehicle(train).items() if len(seen) > 1)
        if self.query or len(matchable) < 4:
            return replace(self, train=train, unsplit=())
        held = set(random.Random(0).sample(matchable, max(2, round(HELD_OUT_SHARE * len(matchable)))))
        tests = _first_images_as_queries(sample for sample in train if sample.vehicle in held)
        return replace(tests, train=[sample for sample in train if sample.vehicle not in held])

    def for_evaluation(self) -> "Dataset":
        """With queries and a gallery. If none are named, each vehicle's first image is its query."""
        data = self if self.query else _first_images_as_queries(self.unsplit)
        if not data.query:
            raise ValueError(
                "nothing to evaluate: expected query and gallery rows, or unsplit data in which "
                "a vehicle has at least two images"
            )
        _require_files([*data.query, *data.gallery])
        return data

    def score(self, embed: Callable[[list[Path]], Vectors], ap: AveragePrecision = "mean") -> Metrics:
        """Embed each test file once, and evaluate by this data set's protocol."""
        both = [*self.query, *self.gallery]
        rows = {path: row for row, path in enumerate(dict.fromkeys(sample.path for sample in both))}
        files = np.array([rows[sample.path] for sample in both])
        vectors = embed(list(rows))[files]
        ids = np.array([sample.vehicle for sample in both])
        if self.draws:
            return _score_draws(vectors, ids, self.draws, ap)
        cameras = np.array([s.camera or str(s.path) for s in both]) if self._has_cameras() else files
        n = len(self.query)
        return evaluate(vectors[:n], vectors[n:], ids[:n], ids[n:], cameras[:n], cameras[n:], ap)

    def _has_cameras(self) -> bool:
        """Footage of a single camera has no cross-camera matches, so it counts as having none."""
        return len({sample.camera for sample in (*self.query, *self.gallery)} - {None}) > 1


def by_vehicle(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.vehicle].append(sample)
    return dict(groups)


def _first_images_as_queries(samples: Iterable[Sample]) -> Dataset:
    query, gallery = [], []
    for seen in by_vehicle(samples).values():
        seen.sort(key=lambda sample: sample.path)
        if len(seen) > 1:
            query.append(seen.pop(0))
        gallery += seen
    return Dataset(query=query, gallery=gallery, name="each vehicle's first image against the rest")


def _score_draws(
    vectors: Vectors, ids: np.typing.NDArray[np.str_], draws: int, ap: AveragePrecision
) -> Metrics:
    results = []
    for seed in range(draws):
        order = np.random.default_rng(seed).permutation(len(ids))
        drawn = np.zeros(len(ids), bool)
        drawn[order[np.unique(ids[order], return_index=True)[1]]] = True
        results.append(evaluate(vectors[~drawn], vectors[drawn], ids[~drawn], ids[drawn], ap=ap))
    mean_ap, cmc = np.mean([r.mAP for r in results]), np.mean([r.cmc for r in results], axis=0)
    return replace(results[0], mAP=float(mean_ap), cmc=cmc)


def _require_files(samples: Sequence[Sample]) -> None:
    if missing := [str(sample.path) for sample in samples if not sample.path.is_file()]:
        raise FileNotFoundError(
            f"{len(missing)} of {len(samples)} images are missing: {', '.join(missing[:3])}"
            f"{', ...' if len(missing) > 3 else ''}. Restore them, or take them off the list."
        )
