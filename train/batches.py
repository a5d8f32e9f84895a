"""Identity-balanced training batches. Each depends on the seed and its step number alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from vreid_infer.datasets.dataset import Sample, by_vehicle
from vreid_infer.models.record import ModelInfo
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.errors import InputError
from vreid_infer.train import augment
from vreid_infer.train.settings import Recipe
from vreid_infer.train.validation import report


class Batch(NamedTuple):
    """The (N, size, size, 3) uint8 RGB pictures of one step, and their N vehicle numbers."""

    pixels: list[Tensor]  # the same pictures as each model takes them: the student, then any teacher
    labels: Tensor  # repainted vehicles have labels from `classes` up


class Batches(torch.utils.data.Dataset[Batch]):
    """Item n is the batch of step n: `batch_images` pictures of each of `batch_vehicles` vehicles."""

    def __init__(self, samples: Sequence[Sample], models: Sequence[ModelInfo], recipe: Recipe) -> None:
        self.vehicles = [sorted(s.path for s in seen) for _, seen in sorted(by_vehicle(samples).items())]
        self.classes = len(self.vehicles)
        if self.classes < 2:
            raise InputError(f"expected training images of at least two vehicles, got {self.classes}")
        self._reported: set[Path] = set()
        self.models = models
        self.recipe = recipe
        self.repainted = int(recipe.repaint * recipe.batch_vehicles)
        self.real = min(recipe.batch_vehicles - self.repainted, self.classes)
        self.steps_per_epoch = max(1, round(len(samples) / (self.real * recipe.batch_images)))

    def __getitem__(self, step: int) -> Batch:
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, 0, step])
        # Every vehicle comes once in a round, but for the few that do not fill a batch.
        round_number, place = divmod(step, self.classes // self.real)
        chosen = _shuffled(self.classes, recipe.seed, round_number)[place * self.real :][: self.real]
        labels = [*chosen, *range(self.classes, self.classes + self.repainted)]
        pictures = []
        for slot in range(len(labels)):
            paths = self.vehicles[chosen[slot % self.real]]
            paint = int(rng.integers(2**32)) if slot >= self.real else None
            for index in np.resize(rng.permutation(len(paths)), recipe.batch_images):
                pictures.append(self._augment(self._resized(paths, int(index)), paint, rng))
        pixels = [torch.from_numpy(prepare_batch(pictures, info, "rgb")) for info in self.models]
        return Batch(pixels, torch.tensor(labels).repeat_interleave(recipe.batch_images))

    def _resized(self, paths: list[Path], index: int) -> Pixels:
        """One of a vehicle's images or, if it has become unreadable during the run, the next that is not."""
        plain = replace(self.models[0], size=max(info.size for info in self.models), retinex=None)
        *candidates, last = paths[index:] + paths[:index]
        for path in candidates:
            try:
                return prepare_batch([path], plain)[0, :]
            except ImageError as error:
                if path not in self._reported:
                    self._reported.add(path)
                    report(f"skipped, unreadable: {error}")
        return prepare_batch([last], plain)[0, :]

    def _augment(self, image: Pixels, paint: int | None, rng: Generator) -> Pixels:
        """Runs between the resize and Retinex, so that Retinex meets the changed light."""
        if paint is not None:
            image = augment.repaint(image, np.random.default_rng(paint))
        if self.recipe.distort:
            image = augment.distort(image, rng, self.recipe.distort)
        if rng.random() < self.recipe.erase:
            augment.erase(image, rng)
        return image[:, ::-1] if self.recipe.flip and rng.random() < 0.5 else image


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, round_number: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, 1, round_number]).permutation(count)
