"""No command replaces another model, or one of its own inputs, unasked."""

import os
import shutil
from pathlib import Path

import pytest

from tests.export.importers.test_foreign_onnx import foreign
from tests.helpers import film, unpack_samples
from vreid_infer import Embedder
from vreid_infer.models.named import SMALL


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    unpack_samples(tmp_path)
    monkeypatch.chdir(tmp_path)
    foreign("theirs.onnx")


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("export -o imported.onnx", "holds the model"),
        ("export -o theirs.onnx", "no model of ours"),
        ("export sdlau.safetensors -o sdlau.onnx", "calibration"),
        ("import theirs.onnx --from boxmot -o sdlau.onnx", "holds the model"),
        ("calibrate --clear -o sdlau.onnx", "holds the model"),
        ("calibrate --clear --model sdlau.onnx -o sdlau.onnx", "being read"),
        ("calibrate --clear --model lfasm.safetensors -o sdlau.safetensors", "holds the model"),
    ],
)
def test_another_model_needs_overwrite(vreid, command, cause):
    before = contents()
    message = vreid(*command.split(), status=1).err
    assert cause in message and "--overwrite" in message and contents() == before
    vreid(*command.split(), "--overwrite")
    assert contents() != before


@pytest.mark.parametrize("target", ["triton", "deepstream"])
def test_a_hosts_folder_keeps_its_model(vreid, target):
    for _ in range(2):
        vreid("export", "sdlau.onnx", "-o", "host", "--target", target)
    before = contents()
    assert "--overwrite" in vreid("export", "-o", "host", "--target", target, status=1).err
    (model,) = Path("host").rglob("*.onnx")
    assert "source" in vreid("export", model, "-o", "host", "--target", target, "--overwrite", status=1).err
    assert contents() == before


def test_the_same_model_and_an_empty_file_may_be_replaced(vreid):
    Path("m.onnx").touch()
    for precision in "fp32", "fp16":
        vreid("export", "sdlau.onnx", "-o", "m.onnx", "--precision", precision)
    assert Embedder("m.onnx", "cpu").info.precision == "fp16"


@pytest.mark.parametrize(
    "command",
    [
        "export mine.onnx -o link.onnx --overwrite",
        "import theirs.onnx --from boxmot -o theirs.onnx --overwrite",
        "explain crops/0/20.png crops/0/50.png -o crops/0/50.png",
        "bench --data crops --plot crops/0/20.png",
        "bench sdlau.engine -o sdlau.engine.json",
        "index north.avi --tracks quiet.txt -o quiet.txt",
    ],
)
def test_an_input_is_never_the_output(vreid, command):
    shutil.copy(SMALL.file, "mine.onnx")
    os.link("mine.onnx", "link.onnx")
    film("north", (1, 2))
    Path("quiet.txt").touch()
    before = contents()
    assert "that is the source" in vreid(*command.split(), status=1).err and contents() == before
