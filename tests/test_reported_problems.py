"""Problems that users reported to other projects. Tests in other files carry the same marker."""

import ast
import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

import vreid_infer
from tests.helpers import clustered, fastreid_tensors
from vreid_infer import Embedder, Gallery, evaluate, rerank
from vreid_infer.export.convert import export
from vreid_infer.models.named import SMALL
from vreid_infer.train import losses

reported = pytest.mark.reported


@reported("JDAI-CV/fast-reid#177", "JDAI-CV/fast-reid#465")
@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt", "boxmot", "ultralytics"])
def test_no_export_normalises_twice(target, crops, tmp_path):
    export(SMALL.file, tmp_path / "m.onnx", target=target, precision="fp32", crops=crops[:2])
    vectors = Embedder(tmp_path / "m.onnx", "cpu").embed(crops[::4])
    assert np.median(vectors @ vectors.T) < 0.8
    assert (vectors * Embedder(SMALL.file, "cpu").embed(crops[::4])).sum(1).min() > 0.9999


@reported("JDAI-CV/fast-reid#488")
def test_an_export_reports_its_worst_crop(vreid, vehicles):
    assert (
        "on 4 crops: mean 1.00000, worst 1.00000"
        in vreid("export", "-o", "m.onnx", "--calibration", vehicles / "000").err
    )


@reported("KaiyangZhou/deep-person-reid#455", "michuanhaohao/reid-strong-baseline#212")
def test_reranking_holds_no_square_matrix():
    rows, _ = clustered(np.random.default_rng(0), 15_000, 32, 1500)
    tracemalloc.start()
    try:
        rerank(rows[:100], rows[100:])
        assert tracemalloc.get_traced_memory()[1] < len(rows) ** 2  # a quarter of one in float32
    finally:
        tracemalloc.stop()


@reported("zhunzhong07/person-re-ranking#17")
def test_reranking_is_off_unless_asked_for(vreid, vehicles):
    rows, ids = clustered(np.random.default_rng(0), 300, 16, 30, spread=1.5)
    gallery, sides = Gallery(), (rows[:50], rows[50:], ids[:50], ids[50:])
    gallery.add(rows[50:], map(str, range(250)))
    plain = np.argsort(-rows[:50] @ rows[50:].T)[:, :10]
    assert (
        gallery.search(rows[:50]).keys
        == plain.astype(str).tolist()
        != gallery.search(rows[:50], rerank=True).keys
    )
    assert evaluate(*sides).rank(1) == np.mean(ids[50:][plain[:, 0]] == ids[:50])
    assert "re-ranked" not in json.loads(vreid("eval", vehicles, "--json").out)["protocol"]


@reported("JDAI-CV/fast-reid#486", "JDAI-CV/fast-reid#689")
def test_a_classifier_is_dropped_quietly_but_a_missing_neck_is_not(vreid):
    tensors, command = (
        fastreid_tensors(),
        ("import", "t.pth", "--from", "fastreid", "--size", 64, "-o", "m.safetensors"),
    )
    torch.save({"model": {name: t for name, t in tensors.items() if "bottleneck" not in name}}, "t.pth")
    assert "missing, such as neck" in vreid(*command, status=1).err
    torch.save({"model": tensors}, "t.pth")
    assert (
        "heads.weight" in tensors
        and vreid(*command).err == "wrote m.safetensors: 64x64 input, 2048-d vectors\n"
    )


@reported("mikel-brostrom/boxmot#2153")
def test_the_input_size_never_comes_from_the_files_name(embedder, crops, tmp_path):
    renamed = Embedder(shutil.copy(SMALL.cpu_file, tmp_path / "osnet_market1501_256x128.onnx"), "cpu", 2)
    np.testing.assert_array_equal(renamed.embed(crops[0]), embedder.embed(crops[0]))


@reported("JDAI-CV/fast-reid#713")
def test_the_source_parses_as_python_3_10():
    files = [
        file
        for folder in ("", "train", "export")
        for file in (Path(vreid_infer.__file__).parent / folder).rglob("*.py")
    ]
    assert len([ast.parse(file.read_text(), feature_version=(3, 10)) for file in files]) > 100


@reported("JDAI-CV/fast-reid#111")
def test_arcface_stays_finite_at_its_centres():
    units, labels = torch.tensor([[1.0, 0], [0, -1.0]], requires_grad=True), torch.tensor([0, 1])
    logits = losses.arcface_logits(units, torch.eye(2), labels)
    torch.nn.functional.cross_entropy(logits, labels).backward()
    assert logits.isfinite().all() and units.grad.isfinite().all()
