"""The C++ kernels on another processor, and under the sanitizers."""

import itertools
import os
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pybind11
import pytest
from PIL import Image

from tests.helpers import blocky_image, clustered, reference_retinex
from vreid_infer.retrieval.nearest import encode
from vreid_infer.support.cores import thread_count

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"


@pytest.mark.lengthy
def test_under_the_sanitizers(tmp_path):
    flags = "-std=c++17 -O1 -g1 -shared -fPIC -fno-strict-aliasing -Wno-psabi -fno-sanitize-recover=all"
    compiler = [
        "g++",
        *flags.split(),
        "-fsanitize=address,undefined,float-cast-overflow",
        "-D_GLIBCXX_ASSERTIONS",
    ]
    compiler += [f"-I{folder}" for folder in (CSRC, pybind11.get_include(), sysconfig.get_path("include"))]
    objects = {source: tmp_path / f"{source.stem}.o" for source in CSRC.glob("*.cpp")}
    commands = [
        [
            *compiler,
            *["-O0"] * file.stem.endswith("bindings"),
            "-c",
            file,
            "-o",
            to,
        ]  # pybind11 is slow at -O1
        for file, to in objects.items()
    ]
    with ThreadPoolExecutor(thread_count(None)) as pool:
        list(pool.map(subprocess.check_call, commands))
    built = tmp_path / "_native.so", tmp_path / "host.so"
    subprocess.check_call([*compiler, *objects.values(), "-o", built[0]])
    subprocess.check_call([*compiler, HERE / "host_kernels.cpp", "-o", built[1]])
    runtimes = (subprocess.getoutput(f"g++ -print-file-name={name}.so") for name in ("libasan", "libstdc++"))
    environment = os.environ | {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
    subprocess.check_call([sys.executable, HERE / "sanitized_calls.py", *built], env=environment)


def built_for_arm(folder, *sources):
    if missing := [tool for tool in ("aarch64-linux-gnu-g++", "qemu-aarch64") if not shutil.which(tool)]:
        pytest.skip(f"needs {missing}")
    flags = ["-O3", "-static", "-std=c++17", "-I", CSRC]
    subprocess.run(["aarch64-linux-gnu-g++", *flags, *sources, "-o", folder / "driver"], check=True)
    return folder / "driver"


def test_the_scan_on_arm(tmp_path):
    program = built_for_arm(tmp_path, HERE / "scan_driver.cpp", CSRC / "scan.cpp")
    for processor, variants in ("cortex-a76", ["dotprod", "baseline"]), ("cortex-a72", ["baseline"]):
        assert (
            subprocess.check_output(["qemu-aarch64", "-cpu", processor, program], text=True).split()
            == variants
        )
    vectors = clustered(np.random.default_rng(0), 600, 128, 30)[0]
    block = encode(vectors[:500], 0)
    for variant, count in itertools.product(("dotprod", "baseline"), (1, 3, 5, 14, 100)):
        queries = vectors[500:][:count]
        command = ["qemu-aarch64", "-cpu", "cortex-a76", program, variant, *map(str, (500, count, 128, 5))]
        given = b"".join(array.tobytes() for array in (*block, queries))
        found = {
            tuple(map(int, line.split()))
            for line in subprocess.check_output(command, input=given).splitlines()
        }
        best = np.argsort(-queries @ vectors[:500].T)[:, :5]
        assert {(query, item) for query, items in enumerate(best.tolist()) for item in items} <= found
        assert len(found) < 20 * count


def test_a_setting_holds_the_kernels_to_an_instruction_set():
    def with_limit(name):
        script = "from vreid_infer import _native as n; print(n.scan_variants(), n.instruction_sets())"
        environment = os.environ | {"VREID_ISA": name}
        return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)

    assert with_limit("baseline").stdout == "['baseline'] ['baseline']\n"
    assert "expected VREID_ISA to be baseline" in with_limit("sse9").stderr


def test_images_on_arm(tmp_path):
    program = built_for_arm(tmp_path, HERE / "kernel_driver.cpp", CSRC / "kernels.cpp")
    rng = np.random.default_rng(0)
    for shape in [(1, 1), (1, 130), (130, 1), (64, 64), *rng.integers(1, 150, (8, 2))]:
        image = blocky_image(rng, *shape)
        command = ["qemu-aarch64", program, *map(str, shape)]
        output = subprocess.run(command, input=image.tobytes(), stdout=subprocess.PIPE, check=True).stdout
        resized = Image.fromarray(image).resize((56, 40), Image.Resampling.BILINEAR)
        expected = np.concatenate([reference_retinex(image).ravel(), np.ravel(resized)])
        assert np.abs(np.frombuffer(output, np.uint8).reshape(-1, len(expected)) - expected).max() <= 1
