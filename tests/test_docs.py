"""Runs the commands and code of the README and the docs, among stand-ins for the files that they name.

Long commands get flags that shrink them. The recipes only show their help.
Those that need a GPU, or a download that is not allowed, are only parsed.
Those that set up a Jetson are not run.
"""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from tests.export.importers.test_foreign_onnx import foreign
from tests.helpers import (
    TINY_FLAGS,
    fastreid_tensors,
    film,
    street,
    street_detector,
    tiny_checkpoint,
    write_tracks,
)
from vreid_infer import Embedder, Gallery
from vreid_infer.cli.entry import build_parser, main
from vreid_infer.datasets.manifest import read_manifest
from vreid_infer.export.convert import export
from vreid_infer.reports.drawing import draw_vehicle

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FENCED, INLINE = r"(?s)```(\w*)\n(.*?)```", r"`((?:vreid|python|pip|torchrun) [^`]+)`"
NEEDS_GPU = r"\.engine|--backend tensorrt|build-plugin|benchmarks\.gpu"
SHRINKING = {"train": [*TINY_FLAGS, "--max-steps", "2"], "bench": ["--seconds", "0.1", "--threads", "2"]}
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)}


def blocks(language):
    return [code for page in PAGES for kind, code in re.findall(FENCED, page.read_text()) if kind == language]


def inline_commands():
    prose = " ".join(re.sub(FENCED, "", page.read_text()) for page in PAGES)
    return sorted({" ".join(found.split()) for found in re.findall(INLINE, prose)})


def brief(code):
    return re.sub(r"\W+", "-", code)[:70]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    root = tmp_path_factory.mktemp("docs")
    (root / "DATA").mkdir()
    for vehicle in range(24):
        for camera, heading in enumerate((20, 35, 50, 65)):
            side = "train" if vehicle < 4 else "test" if camera else "query"
            for name in (
                f"DATA/{vehicle}/{heading}.jpg",
                f"VeRi/image_{side}/{vehicle:04}_c{camera:03}_0_0.jpg",
            ):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(root / name), draw_vehicle(vehicle, heading))
    for name in "TWOCAM", "crops", "north":
        shutil.copytree(root / "DATA", root / name)
    for name, source in {"query": "1/20", "car": "1/20", "a": "1/35", "b": "2/35"}.items():
        shutil.copy(root / "DATA" / f"{source}.jpg", root / f"{name}.jpg")
    write_tracks(root / "tracks", range(100))
    for name in "north", "south":
        film(root / name, (1, 2))
        (root / f"{name}.avi").rename(root / f"{name}.mp4")
    street_detector(root / "yolox.onnx")
    export(tiny_checkpoint(root / "runs/mine/model.safetensors"), root / "mine.onnx")
    foreign(root / "osnet_ain_x1_0_vehicle_reid.onnx")
    torch.save({"model": fastreid_tensors(quiet=True)}, root / "veri_sbs_R50-ibn.pth")
    assert not main(["index", str(root / "north"), "-o", str(root / "cars.gallery")])
    cv2.imwrite(str(root / "street.png"), street({1: 10, 2: 250})[0])
    with Gallery(root / "traffic.gallery", Embedder().info) as gallery:
        keys, starts = [f"/old/north.mp4#{n}" for n in range(60)], 1_777_700_000 + 100 * np.arange(60)
        vectors = np.random.default_rng(0).normal(size=(60, 512))
        gallery.add(vectors, keys, ["north", "south"] * 30, starts, starts + 5)
    return root


@pytest.fixture
def folder(prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.pth"))
    (tmp_path / "veri_sbs_R50-ibn.pth").symlink_to(prepared / "veri_sbs_R50-ibn.pth")
    monkeypatch.chdir(tmp_path)


def run(line, vreid):
    program, *words = shlex.split(line.partition(" # ")[0])
    if program in ("sudo", "scp", "source", "python3"):  # these set a Jetson up
        return None
    if program in ("pip", "pytest"):
        return check_install(line)
    is_name_alone = len(words) == 1 + (words[0] == "gallery" and len(words) > 1)
    if program == "vreid" and is_name_alone and words[0] not in ("demo", "doctor", "bench"):
        words.append("--help")  # a command's name in a sentence
    if program == "python" and words[1].startswith("recipes."):  # they need hours, and their own data
        words.append("--help")
    lacks_trunk = "large" in words and not os.environ.get("VREID_DOWNLOAD")
    if (re.search(NEEDS_GPU, line) or lacks_trunk) and "--help" not in words:
        return program != "vreid" or build_parser().parse_args(words)
    if "--out" in words:
        shutil.rmtree(words[words.index("--out") + 1], ignore_errors=True)
        Path("mine.onnx").unlink(missing_ok=True)  # the stand-in for that run's export
    words += [flag for name, flags in SHRINKING.items() if name in words for flag in flags]
    words += ["--size", "64"] * ("fastreid" in words and "import" in words)
    if program == "vreid" and "--ray" not in words:
        return vreid(*words)
    if "benchmarks" in words:  # the peers' sources are not part of the project
        line = re.sub(r" --(torchreid|fastreid|tracks|clips) \S+", "", shlex.join(words)).replace(
            "traffic.mp4", "north.mp4"
        )
        words = [*shlex.split(line), "--quick"]
    module = {"vreid": ["-m", "vreid_infer"], "torchrun": ["-m", "torch.distributed.run"], "python": []}[
        program
    ]
    return subprocess.run(
        [sys.executable, *module, *words], check=True, env=os.environ | ON_LOOPBACK, timeout=600
    )


def check_install(line):
    """.ci/run does the installs and starts pytest. An extra must be one of those that it brings."""
    requirements = " ".join(metadata.requires("vreid-infer"))
    brought = re.findall(r"vreid-infer\[(.*?)\]; extra == .(?:dev|export).", requirements)
    for extra in re.findall(r"\[(.*)\]", line):
        assert extra in ("dev", *",".join(brought).split(","))


@pytest.mark.parametrize("script", [*blocks("sh"), *inline_commands()], ids=brief)
def test_commands(script, folder, vreid):
    for line in re.split(r"\n| && ", script.strip()):
        run(line, vreid)


@pytest.mark.parametrize("code", blocks("python"), ids=brief)
def test_python(code, folder):
    for package in {"boxmot", "supervision", "qdrant_client"} & set(re.findall(r"\w+", code)):
        pytest.importorskip(package)
    if '"large"' in code and not os.environ.get("VREID_DOWNLOAD"):
        pytest.skip("set VREID_DOWNLOAD=1 to fetch the trunk of large")
    os.remove("cars.gallery")
    frame, boxes = street({1: 10, 2: 200})
    exec(code, {"frame": frame, "boxes": boxes})


def test_the_json_and_csv_examples(folder, vreid):
    ((vehicle,), (shown,)), (table,) = map(json.loads, blocks("json")), blocks("csv")
    found = json.loads(vreid("vehicles", "traffic.gallery", "--json").out)[0]
    assert found.keys() == vehicle.keys()
    assert all(found[part][0].keys() == vehicle[part][0].keys() for part in ("visits", "sightings"))
    (real,) = json.loads(vreid("search", "a.jpg", "--gallery", "cars.gallery", "--json").out)
    assert (real.keys(), real["matches"][0].keys()) == (shown.keys(), shown["matches"][0].keys())
    Path("list.csv").write_text(table)
    assert [s.vehicle for s in read_manifest(Path("list.csv")).samples()] == [
        row["id"] for row in csv.DictReader(table.split())
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_no_block_is_overlooked(page):
    assert {kind for kind, _ in re.findall(FENCED, page.read_text())} <= {
        "sh",
        "python",
        "json",
        "csv",
        "text",
    }
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", re.sub(FENCED, "", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
