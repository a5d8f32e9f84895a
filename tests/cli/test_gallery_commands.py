import json
import os
import shutil
from datetime import datetime
from pathlib import Path

import cv2
import pytest

from vreid_infer import Embedder, Gallery
from vreid_infer.ingest import indexing
from vreid_infer.models.named import SMALL
from vreid_infer.reports.drawing import draw_vehicle


@pytest.fixture
def folder(vehicles, tmp_path):
    return Path(shutil.copytree(vehicles, tmp_path / "crops"))


def first_match(vreid, *arguments):
    return json.loads(vreid("search", *arguments, "--gallery", "g", "--json").out)[0]["matches"][0]


def test_index_follows_its_folder(vreid, folder):
    assert vreid("index", folder, "-o", "g").out.startswith("48 added, 0 replaced, 0 unchanged")
    shutil.copy(folder / "001/20.jpg", folder / "000/20.jpg")
    (folder / "001/20.jpg").unlink()
    (folder / "empty.jpg").touch()
    out, err = vreid("index", "crops", "-o", "g")
    assert out.startswith("0 added, 0 replaced, 46 unchanged, 1 unreadable, 0 removed, 1 moved, 1 kept")
    assert "empty.jpg" in err
    assert vreid("index", folder, "-o", "g", "--prune").out.endswith("1 removed; the gallery holds 47\n")
    match = first_match(vreid, folder / "000/20.jpg")
    assert match["key"] == str(folder / "000/20.jpg") and match["score"] > 0.9999


def test_index_resumes_after_an_interrupt(vreid, folder, monkeypatch):
    monkeypatch.setattr(indexing, "COMMIT_EVERY", 10)
    embed, calls = Embedder.embed, []

    def interrupted(*arguments, **options):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return embed(*arguments, **options)

    monkeypatch.setattr(Embedder, "embed", interrupted)
    vreid("index", folder, "-o", "g", status=130)
    assert vreid("index", folder, "-o", "g").out.startswith("28 added, 0 replaced, 20 unchanged")


def test_search_filters_by_camera_and_time(vreid, folder, checkpoint):
    moment = datetime(2020, 5, 1, 18).timestamp()
    os.utime(folder / "002/50.jpg", (moment, moment))
    for name, camera in ("001", "north"), ("002", "south"):
        vreid("index", folder / name, "-o", "g", "--camera", camera)
    query = folder / "001/20.jpg"
    assert first_match(vreid, query, "--camera", "south", "--rerank")["camera"] == "south"
    assert first_match(vreid, folder / "001", "--pool", "--until", "2020-05-01")["time"] == moment
    assert "Use that model" in vreid("search", query, "--gallery", "g", "--model", checkpoint, status=1).err


@pytest.mark.reported("openvinotoolkit/open_model_zoo#2243", "layumi/Person_reID_baseline_pytorch#201")
def test_calibrate_then_no_match(vreid, tmp_path):
    for n in range(41):
        (tmp_path / "cars" / str(n)).mkdir(parents=True)
        for heading in 30, 34:
            cv2.imwrite(f"cars/{n}/{heading}.jpg", draw_vehicle(n, heading))
    shutil.move("cars/40", "stranger")
    vreid("index", "cars/1", "-o", "g")
    result = json.loads(vreid("calibrate", "cars", "--gallery", "g", "-o", "m.onnx", "--json").out)
    assert result["gallery_size"] == 2 and result["true_pairs"] > 0.9
    for options in ("--gallery", "g"), ("--gallery", "cars/1", "--model", "m.onnx"):
        assert "no match" in vreid("search", "stranger/30.jpg", *options).out
        assert "no match" not in vreid("search", "cars/1/30.jpg", *options).out
    with Gallery("g", Embedder("m.onnx").info) as gallery:
        assert gallery.search([1] * SMALL.dim).threshold == result["threshold"]
    vreid("calibrate", "--clear", "--gallery", "g", "--model", "m.onnx", "-o", "m.onnx", "--overwrite")
    with Gallery("g", Embedder("m.onnx").info) as gallery:
        assert gallery.search([1] * SMALL.dim).threshold is None


def test_a_calibrated_checkpoint_passes_it_on(vreid, vehicles, checkpoint, monkeypatch):
    monkeypatch.setattr("vreid_infer.models.calibration.MIN_PAIRS", 200)
    command = "calibrate", vehicles, "--model", checkpoint, "-o", "c.safetensors"
    assert "no true pair reaches" in vreid(*command, "--gallery-size", 10**6, status=1).err
    assert not os.path.exists("c.safetensors")
    vreid(*command, "--false-match-rate", 0.3, "--gallery-size", 1)
    before, after = Embedder(checkpoint).info, Embedder("c.safetensors").info
    assert after.calibration and after.fingerprint == before.fingerprint
