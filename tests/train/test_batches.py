from collections import Counter

import numpy as np
import pytest
import torch

from vreid_infer import ModelInfo, Retinex
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.train.batches import Batches
from vreid_infer.train.settings import Recipe

INFO = ModelInfo("sdlau", 48, 512, Retinex())


def batches(vehicles, models=(INFO,), **recipe):
    return Batches(read_dataset(vehicles).unsplit, models, Recipe(**recipe))


def test_balanced_and_covering(vehicles):
    source = batches(vehicles, batch_vehicles=4, batch_images=5)
    labels = [source[step].labels.tolist() for step in range(3)]
    assert all(list(Counter(batch).values()) == [5] * 4 for batch in labels)
    assert {label for batch in labels for label in batch} == set(range(12))


@pytest.mark.reported("JDAI-CV/fast-reid#363")
def test_training_sees_the_pixels_of_serving(vehicles):
    batch = batches(vehicles, flip=False, erase=0)[0]
    for pixels, label in zip(batch.pixels[0].numpy(), batch.labels, strict=True):
        served = prepare_batch(list((vehicles / f"{label:03}").iterdir()), INFO)
        assert any(np.array_equal(pixels, image) for image in served)


def test_a_batch_follows_from_seed_and_step(vehicles):
    first, again, other = (batches(vehicles, distort=1, repaint=0.5, seed=seed) for seed in (1, 1, 2))
    first[0]
    assert torch.equal(first[5].pixels[0], again[5].pixels[0])
    assert not torch.equal(first[5].pixels[0], other[5].pixels[0])
    assert first[5].labels[9:].tolist() == [12] * 3 + [13] * 3 + [14] * 3  # the repainted are new vehicles


def test_each_augmentation_changes_pictures(vehicles):
    plain = dict(flip=False, erase=0)
    expected = batches(vehicles, **plain)
    for change in dict(flip=True), dict(erase=1), dict(distort=1):
        source = batches(vehicles, **plain | change)
        # The first picture of a batch is chosen before any augmentation draws a number.
        assert any(not torch.equal(source[n].pixels[0][0], expected[n].pixels[0][0]) for n in range(6))


def test_a_teacher_gets_its_own_size(vehicles):
    batch = batches(vehicles, (INFO, ModelInfo("lfasm", 80, 64, None)))[0]
    assert [pixels.shape for pixels in batch.pixels] == [(18, 48, 48, 3), (18, 80, 80, 3)]
