"""The C++ kernels on another processor, and under the sanitizers."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import blocky_image, reference_retinex
from PIL import Image

HERE = Path(__file__).parent
BUILDS = {
    "aarch64": (["aarch64-linux-gnu-g++", "-O3", "-static"], ["qemu-aarch64"]),
    "sanitized": (["g++", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"], []),
}


@pytest.mark.parametrize("build", BUILDS)
def test_kernels(build, tmp_path):
    compiler, runner = BUILDS[build]
    if missing := [tool for tool in (compiler[0], *runner) if not shutil.which(tool)]:
        pytest.skip(f"needs {missing}")
    csrc, program = HERE.parent / "csrc", tmp_path / "driver"
    sources = [HERE / "kernel_driver.cpp", csrc / "kernels.cpp"]
    subprocess.run([*compiler, "-std=c++17", "-I", csrc, *sources, "-o", program], check=True)
    rng = np.random.default_rng(0)
    for shape in [(1, 1), (1, 130), (130, 1), (64, 64), *rng.integers(1, 150, (8, 2))]:
        image = blocky_image(rng, *shape)
        command = [*runner, program, *map(str, shape)]
        output = subprocess.run(command, input=image.tobytes(), stdout=subprocess.PIPE, check=True).stdout
        resized = Image.fromarray(image).resize((56, 40), Image.Resampling.BILINEAR)
        expected = np.concatenate([reference_retinex(image).ravel(), np.ravel(resized)])
        assert np.abs(np.frombuffer(output, np.uint8).reshape(-1, len(expected)) - expected).max() <= 1
