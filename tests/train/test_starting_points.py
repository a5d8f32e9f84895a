"""Training from named models and from tracks, and the choice of a recipe."""

from pathlib import Path

import pytest
import torch

from tests.helpers import TINY_FLAGS, cosines, drawn_batch, film
from vreid_infer import Dataset, Embedder, Sample
from vreid_infer.models.named import SMALL, SMALL_1
from vreid_infer.train.models.checkpoint import load_checkpoint
from vreid_infer.train.models.norms import settle_norms
from vreid_infer.train.recipes import choose_recipe

BRIEF = "--max-steps", 2, "--batch-vehicles", 4, "--device", "cpu", "--out", "run"


@pytest.mark.parametrize("named", [SMALL, SMALL_1], ids=lambda named: named.name)
def test_a_named_model_is_read_back_and_survives_its_first_batch(named, crops):
    network = load_checkpoint(named.name)
    pixels = drawn_batch(network, 16)
    with torch.no_grad():
        expected = network(pixels)
        settle_norms(network, pixels)
        assert cosines(network(pixels), expected).min() > 0.9999
        for module in network.modules():
            module.training = isinstance(module, torch.nn.BatchNorm2d)
        assert cosines(network(pixels), expected).min() > 0.99


def test_fine_tuning_small_starts_from_it(vreid, vehicles, crops):
    assert "--recipe tune" in vreid("train", vehicles, "--init", "small", *BRIEF).err
    tuned = Embedder("run", "cpu")
    assert tuned.info.provenance["start"] == SMALL.fingerprint != tuned.info.fingerprint
    assert cosines(tuned.embed(crops), Embedder(SMALL.file, "cpu").embed(crops)).mean() > 0.9


def test_small_teaches(vreid, vehicles):
    vreid("train", vehicles, *TINY_FLAGS, "--teacher", "small", *BRIEF)
    assert load_checkpoint("run").info.provenance["teacher"] == SMALL.fingerprint


def test_a_finished_export_is_no_starting_point(vreid, vehicles):
    assert "Start from its source" in vreid("train", vehicles, "--init", SMALL.cpu_file, *BRIEF, status=1).err


def test_videos_with_tracks_are_training_data(vreid):
    Path("clips").mkdir()
    for number in range(5):
        film(f"clips/{number}", (2 * number, 2 * number + 1))
    vreid("train", "clips", *TINY_FLAGS, *BRIEF)
    assert load_checkpoint("run").info.provenance["vehicles"] == 8  # and two are held out


@pytest.mark.parametrize(
    ("vehicles", "on_gpu", "transformer", "tuning", "expected"),
    [
        (600, True, False, False, "modern"),
        (600, True, True, False, "transformer"),
        (600, False, False, False, "small"),
        (600, False, True, False, "frozen"),
        (100, True, False, False, "small"),
        (100, True, False, True, "tune"),
    ],
)
def test_the_recipe_suits_the_data_and_the_device(vehicles, on_gpu, transformer, tuning, expected):
    data = Dataset(train=[Sample(Path(f"{n}.jpg"), str(n // 20)) for n in range(20 * vehicles)])
    name, reason = choose_recipe(data, on_gpu, transformer, tuning)
    assert name == expected and f"{vehicles} vehicles" in reason
