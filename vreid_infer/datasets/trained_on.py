"""Lets a model's record tell which vehicles it was trained on, so that they are not scored. It names none."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from vreid_infer.datasets.dataset import Dataset, Sample, by_vehicle
from vreid_infer.models.record import ModelInfo
from vreid_infer.support.errors import InputError

PROVENANCE_KEY = "trained_on"
DIGITS = 10  # of each vehicle's mark
MAX_MARKED = 20_000  # vehicles; sets beyond it come with a split of their own


def marks_for(samples: Iterable[Sample], *teachers: ModelInfo) -> str:
    """What to store under `PROVENANCE_KEY` for a model that learns from these images and these models."""
    vehicles = by_vehicle(samples).values()
    marks = {_mark(seen[0]) for seen in vehicles} if len(vehicles) <= MAX_MARKED else set()
    return "".join(sorted(marks.union(*map(_marks_in, teachers))))


def held_out(data: Dataset, model: ModelInfo) -> Dataset:
    """The data set ready to `score`, without the vehicles that the model was trained on."""
    whole = data.for_evaluation()
    trained = _trained_vehicles(data, whole, model)
    if not trained:
        return whole
    rest = whole.without(lambda sample: sample.vehicle in trained)
    if len(by_vehicle(rest.query)) < 2:
        raise InputError(
            f"the model was trained on {len(trained)} of these vehicles, which leaves too few to score. "
            "Pass vehicles that it has not seen."
        )
    return replace(
        rest, name=f"{whole.name}, without the {len(trained)} vehicles that the model was trained on"
    )


def _trained_vehicles(data: Dataset, whole: Dataset, model: ModelInfo) -> set[str]:
    if marks := _marks_in(model):
        return {sample.vehicle for sample in (*whole.query, *whole.gallery) if _mark(sample) in marks}
    # A record without marks has only the size of its training set, and what is held out is always the same.
    images = model.provenance.get("images")
    if data.query or not isinstance(images, int) or images > len(data.samples()):
        return set()
    train = data.for_training().train
    vehicles = set(by_vehicle(train))
    return vehicles if (len(train), len(vehicles)) == (images, model.provenance.get("vehicles")) else set()


def _marks_in(model: ModelInfo) -> set[str]:
    text = str(model.provenance.get(PROVENANCE_KEY, ""))
    return {text[start : start + DIGITS] for start in range(0, len(text), DIGITS)}


def _mark(sample: Sample) -> str:
    """A hash of the id with the name and size of one image. It holds when the folder moves or grows."""
    described = ascii((sample.vehicle, sample.path.name, sample.path.stat().st_size))
    return hashlib.sha256(described.encode()).hexdigest()[:DIGITS]
