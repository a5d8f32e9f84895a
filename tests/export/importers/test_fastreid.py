import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.helpers import TINY_FLAGS, cosines, fastreid_tensors
from vreid_infer import Embedder
from vreid_infer.export.convert import export
from vreid_infer.export.importers.fastreid import import_fastreid
from vreid_infer.train.models.checkpoint import load_checkpoint
from vreid_infer.train.models.fastreid import NonLocal


@pytest.fixture(scope="module")
def theirs():
    return fastreid_tensors()


def imported(tensors, folder, **options):
    torch.save({"model": tensors, "epoch": 59}, folder / "theirs.pth")
    return import_fastreid(folder / "theirs.pth", folder / "ours.safetensors", 64, **options)


def test_old_and_new_files_give_one_model(theirs, tmp_path):
    new = imported(theirs, tmp_path)
    assert (new.dim, new.resize, new.options["non_local"]) == (2048, "bicubic", 1)
    assert load_checkpoint(tmp_path / "ours.safetensors").pooling.power == 2.5
    old = {
        f"module.{name.replace('bottleneck.0', 'bnneck')}": tensor.numpy() for name, tensor in theirs.items()
    }
    assert imported(old | {"heads.classifier.weight": np.zeros(3)}, tmp_path).fingerprint == new.fingerprint
    with pytest.raises(FileExistsError, match="--overwrite"):
        imported(theirs, tmp_path, gem_power=3)
    assert imported(theirs, tmp_path, gem_power=3, overwrite=True).fingerprint != new.fingerprint
    plain = imported(
        {name: t for name, t in theirs.items() if "NL_" not in name and "pool" not in name},
        tmp_path,
        overwrite=True,
    )
    assert (
        plain.options["non_local"] == 0 and load_checkpoint(tmp_path / "ours.safetensors").pooling.power == 3
    )


def test_every_tensor_must_be_accounted_for(theirs, tmp_path):
    for tensors, cause in [
        ({name: t for name, t in theirs.items() if name != "heads.bottleneck.0.running_var"}, "1 missing"),
        (
            theirs | {"backbone.layer1.0.se.weight": torch.ones(1)},
            "1 unexplained, such as backbone.layer1.0.se",
        ),
        (theirs | {"backbone.conv1.weight": torch.ones(1)}, "1 of another shape"),
    ]:
        with pytest.raises(ValueError, match=cause):
            imported(tensors, tmp_path)
    assert not (tmp_path / "ours.safetensors").exists()


def test_a_pickle_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ValueError, match="unsafe"):
        imported({"x": Trap()}, tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("width", [1, 4])
def test_the_regrouped_non_local_block_is_exact(width):
    block, maps = NonLocal(8, width).eval(), torch.randn(2, 8, 5, 3)
    g, theta, phi = (conv(maps).flatten(2) for conv in (block.g, block.theta, block.phi))
    gathered = (theta.transpose(1, 2) @ phi / 15 @ g.transpose(1, 2)).transpose(1, 2)
    torch.testing.assert_close(block(maps), maps + block.W(gathered.unflatten(2, (5, 3))))


@pytest.mark.lengthy
def test_it_is_an_ordinary_checkpoint(vreid, theirs, vehicles, crops, tmp_path):
    torch.save({"model": theirs}, "theirs.pth")
    vreid("import", "theirs.pth", "--from", "fastreid", "--size", 64, "-o", "m.safetensors")
    steps = ["--max-steps", 1, "--batch-vehicles", 2]
    vreid("train", vehicles, "--init", "m.safetensors", *steps, "--out", "tuned")
    vreid("train", vehicles, "--teacher", "m.safetensors", *TINY_FLAGS, *steps, "--out", "student")
    export("m.safetensors", "m.onnx")
    assert export("m.onnx", "half.onnx", target="tensorrt").mean > 0.999
    assert cosines(*(Embedder(m, "cpu").embed(crops[:5]) for m in ("m.onnx", "m.safetensors"))).min() > 0.9999


@pytest.mark.skipif("VREID_FASTREID" not in os.environ, reason="needs a checkout of FastReID")
def test_against_fastreid_itself(real_data):
    arguments = real_data / "twocam", "fastreid", "--quick", "--fastreid", os.environ["VREID_FASTREID"]
    subprocess.run(
        [sys.executable, "-m", "benchmarks", *arguments], check=True, cwd=Path(__file__).parents[3]
    )
