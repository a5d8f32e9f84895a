"""Users' galleries hold these models' vectors. A new model needs a new name, never new values here."""

import json
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from benchmarks import footage
from tests.helpers import SAMPLES, cosines, tiny_checkpoint, unpack_samples
from vreid_infer import Embedder, Gallery, read_dataset
from vreid_infer.backends.loading import served_file
from vreid_infer.models.named import LARGE, SMALL, SMALL_1


def assert_released(model, sample, folder, cosine):
    unpack_samples(folder)
    released = json.loads((SAMPLES / sample).read_text())
    vectors = Embedder(model, "cpu").embed([folder / name for name in released])
    assert cosines(vectors, np.array(list(released.values()))).min() > cosine


def test_small_1_is_the_model_that_was_released(tmp_path):
    assert Embedder("small-1", "cpu").info.fingerprint == SMALL_1.fingerprint == "06d778b7c089883b"
    assert_released("small-1", "bundled-vectors.json", tmp_path, 0.9999)  # Retinex may round a pixel apart


def test_small_is_the_model_that_was_released(embedder, tmp_path):
    assert embedder.info.fingerprint == SMALL.fingerprint == "459763828534a51a"
    assert_released(SMALL.file, "small-vectors.json", tmp_path, 0.9999)
    assert_released("small", "small-vectors.json", tmp_path, 0.98)


def test_what_ships_is_small():
    assert LARGE.file.stat().st_size + LARGE.file.with_name("large-spreads.npz").stat().st_size <= 10e6
    assert SMALL.file.stat().st_size <= 25e6


def test_small_is_served_in_int8_on_a_cpu_and_in_16_bits_on_a_gpu(embedder, crops):
    for_gpu = Embedder(served_file(SMALL, on_gpu=True), "cpu")
    assert (embedder.info.precision, for_gpu.info.precision) == ("int8", "fp16")
    assert for_gpu.info.fingerprint == embedder.info.fingerprint
    assert cosines(for_gpu.embed(crops), Embedder(SMALL.file, "cpu").embed(crops)).min() > 0.999


def test_small_on_real_footage(embedder, real_data):
    assert read_dataset(real_data / "twocam").score(embedder.embed).mAP >= 0.95
    junction = footage.track_ends(footage.junction_ends(real_data / "junction"))
    assert junction(embedder.embed) > junction(Embedder("small-1", "cpu").embed) + 0.05


def test_a_name_pickles_as_a_name(tmp_path, monkeypatch):
    stored = pickle.dumps(Embedder("small-1", "cpu"))
    monkeypatch.chdir(tmp_path)
    assert pickle.loads(stored).info.fingerprint == SMALL_1.fingerprint
    assert str(SMALL_1.file).encode() not in stored


def test_a_run_of_the_same_name_comes_first_but_a_folder_of_crops_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("small").mkdir()
    assert Embedder("small", "cpu").info.fingerprint == SMALL.fingerprint
    tiny_checkpoint(Path("small/model.safetensors"))
    assert Embedder("small", "cpu").info.size == 48
    assert Embedder(device="cpu").info.fingerprint == SMALL.fingerprint


def test_a_mistyped_name_lists_the_names():
    with pytest.raises(FileNotFoundError, match="small or large"):
        Embedder("lrage")


def first_releases_gallery(crop, claimed):
    old = Embedder("small-1", "cpu")
    with Gallery("cars.gallery", old.info if claimed else None) as gallery:
        gallery.add(old.embed(crop), "first")
    with closing(sqlite3.connect("cars.gallery")) as db:
        db.execute("DROP VIEW made_by")


@pytest.mark.parametrize("claimed", [True, False])
def test_the_predecessors_gallery_works_with_the_same_commands(vreid, vehicles, claimed):
    first = vehicles / "000/20.jpg"
    first_releases_gallery(first, claimed)
    vreid("index", shutil.copytree(vehicles / "001", "more"), "-o", "cars.gallery")
    (found,) = json.loads(vreid("search", first, "--gallery", "cars.gallery", "--json").out)
    assert (found["matches"][0]["key"], found["matches"][0]["score"]) == ("first", pytest.approx(1, abs=1e-3))
    assert len(found["matches"]) == 5


def test_the_predecessors_vectors_work_with_the_same_commands(vreid, vehicles):
    pytest.importorskip("pyarrow")
    for stored in "v.npz", "v.parquet":
        vreid("embed", vehicles / "000", "--model", "small-1", "-o", stored)
    vreid("index", "v.parquet", "-o", "cars.gallery")
    for stored in "v.npz", "cars.gallery":
        (found,) = json.loads(vreid("search", vehicles / "000/20.jpg", "--gallery", stored, "--json").out)
        assert found["matches"][0]["score"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("claimed", [True, False])
def test_python_is_told_which_name_a_gallery_needs(embedder, crops, tmp_path, monkeypatch, claimed):
    monkeypatch.chdir(tmp_path)
    first_releases_gallery(crops[0], claimed)
    with pytest.raises(ValueError, match='"small-1"'):
        Gallery("cars.gallery", embedder.info)


def test_a_new_gallery_without_a_model_is_searched_with_the_default(vreid, embedder, crops):
    with Gallery("cars.gallery") as gallery:
        gallery.add(embedder.embed(crops[0]), "first")
    (found,) = json.loads(vreid("search", crops[0], "--gallery", "cars.gallery", "--json").out)
    assert found["matches"][0]["score"] == pytest.approx(1, abs=1e-3)


def test_a_named_model_is_exported_in_int8_without_calibration(vreid, embedder, crops):
    vreid("export", "small", "--precision", "int8", "-o", "m.onnx")
    np.testing.assert_allclose(Embedder("m.onnx", "cpu").embed(crops), embedder.embed(crops), atol=1e-5)
