"""`large` itself, with the trunk from the hub. Runs only if VREID_DOWNLOAD is set."""

import json
import pickle

import numpy as np
import onnx
import pytest

from benchmarks import footage
from tests.export.test_gpu_graphs import operators_of
from tests.helpers import TINY_FLAGS, cosines, needs_download
from tests.models.test_named_models import assert_released
from vreid_infer import Embedder, read_dataset
from vreid_infer.backends.loading import served_file
from vreid_infer.export.convert import export
from vreid_infer.export.engine import build_plan
from vreid_infer.models.named import LARGE, model_file
from vreid_infer.train.models.checkpoint import load_checkpoint

pytestmark = needs_download


@pytest.fixture(scope="module")
def large():
    return Embedder("large", "cpu")


def test_it_is_the_model_that_was_released(large, tmp_path):
    assert large.info.fingerprint == LARGE.fingerprint == "a6c8f2c1a04a3593"
    assert large.info.precision == "int8"
    assert_released(model_file("large"), "large-vectors.json", tmp_path, 0.9999)
    assert_released("large", "large-vectors.json", tmp_path, 0.98)


def test_it_knows_other_sides_and_keeps_up_with_the_first_model_elsewhere(large, real_data):
    assert footage.turntable(real_data / "turntable")(large.embed) >= 0.55
    first = Embedder("small-1", "cpu")
    junction = footage.track_ends(footage.junction_ends(real_data / "junction"))
    assert junction(large.embed) >= junction(first.embed)
    twocam = read_dataset(real_data / "twocam")
    one_query = 1 / len(twocam.query)  # it scores 98.5 beside 98.8, through one near tie
    assert twocam.score(large.embed).mAP >= twocam.score(first.embed).mAP - one_query


def test_a_vector_depends_on_neither_its_batch_nor_a_pickle(large, crops):
    alone = pickle.loads(pickle.dumps(large)).embed(crops[2])
    assert cosines(alone, large.embed(crops[:5])[2:3]) > 0.9999


def test_its_gallery_remembers_it(vreid, vehicles):
    vreid("index", vehicles / "000", "--model", "large", "-o", "cars.gallery")
    (found,) = json.loads(vreid("search", vehicles / "000/20.jpg", "--gallery", "cars.gallery", "--json").out)
    assert found["matches"][0]["score"] == pytest.approx(1, abs=1e-3)


def test_one_file_carries_it_to_a_device(vreid, large, crops, monkeypatch):
    vreid("export", "large", "--precision", "int8", "-o", "large.onnx")
    monkeypatch.setenv("XDG_CACHE_HOME", "empty")
    monkeypatch.setenv("VREID_TRUNK", "empty")
    np.testing.assert_allclose(
        Embedder("large.onnx", "cpu").embed(crops[:2]), large.embed(crops[:2]), atol=1e-5
    )


def test_a_gpus_form_computes_in_fp16(large, crops):
    for_gpu = Embedder(served_file(LARGE, on_gpu=True), "cpu")
    assert for_gpu.info.precision == "fp16"
    assert (
        cosines(for_gpu.embed(crops[:3]), Embedder(model_file("large"), "cpu").embed(crops[:3])).min() > 0.999
    )


@pytest.mark.parametrize(("precision", "share"), [("fp32", 1.01), ("fp16", 0.6), ("int8", 0.35)])
def test_tensorrt_rtx_builds_it(tmp_path, crops, precision, share):
    trt = pytest.importorskip("tensorrt_rtx")
    path = tmp_path / "large.onnx"
    export(
        "large",
        path,
        target="tensorrt",
        precision=precision,
        crops=crops[::6] if precision == "int8" else crops[:2],
    )
    assert path.stat().st_size < share * model_file("large").stat().st_size
    assert not operators_of(path) & {"Shape", "Range"}
    assert len(build_plan(trt, onnx.load(path), 8 if precision == "fp16" else 1)) > path.stat().st_size / 2


def test_it_teaches_and_is_a_starting_point(vreid, vehicles):
    brief = ["--max-steps", 1, "--batch-vehicles", 2, "--batch-images", 2, "--device", "cpu"]
    vreid("train", vehicles, *TINY_FLAGS, *brief, "--teacher", "large", "--out", "student")
    assert load_checkpoint("student").info.provenance["teacher"] == LARGE.fingerprint
    assert "--recipe frozen" in vreid("train", vehicles, *brief, "--init", "large", "--out", "tuned").err
    assert load_checkpoint("tuned").info.provenance["start"] == LARGE.fingerprint
