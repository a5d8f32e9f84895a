import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.helpers import TINY, TINY_FLAGS, tiny_checkpoint
from vreid_infer import Embedder
from vreid_infer.cli.entry import main
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.train import loop, losses
from vreid_infer.train.loop import train
from vreid_infer.train.models.checkpoint import load_checkpoint
from vreid_infer.train.recipes import RECIPES, resolve
from vreid_infer.train.schedule import rate_factor


def run(vehicles, out, model="sdlau", recipe=None, options=None, **changes):
    small = {**TINY, "pretrained": False, "batch_vehicles": 5, "batch_images": 2, "epochs": 2}
    small |= {"local_width": 16} if model == "lfasm" else {}
    return train(
        read_dataset(vehicles), out, *resolve(model, recipe, **small | changes), device="cpu", **options or {}
    )


def info(out):
    return load_checkpoint(out / "model.safetensors").info


@pytest.mark.parametrize("model", ["sdlau", "lfasm", "baseline"])
def test_each_model_learns(vehicles, tmp_path, model):
    history = run(
        vehicles, tmp_path, model, epochs=10, optimiser="adam", lr=1e-3, head_lr=3e-3, dropout=0, erase=0
    )
    assert np.mean(history.losses[-4:]) < 0.6 * np.mean(history.losses[:4])
    served = (
        read_dataset(vehicles).for_training().score(Embedder(tmp_path / "model.safetensors", "cpu").embed)
    )
    assert served.mAP == pytest.approx(history.validations[-1]["mAP"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["curves.png", "model.safetensors"]
    assert Image.open(tmp_path / "curves.png").width > 500


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_is_repeatable(vehicles, tmp_path, recipe):
    for name, seed in ("a", 0), ("b", 0), ("c", 1):
        run(vehicles, tmp_path / name, recipe=recipe, max_steps=2, seed=seed)
    assert (
        info(tmp_path / "a").fingerprint
        == info(tmp_path / "b").fingerprint
        != info(tmp_path / "c").fingerprint
    )


def test_schedules():
    paper, modern = resolve()[1], resolve(recipe="modern")[1]
    assert [rate_factor(paper, epoch, 80, 1) for epoch in (0, 19, 20, 34, 35)] == pytest.approx(
        [1, 1, 0.1, 0.1, 0.01]
    )
    assert [rate_factor(modern, step, 1000, 10) for step in (0, 500, 999)] == pytest.approx(
        [0.02, 0.5, 0], abs=1e-4
    )


def test_averaging_keeps_other_weights_from_the_same_run(vehicles, tmp_path):
    plain, averaged = (run(vehicles, tmp_path / str(decay), average=decay) for decay in (0, 0.9))
    assert plain.losses == averaged.losses
    assert info(tmp_path / "0").fingerprint != info(tmp_path / "0.9").fingerprint


@pytest.mark.parametrize("recipe", ["modern", "lfasm"])
def test_a_killed_run_resumes_to_the_same_weights(vehicles, tmp_path, recipe, capsys):
    flags = [
        "train",
        str(vehicles),
        *TINY_FLAGS,
        "--recipe",
        recipe,
        "--batch-vehicles",
        "4",
        "--batch-images",
        "2",
    ]
    flags += ["--epochs", "4", "--validate-every", "1", "--out"]
    assert main([*flags, str(tmp_path / "whole")]) == 0
    broken = tmp_path / "broken"
    with subprocess.Popen(
        [sys.executable, "-m", "vreid_infer", *flags, broken], stderr=subprocess.PIPE
    ) as process:
        next(line for line in process.stderr if line.startswith(b"epoch 1/"))
        process.kill()
    assert info(broken).provenance["steps"] < 20
    capsys.readouterr()
    assert main([*flags, str(broken)]) == 1 and "--resume" in capsys.readouterr().err
    assert (
        main([*flags, str(broken), "--resume", "--lr", "1"]) == 1
        and "started with lr" in capsys.readouterr().err
    )
    assert main([*flags, str(broken), "--resume"]) == 0 and "epoch 1/" not in capsys.readouterr().err
    assert info(broken).fingerprint == info(tmp_path / "whole").fingerprint


def test_a_finished_model_is_replaced_only_on_request(vehicles, tmp_path):
    run(vehicles, tmp_path, max_steps=1)
    with pytest.raises(FileExistsError, match="--overwrite"):
        run(vehicles, tmp_path, max_steps=2, options={"resume": True})
    run(vehicles, tmp_path, max_steps=2, options={"overwrite": True})
    assert info(tmp_path).provenance["steps"] == 2


def test_a_non_finite_loss_keeps_the_last_good_checkpoint(vehicles, tmp_path, monkeypatch):
    factors, triplet = iter([1] * 6 + [torch.nan]), losses.batch_hard_triplet
    monkeypatch.setattr(losses, "batch_hard_triplet", lambda *given: triplet(*given) * next(factors))
    with pytest.raises(FloatingPointError, match=r"step 6: the loss is nan.*last good checkpoint"):
        run(vehicles, tmp_path, validate_every=1)
    assert info(tmp_path).provenance["steps"] == 4
    assert np.isfinite(Embedder(tmp_path / "model.safetensors").embed(vehicles / "000/20.jpg")).all()


def test_fine_tuning_starts_from_the_checkpoint(vehicles, tmp_path, checkpoint, capsys):
    flags = ["train", str(vehicles), "--init", str(checkpoint), "--out", str(tmp_path), "--max-steps", "1"]
    assert main([*flags, "--size", "64"]) == 1 and "--size" in capsys.readouterr().err
    assert main([*flags, "--lr", "1e-6"]) == 0
    before, after = load_checkpoint(checkpoint), load_checkpoint(tmp_path / "model.safetensors")
    assert after.design == before.design and after.info.provenance["start"] == before.info.fingerprint
    assert (
        0
        < (after.backbone.layer2[0].conv1.weight - before.backbone.layer2[0].conv1.weight).abs().max()
        < 1e-4
    )


def test_a_student_moves_towards_its_teacher(vehicles, tmp_path):
    teacher = tiny_checkpoint(tmp_path / "teacher.safetensors", "lfasm", size=64, dim=32)
    files = sorted(vehicles.glob("*/*.jpg"))

    def similarities(model):
        vectors = Embedder(model, "cpu").embed(files)
        return (vectors @ vectors.T)[np.triu_indices(len(files), 1)]

    agreement = []
    for weight in 0, 30:
        out = tmp_path / str(weight)
        run(vehicles, out, epochs=10, lr=1e-3, erase=0, distill_weight=weight, options={"teacher": teacher})
        agreement.append(np.corrcoef(similarities(out / "model.safetensors"), similarities(teacher))[0, 1])
    assert agreement[1] > agreement[0] + 0.1


@pytest.mark.lengthy
def test_two_processes_share_the_work_and_end_alike(vehicles, tmp_path, monkeypatch):
    script = tmp_path / "launch.py"
    script.write_text(
        "import os, sys, torch\n"
        "from vreid_infer.cli import main\n"
        "from vreid_infer.train.learner import Learner\n"
        "step = Learner.step\n"
        "def watched(self, batch, *rest):\n"
        "    loss = step(self, batch, *rest)\n"
        "    weights = torch.cat([p.detach().flatten() for p in self.objective.parameters()])\n"
        f"    torch.save([batch.labels, weights], {str(tmp_path)!r} + '/rank' + os.environ['RANK'])\n"
        "    return loss\n"
        "Learner.step = watched\n"
        "sys.exit(main())\n"
    )
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    flags = [*TINY_FLAGS, "--model", "lfasm", "--recipe", "lfasm", "--local-width", "16"]
    flags += ["--batch-vehicles", "5", "--epochs", "2"]
    command = [*launch, f"--master-port={port}", script, "train", vehicles, *flags, "--out", tmp_path / "run"]
    subprocess.run(command, check=True, timeout=300)
    (labels0, weights0), (labels1, weights1) = (
        torch.load(tmp_path / f"rank{n}", weights_only=True) for n in (0, 1)
    )
    assert not set(labels0.tolist()) & set(labels1.tolist()) and torch.equal(weights0, weights1)
    assert [info(tmp_path / "run").provenance[key] for key in ("processes", "steps")] == [2, 4]


@pytest.fixture
def own_copy(vehicles, tmp_path):
    """A copy of the folder, and its data as training divides it."""
    folder = shutil.copytree(vehicles, tmp_path / "cars")
    return folder, read_dataset(folder).for_training()


@pytest.mark.parametrize("when", ["before", "during"])
def test_corrupt_images_are_named_and_skipped(own_copy, tmp_path, capsys, monkeypatch, when):
    folder, data = own_copy
    broken = data.train[0].path, data.gallery[0].path

    def corrupt(*arguments):
        for path in broken:
            path.write_bytes(b"junk")
        return 1.0

    corrupt() if when == "before" else monkeypatch.setattr(loop, "rate_factor", corrupt)
    history = run(folder, tmp_path / "run", epochs=4)
    err = capsys.readouterr().err
    assert all(f"skipped, unreadable: {path}" in err for path in broken) and len(history.validations) == 1


def test_a_split_that_cannot_be_scored_is_refused_before_training(vreid, crops, monkeypatch):
    monkeypatch.delattr(loop, "Learner")
    splits = ["query", "gallery", "train", "train"]
    rows = [f"{crop},{n},,{splits[n % 4]}" for n, crop in enumerate(crops)]
    Path("list.csv").write_text("\n".join(["path,id,camera,split", *rows]))
    assert "could not be validated" in vreid("train", "list.csv", *TINY_FLAGS, "--out", "run", status=1).err


def test_vehicles_that_each_have_one_camera_can_still_validate(crops, tmp_path):
    rows = [f"{crop},{crop.parent.name},camera {crop.parent.name}" for crop in crops]
    (tmp_path / "list.csv").write_text("\n".join(["path,id,camera", *rows]))
    assert run(tmp_path / "list.csv", tmp_path / "run", max_steps=1).validations


def test_a_failing_validation_costs_no_work(vehicles, tmp_path, monkeypatch):
    unbroken = run(vehicles, tmp_path / "unbroken", validate_every=1)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "validate", lambda *arguments: 1 / 0)
        run(vehicles, tmp_path / "run", validate_every=1)
    assert info(tmp_path / "run").provenance["steps"] == 4
    assert run(vehicles, tmp_path / "run", options={"resume": True}, validate_every=1) == unbroken


def test_a_disk_that_goes_away_costs_no_work(own_copy, tmp_path, monkeypatch):
    folder, _ = own_copy
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="--resume"):
        patch.setattr(loop, "rate_factor", lambda *arguments: folder.rename(tmp_path / "away") and 1.0)
        run(folder, tmp_path / "run")
    assert (tmp_path / "run/resume.safetensors").exists()
