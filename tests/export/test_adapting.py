import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import film, write_tracks
from vreid_infer import Embedder, read_dataset
from vreid_infer.export.adapting import adapt
from vreid_infer.export.convert import export
from vreid_infer.models.named import SMALL


@pytest.fixture(scope="module")
def tracks(tmp_path_factory):
    return write_tracks(tmp_path_factory.mktemp("tracks"), range(100))


def test_it_gains_on_other_tracks_without_torch(tracks, tmp_path):
    code = "import sys; sys.modules['torch'] = None; from vreid_infer.cli import main; sys.exit(main())"
    printed = subprocess.check_output(
        [sys.executable, "-c", code, "adapt", tracks, "-o", tmp_path / "m.onnx"]
    )
    assert b"25 tracks kept aside" in printed and b"before" in printed
    others = read_dataset(write_tracks(tmp_path / "others", range(100, 160), (0, 90))).for_evaluation()
    before, after = Embedder(device="cpu"), Embedder(tmp_path / "m.onnx", "cpu")
    assert others.score(after.embed).mAP > others.score(before.embed).mAP + 0.05
    assert after.info.precision == "int8"
    assert after.info.provenance["adapted_from"] == SMALL.fingerprint != after.info.fingerprint


def test_nothing_is_written_if_it_does_not_help(vreid, tmp_path):
    still = write_tracks(tmp_path / "still", range(40), (30, 30))
    result = vreid("adapt", still, "-o", "m.onnx", status=1)
    assert "100.0% before" in result.out and "nothing was written" in result.err
    assert os.listdir() == ["still"]


def test_floats_can_be_exported_and_keep_the_scores_that_were_printed(tracks, crops, tmp_path):
    outcome = adapt(read_dataset(tracks), tmp_path / "m.onnx", floats=True)
    assert outcome.helped and (outcome.learned_from, outcome.kept_aside) == (75, 25)
    assert export(tmp_path / "m.onnx", tmp_path / "gpu.onnx", target="tensorrt", crops=crops).mean > 0.999


def test_another_model_is_not_replaced_and_a_bad_crop_is_named(vreid, tracks):
    shutil.copytree(tracks, "own")
    Path("own/3/9.png").write_bytes(b"junk")
    shutil.copy(SMALL.file, "m.onnx")
    assert "--overwrite" in vreid("adapt", "own", "-o", "m.onnx", status=1).err
    assert Path("m.onnx").read_bytes() == SMALL.file.read_bytes()
    assert "own/3/9.png" in vreid("adapt", "own", "-o", "m.onnx", "--overwrite").err
    assert np.linalg.norm(Embedder("m.onnx", "cpu").embed("own/3/8.png")) == pytest.approx(1, abs=1e-5)


def test_videos_are_read_with_their_track_files(vreid):
    film("north", (1, 2))
    assert "at least 20 tracks" in (err := vreid("adapt", "north.avi", "-o", "m.onnx", status=1).err)
    assert "got 2." in err
    film("south", (3, 4))
    assert "got 4." in vreid("adapt", ".", "-o", "m.onnx", status=1).err
    Path("north.txt").rename("other.csv")
    assert "--tracks" in vreid("adapt", "north.avi", "-o", "m.onnx", status=1).err
    assert "got 2." in vreid("adapt", "north.avi", "--tracks", "other.csv", "-o", "m.onnx", status=1).err
