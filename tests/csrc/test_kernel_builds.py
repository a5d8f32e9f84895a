"""The C++ kernels on another processor, and under the sanitizers."""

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

from tests.helpers import blocky_image, reference_retinex
from vreid_infer.support.cores import thread_count

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"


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
    with ThreadPoolExecutor(thread_count(None)) as pool:
        list(
            pool.map(
                subprocess.check_call, ([*compiler, "-c", file, "-o", to] for file, to in objects.items())
            )
        )
    built = tmp_path / "_native.so", tmp_path / "host.so"
    subprocess.check_call([*compiler, *objects.values(), "-o", built[0]])
    subprocess.check_call([*compiler, HERE / "host_kernels.cpp", "-o", built[1]])
    runtimes = (subprocess.getoutput(f"g++ -print-file-name={name}.so") for name in ("libasan", "libstdc++"))
    environment = os.environ | {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
    subprocess.check_call([sys.executable, HERE / "sanitized_calls.py", *built], env=environment)


def test_on_arm(tmp_path):
    compiler, runner = ["aarch64-linux-gnu-g++", "-O3", "-static"], ["qemu-aarch64"]
    if missing := [tool for tool in (compiler[0], *runner) if not shutil.which(tool)]:
        pytest.skip(f"needs {missing}")
    program, sources = (
        tmp_path / "driver",
        [HERE / "kernel_driver.cpp", CSRC / "kernels.cpp", CSRC / "scan.cpp"],
    )
    subprocess.run([*compiler, "-std=c++17", "-I", CSRC, *sources, "-o", program], check=True)
    rng = np.random.default_rng(0)
    for shape in [(1, 1), (1, 130), (130, 1), (64, 64), *rng.integers(1, 150, (8, 2))]:
        image = blocky_image(rng, *shape)
        command = [*runner, program, *map(str, shape)]
        output = subprocess.run(command, input=image.tobytes(), stdout=subprocess.PIPE, check=True).stdout
        resized = Image.fromarray(image).resize((56, 40), Image.Resampling.BILINEAR)
        expected = np.concatenate([reference_retinex(image).ravel(), np.ravel(resized)])
        assert np.abs(np.frombuffer(output, np.uint8).reshape(-1, len(expected)) - expected).max() <= 1
