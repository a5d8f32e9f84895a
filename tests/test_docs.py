"""Runs the commands and code of each page in order, each twice in a row and as printed.

The README and the guides start in an empty folder. The other pages start with the samples, and with stand-ins
for the data sets and models that only a user can bring.

These are not run as printed:
- What needs a GPU, or a download that is not allowed, is only parsed, and what sets up a Jetson is left out.
- What takes hours runs once, with flags that shrink it. The recipes only show their help.
"""

import csv
import inspect
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from unittest import mock

import cv2
import pytest
import torch

import vreid_infer
from tests.export.importers.test_foreign_onnx import foreign
from tests.helpers import TINY_FLAGS, fastreid_tensors, film
from vreid_infer.bench.results import Report, Result
from vreid_infer.bench.sweep import bench
from vreid_infer.bulk import embed_on_ray
from vreid_infer.cli.entry import COMMANDS, build_parser
from vreid_infer.datasets.manifest import read_manifest
from vreid_infer.export.adapting import Adaptation, adapt
from vreid_infer.export.convert import export
from vreid_infer.export.parity import Parity
from vreid_infer.reports.drawing import draw_vehicle
from vreid_infer.reports.samples import write_samples

ROOT = Path(__file__).parents[1]
GUIDES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
FENCED, INLINE = r"(?s)```(\w*)\n(.*?)```", r"`((?:vreid|python|pip|torchrun) [^`]+)`"
NEEDS_GPU = r"\.engine|--backend tensorrt|build-plugin|benchmarks\.gpu"
TAKES_HOURS = r"train (VeRi|TWOCAM)"
LENGTHY = r"vreid (train|export|import|bench) \w"
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)}


def blocks(language):
    return [code for page in PAGES for kind, code in re.findall(FENCED, page.read_text()) if kind == language]


def examples(page):
    """The language and the text of each block, and of each command in a sentence."""
    for language, code, inline in re.findall(f"{FENCED}|{INLINE}", page.read_text()):
        if inline:
            yield "sentence", " ".join(inline.split())
        elif language in ("sh", "python"):
            yield language, code


def is_measurement(code):
    return code.startswith("python -m benchmarks TWOCAM")


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "samples"
    write_samples(folder)
    return folder


def write_stand_ins(text):
    """Small files, for those that this text names."""
    for vehicle in range(24) if "VeRi" in text or "TWOCAM" in text else ():
        for camera, heading in enumerate((20, 35, 50, 65)):
            side = "train" if vehicle < 4 else "test" if camera else "query"
            for name in (
                f"TWOCAM/{vehicle}/{heading}.jpg",
                f"VeRi/image_{side}/{vehicle:04}_c{camera:03}_0_0.jpg",
            ):
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                cv2.imwrite(name, draw_vehicle(vehicle, heading))
    if "traffic.mp4" in text:
        film("traffic", (1, 2))
        os.rename("traffic.avi", "traffic.mp4")
    if "veri_sbs_R50-ibn.pth" in text:
        torch.save({"model": fastreid_tensors(quiet=True)}, "veri_sbs_R50-ibn.pth")
        foreign(Path("osnet_ain_x1_0_vehicle_reid.onnx"))


def run_python(code):
    for package in {"boxmot", "supervision", "qdrant_client"} & set(re.findall(r"\w+", code)):
        pytest.importorskip(package)
    exec(code, {"__name__": "__main__"})


def run_command(line, vreid):
    line = line.partition(" # ")[0]
    program, *words = shlex.split(line.replace("$PWD", os.getcwd()))
    if program in ("sudo", "scp", "source", "python3"):  # these set a Jetson up
        return None
    if program in ("pip", "pytest"):
        return check_install(line)
    if program in ("rm", "mkdir"):
        return subprocess.run([program, *words], check=True)
    if program == "python" and words[1].startswith("recipes."):
        with mock.patch("sys.argv", [words[1], "--help"]), pytest.raises(SystemExit, match="0"):
            runpy.run_module(words[1], run_name="__main__")
        return None
    lacks_trunk = "large" in words and not os.environ.get("VREID_DOWNLOAD")
    if (re.search(NEEDS_GPU, line) or lacks_trunk) and "--help" not in words:
        return program != "vreid" or build_parser().parse_args(words)
    if re.search(TAKES_HOURS, line):
        words += [*TINY_FLAGS, "--max-steps", "2"]
    if program == "vreid" and "--ray" not in words:
        return vreid(*words)
    if is_measurement(line):  # the peers' sources are not part of the project
        words = [*shlex.split(re.sub(r" --(torchreid|fastreid|tracks|clips) \S+", "", line))[1:], "--quick"]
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


def is_only_a_name(command):
    """Whether a sentence speaks of a command that needs arguments, or that other tests run without any."""
    return bool(re.fullmatch(r"vreid (gallery \w+|(?!samples)[a-z][\w-]+)", command))


def with_marks(page):
    is_lengthy = any(re.search(LENGTHY, code) for _, code in examples(page))
    return pytest.param(page, id=page.name, marks=[pytest.mark.lengthy] * is_lengthy)


@pytest.mark.parametrize("page", list(map(with_marks, PAGES)))
def test_each_example_runs_twice(page, request, subtests, vreid):
    found = [(language, code) for language, code in examples(page) if not is_measurement(code)]
    if page not in GUIDES and any("samples" in code for _, code in found):
        shutil.copytree(request.getfixturevalue("samples"), "samples")
    if page not in GUIDES:
        write_stand_ins(" ".join(code for _, code in found))
    for language, code in found:
        if language == "sentence" and is_only_a_name(code):
            vreid(*code.split()[1:], "--help")
            continue
        for _ in range(1 if "recipes." in code or re.search(TAKES_HOURS, code) else 2):
            if language == "python":
                with subtests.test(code):  # so that a missing package skips this example alone
                    run_python(code)
            else:
                for line in re.split(r"\n| && ", code.strip()):
                    run_command(line, vreid)


@pytest.mark.parametrize(
    "line",
    [
        line
        for page in PAGES
        for _, code in examples(page)
        if is_measurement(code)
        for line in code.splitlines()
    ],
    ids=lambda line: line.split()[4],
)
@pytest.mark.lengthy
def test_each_measurement_runs(line, vreid):
    write_stand_ins(line)
    run_command(line, vreid)


def public_parts(thing):
    """The names of its arguments, fields and members, and of their arguments."""
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return
    if thing is not vreid_infer.GpuVectors:  # which only the library makes
        yield from inspect.signature(thing).parameters
    for name in vars(thing) if inspect.isclass(thing) else ():
        member = getattr(thing, name, None)
        is_public = not name.startswith("_") or name == "__call__"
        if is_public and "library's own use" not in (member.__doc__ or ""):
            yield from [name] * (name != "__call__")
            yield from inspect.signature(member).parameters if inspect.isroutine(member) else ()


@pytest.mark.parametrize(
    "thing",
    [
        *(getattr(vreid_infer, name) for name in vreid_infer.__all__ if name != "__version__"),
        *(export, Parity, adapt, Adaptation, bench, Report, Result, embed_on_ray),
    ],
    ids=lambda thing: thing.__name__,
)
def test_the_reference_has_every_public_name(thing):
    section = re.search(rf"(?s)\n### {thing.__name__}\n(.*?)\n##", (ROOT / "docs/api.md").read_text())[1]
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", re.sub(FENCED, "", section)))))
    assert set(public_parts(thing)) - {"self"} <= shown


def test_the_reference_has_every_command():
    assert set(re.findall(r"(?m)^\| `vreid (\S+)` \|", (ROOT / "docs/command-line.md").read_text())) == set(
        COMMANDS
    )


def test_the_samples_replace_nothing(vreid):
    os.mkdir("samples")
    Path("samples/README.txt").write_text("mine")
    assert "samples exists" in vreid("samples", status=1).err
    assert os.listdir("samples") == ["README.txt"] and Path("samples/README.txt").read_text() == "mine"


def test_the_json_and_csv_examples(vreid, vehicles):
    vreid("index", vehicles, "--camera", "north", "-o", "cars.gallery")
    ((vehicle,), (shown,)), (table,) = map(json.loads, blocks("json")), blocks("csv")
    found = json.loads(vreid("vehicles", "cars.gallery", "--json").out)[0]
    assert found.keys() == vehicle.keys()
    assert all(found[part][0].keys() == vehicle[part][0].keys() for part in ("visits", "sightings"))
    (real,) = json.loads(vreid("search", vehicles / "001/20.jpg", "--gallery", "cars.gallery", "--json").out)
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
