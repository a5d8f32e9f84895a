import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.axes import Axes
from PIL import Image

from tests.helpers import TINY_FLAGS
from vreid_infer import Calibration
from vreid_infer.export.stored_record import copy_with_calibration
from vreid_infer.models.named import SMALL
from vreid_infer.train.inference.explain import correspondences


def test_search_a_folder_or_its_stored_vectors(vreid, vehicles, embedder):
    query = vehicles / "005" / "35.jpg"
    vreid("embed", vehicles, "-o", "all.npz")
    stored = np.load("all.npz")
    np.testing.assert_allclose(stored["vectors"], embedder.embed(stored["keys"]), atol=1e-6)
    for gallery in vehicles, "all.npz":
        (result,) = json.loads(vreid("search", query, "--gallery", gallery, "-k", 3, "--json").out)
        assert result["query"] == result["matches"][0]["key"] == str(query)
        assert ["005" in match["key"] for match in result["matches"]] == [True] * 3
    assert len(vreid("search", query, "--gallery", "all.npz").out.splitlines()) == 11


def test_another_models_vectors_are_refused(vreid, vehicles, checkpoint):
    vreid("embed", vehicles / "000", "-o", "other.npz", "--model", checkpoint)
    assert "made by the model" in vreid("search", vehicles / "000", "--gallery", "other.npz", status=1).err


def test_unreadable_files_and_odd_names(vreid, vehicles, tmp_path):
    shutil.copy(vehicles / "000" / "20.jpg", tmp_path / "\x1b[2Jcar.jpg")
    (tmp_path / "empty.jpg").touch()
    assert "empty.jpg" in vreid("embed", ".", "-o", "out.npz", status=1).err
    assert not (tmp_path / "out.npz").exists()
    found = vreid("search", vehicles / "000" / "20.jpg", "--gallery", ".", "--skip-unreadable")
    assert "empty.jpg" in found.err and "\\x1b[2Jcar.jpg" in found.out


@pytest.mark.reported("JDAI-CV/fast-reid#18")
def test_eval_names_its_protocol(vreid, vehicles):
    report = json.loads(vreid("eval", vehicles, "--json").out)
    assert (report["queries"], report["gallery"]) == (12, 36) and report["mAP"] > 0.8
    text = vreid("eval", vehicles, "--ap", "trapezoid").out
    assert "Protocol: each vehicle's first image" in text and "AP: trapezoid" in text


def test_demo(vreid):
    assert int(vreid("demo", "-o", "demo.png").out.splitlines()[-1].split()[0]) >= 5
    assert Image.open("demo.png").width > 500


def test_train_export_eval(vreid, vehicles):
    trained = vreid("train", vehicles, *TINY_FLAGS, "--max-steps", 3, "--no-stripes", "--out", "run")
    assert trained.out == "" and "mAP" in trained.err
    vreid("export", "run", "-o", "m.onnx")
    exported, source = (
        vreid("eval", vehicles, "--model", m).out for m in ("m.onnx", "run/model.safetensors")
    )
    assert exported == source


def test_explain(vreid, vehicles, checkpoint):
    pair = vehicles / "001" / "20.jpg", vehicles / "001" / "35.jpg"
    vreid("explain", pair[0], "-o", "one.png")
    vreid("explain", *pair, "-o", "two.png", "--model", checkpoint)
    assert Image.open("two.png").height > 3 * Image.open("one.png").height


def test_explain_draws_sure_lines_only_for_a_calibrated_match(vreid, vehicles, monkeypatch):
    styles = []
    monkeypatch.setattr(Axes, "plot", lambda axes, x, y, style, **looks: styles.append(style))
    copy_with_calibration(SMALL.file, Path("sure.onnx"), Calibration(0.01, (1.0, 1e-3), (0.9, 0.9), 0.0))
    for other, model, expected in (
        ("002", [], set()),
        ("001", [], {":"}),
        ("001", ["--model", "sure.onnx"], {"o-"}),
    ):
        styles.clear()
        vreid("explain", vehicles / "001/20.jpg", vehicles / other / "35.jpg", "-o", "why.png", *model)
        assert set(styles) == expected


def test_correspondences_find_a_shift():
    maps = np.random.default_rng(0).normal(size=(32, 8, 8))
    pairs = correspondences(np.stack([maps, np.roll(maps, 2, axis=2)]))
    np.testing.assert_allclose((pairs[:, 1] - pairs[:, 0]) % 1, [[0.25, 0]] * 15)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("search nowhere.jpg --gallery DATA", "nowhere.jpg"),
        ("search DATA --gallery .", "found none"),
        ("search DATA --gallery DATA -k 0", "from 1 up"),
        ("embed DATA -o photo.jpg", ".npz"),
        ("eval DATA --model nowhere.onnx", "nowhere.onnx"),
        ("eval DATA --subset large", "subsets"),
        ("export nowhere.safetensors -o m.onnx", "nowhere.safetensors"),
        ("train DATA --out run --no-ptn", "no part 'ptn'"),
        ("train DATA --out run --epochs 0", "epochs"),
        ("train DATA --out run --device cuda:99", "cuda:99"),
        ("train DATA --out run --recipe small --workers -1", "workers"),
        ("embed DATA -o v.parquet --ray --model nowhere.onnx", "nowhere.onnx"),
    ],
)
def test_a_mistake_is_one_line(vreid, vehicles, arguments, cause):
    words = [vehicles if word == "DATA" else word for word in arguments.split()]
    out, err = vreid(*words, status=2 if "-k" in words else 1)
    assert out == "" and cause in err and len(err.splitlines()) == 1
