"""Labelled images, their division into training, query and gallery sets, and how they are scored."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vreid_infer.retrieval.metrics import AveragePrecision, Metrics, average, evaluate
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.errors import InputError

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
            raise InputError(
                "nothing to evaluate: expected query and gallery rows, or unsplit data in which "
                "a vehicle has at least two images"
            )
        _require_files([*data.query, *data.gallery])
        return data

    def embed(self, embed: Callable[[list[Path]], Vectors]) -> tuple[Vectors, Vectors]:
        """The queries' and the gallery's vectors. A file on both sides is embedded once."""
        files = [sample.path for sample in self.gallery]
        rows = {path: row for row, path in enumerate(files)}
        for sample in self.query:
            if rows.setdefault(sample.path, len(files)) == len(files):
                files.append(sample.path)
        vectors = embed(files)
        return vectors[[rows[sample.path] for sample in self.query]], vectors[: len(self.gallery)]

    def evaluate(
        self, query: Vectors, gallery: Vectors, ap: AveragePrecision = "mean", rerank: bool = False
    ) -> Metrics:
        """Score those vectors by this data set's protocol."""
        ids = [np.array([sample.vehicle for sample in side]) for side in (self.query, self.gallery)]
        if not self.draws:
            return evaluate(query, gallery, ids[0], ids[1], *self.cameras(), ap, rerank=rerank)
        draws = (self.drawn(seed) for seed in range(self.draws))
        return average(
            [evaluate(query[~g], query[g], ids[0][~g], ids[0][g], ap=ap, rerank=rerank) for g in draws]
        )

    def score(self, embed: Callable[[list[Path]], Vectors]) -> Metrics:
        return self.evaluate(*self.embed(embed))

    def cameras(self) -> tuple[list[int], list[int]]:
        """Numbers for the queries' and the gallery's cameras. Where there are none, each file is its own."""
        real, numbers = self._has_cameras(), dict[object, int]()
        query, gallery = (
            [numbers.setdefault((real and sample.camera) or sample.path, len(numbers)) for sample in side]
            for side in (self.query, self.gallery)
        )
        return query, gallery

    def drawn(self, seed: int) -> np.typing.NDArray[np.bool_]:
        """Which test images make up the gallery of one draw: one for each vehicle."""
        order = np.random.default_rng(seed).permutation(len(self.query))
        firsts = np.unique([self.query[n].vehicle for n in order.tolist()], return_index=True)[1]
        return np.isin(np.arange(len(order)), order[firsts])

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


def _require_files(samples: Sequence[Sample]) -> None:
    if missing := [str(sample.path) for sample in samples if not sample.path.is_file()]:
        raise FileNotFoundError(
            f"{len(missing)} of {len(samples)} images are missing: {', '.join(missing[:3])}"
            f"{', ...' if len(missing) > 3 else ''}. Restore them, or take them off the list."
        )
