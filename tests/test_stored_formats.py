"""Every release must open what earlier ones wrote. Add an archive for a new version; never change one."""

import io
import json
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.helpers import TINY_FLAGS, unpack_samples
from vreid_infer import Embedder, Gallery
from vreid_infer.ingest.vector_file import read_vectors
from vreid_infer.models.engine_file import Platform, read_engine
from vreid_infer.train.models.checkpoint import load_checkpoint

FILES = [f"crops/{vehicle}/{heading}.png" for vehicle in range(6) for heading in (20, 50)]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Unpacks the samples into the working folder, and gives each model's vectors as they were."""
    unpack_samples(tmp_path)
    monkeypatch.chdir(tmp_path)
    vectors = {name: np.array(rows) for name, rows in json.loads(Path("vectors.json").read_text()).items()}
    return vectors | {"sdlau.onnx": vectors["sdlau.safetensors"]}


@pytest.mark.parametrize("model", ["sdlau.safetensors", "lfasm.safetensors", "sdlau.onnx", "imported.onnx"])
def test_models_give_the_vectors_that_they_gave(stored, model):
    assert (Embedder(model, "cpu").embed(FILES) * stored[model]).sum(1).min() > 0.9995


def test_a_calibration_and_an_engines_record():
    info, engine = Embedder("sdlau.onnx", "cpu").info, read_engine(Path("sdlau.engine"))
    assert info.calibration.threshold(12) == pytest.approx(0.708951)
    assert (engine.platform, engine.max_batch) == (Platform("Orin", "sm_87", "10.3.0"), 8)
    assert (engine.info.fingerprint, engine.info.precision) == (info.fingerprint, "fp16")


def test_a_gallery(stored):
    with Gallery("cars.gallery", Embedder("sdlau.safetensors", "cpu").info) as gallery:
        times = [None, *(100.5 + n for n in range(1, 12))]
        stamps = [f"s{n}" for n in range(12)]
        assert gallery.items() == list(zip(FILES, ["north", "süd", None] * 4, times, stamps, strict=True))
        hits = gallery.search(stored["sdlau.onnx"], 1)
        assert hits.matches == [[file] for file in FILES] and hits.threshold == pytest.approx(0.574010)
        assert gallery.search(stored["sdlau.onnx"][1], cameras="süd", until=102).keys == [[FILES[1]]]
        assert Image.open(io.BytesIO(gallery.thumbnail(FILES[0]))).size == (32, 24)
        gallery.add(stored["sdlau.onnx"][0], "new")
        assert gallery.search(stored["sdlau.onnx"][0], 2).keys[0] in ([FILES[0], "new"], ["new", FILES[0]])


def test_a_gallery_of_format_2(embedder):
    unpack_samples(".", version=2)
    with Gallery("street.gallery", embedder.info) as gallery:
        track, van = gallery.sightings(["/clips/north.avi#1", "van 1"])
        assert astuple(track)[1:] == (
            "north",
            2000.6,
            2002.9,
            None,
            "/clips/north.avi",
            6,
            (26.0, 24.0, 118.0, 96.0),
            False,
        )
        assert embedder.embed(gallery.crops(track.key)[0]) @ gallery.vectors(track.key)[0] > 0.95
        hits = gallery.search(gallery.vectors(van.key), 2, cameras="south", seen_by="north")
        assert hits.names == [["van", None]] and hits.threshold == pytest.approx(0.7107, abs=1e-4)
        assert (gallery.info().expired_before, len(gallery)) == (1000, 44)
        with gallery.records() as records:
            assert records.expired_of("0" * 32) == 1


def test_vector_files(stored, vreid):
    keys, vectors = read_vectors("vectors.npz", Embedder("sdlau.onnx", "cpu").info)
    assert keys == FILES
    np.testing.assert_allclose(vectors, stored["sdlau.onnx"], atol=1e-4)
    pytest.importorskip("pyarrow")
    vreid("index", "vectors.parquet", "-o", "g", "--model", "sdlau.onnx")
    with Gallery("g") as gallery:
        assert gallery.search(vectors, 1).keys == [[file] for file in FILES]


def test_an_unfinished_run_resumes(vreid):
    flags = "--dim 16 --epochs 2 --validate-every 1 --batch-vehicles 2 --batch-images 2 --out run --resume"
    progress = vreid("train", "crops", *TINY_FLAGS, *flags.split()).err
    assert "epoch 1/" not in progress and load_checkpoint("run").info.provenance["steps"] == 4
