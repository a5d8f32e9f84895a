"""Labelled images, their division into training, query and gallery sets, and how they are scored."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vreid_infer.retrieval.metrics import AveragePrecision, Metrics, average, evaluate
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.errors import InputError

MAX_LISTED = 4_000_000  # images in a manifest or a benchmark's list
FEW_VEHICLES = 20
HELD_OUT_SHARE = 0.1
MIN_HELD_OUT = 2  # vehicles; as many again must remain to train on
SAME_CAMERA_RULE = "a vehicle's images from the query's own camera are ignored"
SAME_FILE_RULE = "a query does not match its own file"


@dataclass(frozen=True, slots=True)
class Sample:
    """One labelled image: its file, the id of its vehicle, and its camera if that is known."""

    path: Path
    vehicle: str
    camera: str | None = None


@dataclass(frozen=True)
class Dataset:
    """Labelled images, as `read_dataset` finds them. No image is opened until it is embedded.

    Attributes:
        train: The images to train on.
        query: The images to search for.
        gallery: The images to search among.
        unsplit: The images for which the source names no split, such as a folder's.
        name: What a report calls the queries and the gallery.
        draws: If not 0, `query` is the whole test set, and this many galleries are drawn from it.

    Example:
        metrics = read_dataset("manifest.csv").for_evaluation().score(Embedder().embed)
    """

    train: Sequence[Sample] = ()
    query: Sequence[Sample] = ()
    gallery: Sequence[Sample] = ()
    unsplit: Sequence[Sample] = ()
    name: str = "the listed queries and gallery"
    draws: int = 0

    @property
    def protocol(self) -> str:
        """The rule by which `score` pairs queries with gallery images, in words."""
        if self.draws:
            return (
                f"{self.name}: one random gallery image a vehicle, the rest query; mean of {self.draws} draws"
            )
        return f"{self.name}: {SAME_CAMERA_RULE if self._has_cameras() else SAME_FILE_RULE}"

    @property
    def cautions(self) -> list[str]:
        """Sentences on why `score` may be higher than what the model achieves across real cameras."""
        scored = [*self.query, *self.gallery]
        vehicles = by_vehicle(scored).keys()
        cautions = []
        if not self._has_cameras() or not all(sample.camera for sample in scored):
            cautions.append(
                "Without each image's camera, a match may be a neighbouring frame of its query, and the "
                "score across cameras may be far lower. Give the cameras in a manifest."
            )
        if len(vehicles) < FEW_VEHICLES:
            cautions.append(f"There are only {len(vehicles)} vehicles to tell apart, which is easy.")
        if shared := vehicles & by_vehicle(self.train).keys():
            cautions.append(f"{len(shared)} of the ids are also among the training images.")
        return cautions

    def without(self, is_unwanted: Callable[[Sample], bool]) -> "Dataset":
        """A copy that lacks some images.

        Args:
            is_unwanted: Tells whether to leave a `Sample` out.
        """
        splits = self.train, self.query, self.gallery, self.unsplit
        train, query, gallery, unsplit = (list(filterfalse(is_unwanted, split)) for split in splits)
        return replace(self, train=train, query=query, gallery=gallery, unsplit=unsplit)

    def can_be_scored(self) -> bool:
        """Whether any query has a true match under this data set's protocol."""
        if self.draws:
            return len(by_vehicle(self.query)) < len(self.query)
        query_cameras, gallery_cameras = self.cameras()
        seen_by = defaultdict(set)
        for sample, camera in zip(self.gallery, gallery_cameras, strict=True):
            seen_by[sample.vehicle].add(camera)
        queries = zip(self.query, query_cameras, strict=True)
        return any(seen_by[sample.vehicle] - {camera} for sample, camera in queries)

    def samples(self) -> list[Sample]:
        """The images of every split, in one list."""
        return [*self.train, *self.query, *self.gallery, *self.unsplit]

    def for_training(self) -> "Dataset":
        """A copy that trains on the unsplit images too, and has queries to validate on.

        If none are named, a fixed tenth of the vehicles is held out. A missing file is an error.
        """
        _require_files(self.samples())
        train = [*self.train, *self.unsplit]
        matchable = sorted(name for name, seen in by_vehicle(train).items() if len(seen) > 1)
        if self.query or len(matchable) < 2 * MIN_HELD_OUT:
            return replace(self, train=train, unsplit=())
        count = max(MIN_HELD_OUT, round(HELD_OUT_SHARE * len(matchable)))
        held_out = set(random.Random(0).sample(matchable, count))
        unseen = [sample for sample in train if sample.vehicle in held_out]
        validation = _first_images_as_queries(unseen)
        if not validation.can_be_scored():  # each of them was seen by one camera only
            validation = _first_images_as_queries(replace(sample, camera=None) for sample in unseen)
        return replace(validation, train=[sample for sample in train if sample.vehicle not in held_out])

    def with_queries(self) -> "Dataset":
        """The data set itself if it names queries. Otherwise each vehicle's first image becomes one."""
        return self if self.query else _first_images_as_queries(self.unsplit)

    def for_evaluation(self) -> "Dataset":
        """The data set with queries and a gallery, ready for `score`.

        If none are named, each vehicle's first image is its query. A missing file is an error.
        """
        data = self.with_queries()
        if not data.query:
            raise InputError(
                "nothing to evaluate: expected query and gallery rows, or unsplit data in which "
                "a vehicle has at least two images"
            )
        if len(by_vehicle([*data.query, *data.gallery])) < 2:
            raise InputError("expected at least two vehicles to tell apart, got one. Check the ids.")
        _require_files([*data.query, *data.gallery])
        return data

    def score(self, embed: Callable[[list[Path]], Vectors]) -> Metrics:
        """Measure mAP and Rank-k of a function from N paths to (N, D) vectors, such as `Embedder.embed`."""
        return self.evaluate(*self.embed(embed))

    def embed(self, embed: Callable[[list[Path]], Vectors]) -> tuple[Vectors, Vectors]:
        """The (Q, D) query and (G, D) gallery vectors from `embed`. A file on both sides is embedded once."""
        files = [sample.path for sample in self.gallery]
        rows = {path: row for row, path in enumerate(files)}
        for sample in self.query:
            if sample.path not in rows:
                rows[sample.path] = len(files)
                files.append(sample.path)
        vectors = embed(files)
        query_rows = [rows[sample.path] for sample in self.query]
        return vectors[query_rows], vectors[: len(self.gallery)]

    def evaluate(
        self, query: Vectors, gallery: Vectors, ap: AveragePrecision = "mean", rerank: bool = False
    ) -> Metrics:
        """Score the (Q, D) query and (G, D) gallery vectors of `embed` by this data set's protocol."""
        query_ids = np.array([sample.vehicle for sample in self.query])
        gallery_ids = np.array([sample.vehicle for sample in self.gallery])
        if not self.draws:
            return evaluate(query, gallery, query_ids, gallery_ids, *self.cameras(), ap, rerank=rerank)
        results = []
        for seed in range(self.draws):
            drawn = self.drawn(seed)
            sides = query[~drawn], query[drawn], query_ids[~drawn], query_ids[drawn]
            results.append(evaluate(*sides, ap=ap, rerank=rerank))
        return average(results)

    def cameras(self) -> tuple[list[int], list[int]]:
        """A camera number for each query and each gallery image. Without a camera, each file is its own.

        For this library's own use.
        """
        has_cameras = self._has_cameras()
        numbers: dict[object, int] = {}

        def number_of(sample: Sample) -> int:
            camera = sample.camera if has_cameras and sample.camera else sample.path
            return numbers.setdefault(camera, len(numbers))

        return list(map(number_of, self.query)), list(map(number_of, self.gallery))

    def drawn(self, seed: int) -> NDArray[np.bool_]:
        """A mask over `query` of the images that make up the gallery of one draw: one for each vehicle.

        For this library's own use.
        """
        order = np.random.default_rng(seed).permutation(len(self.query))
        _, firsts = np.unique([self.query[n].vehicle for n in order.tolist()], return_index=True)
        return np.isin(np.arange(len(order)), order[firsts])

    def _has_cameras(self) -> bool:
        """Footage of a single camera has no cross-camera matches, so it counts as having none."""
        return len({sample.camera for sample in (*self.query, *self.gallery)} - {None}) > 1


def by_vehicle(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    """The samples of each vehicle id, in the order given."""
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.vehicle].append(sample)
    return dict(groups)


def _first_images_as_queries(samples: Iterable[Sample]) -> Dataset:
    query = []
    gallery = []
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
