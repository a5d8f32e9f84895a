"""Checks a run's data before it starts, and scores the model on the images that can be read."""

import sys
from dataclasses import replace
from functools import partial

from tqdm import tqdm

from vreid_infer.backends.pipeline import embed_all
from vreid_infer.backends.protocol import Backend
from vreid_infer.datasets.dataset import Dataset
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.folders import unreadable_among
from vreid_infer.retrieval.metrics import Metrics
from vreid_infer.support.errors import InputError
from vreid_infer.support.text import printable


def usable(data: Dataset, reporting: bool) -> Dataset:
    """The data set without its unreadable images, once it is known that its validation can be scored."""
    _require_scorable(data)  # first too, since decoding every image takes a while
    data = _without_unreadable(data, reporting)
    _require_scorable(data)
    return data


def validate(data: Dataset, backend: Backend) -> Metrics | None:
    """Score a model, without any images that have become unreadable. None if too few are left."""
    try:
        return data.score(partial(embed_all, backend))
    except ImageError:
        rest = _without_unreadable(replace(data, train=()), reporting=True)
    return rest.score(partial(embed_all, backend)) if rest.can_be_scored() else None


def report(line: str) -> None:
    """Print a line on standard error, above any progress bar."""
    tqdm.write(printable(line), file=sys.stderr)


def _without_unreadable(data: Dataset, reporting: bool) -> Dataset:
    unreadable = unreadable_among(list(dict.fromkeys(sample.path for sample in data.samples())))
    for message in unreadable.values() if reporting else ():
        report(f"skipped, unreadable: {message}")
    return data.without(lambda sample: sample.path in unreadable)


def _require_scorable(data: Dataset) -> None:
    if data.query and not data.can_be_scored():
        raise InputError(
            "no query has a true match in the gallery, so the run could not be validated. Check that both "
            "sides use the same ids, and that a vehicle is seen by more than one camera."
        )
