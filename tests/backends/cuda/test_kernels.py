"""The CUDA kernels without a GPU: they compile, and their host build gives the right numbers."""

import itertools
import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import torch

from tests.helpers import from_nv12, hard_homographies
from tests.stand_ins.cuda import CudaArray
from vreid_infer import NV12, _native
from vreid_infer.backends.boxes import Boxed, crops_for_gpu
from vreid_infer.backends.cuda import driver, kernels
from vreid_infer.backends.cuda.plugin import find_nvcc
from vreid_infer.backends.frames import open_frame
from vreid_infer.cli.entry import main
from vreid_infer.pixels.boxes import crop_boxes
from vreid_infer.pixels.nv12 import MATRICES
from vreid_infer.pixels.preprocess import resized
from vreid_infer.train.models.perspective import warp

ARCHITECTURES = "sm_75", "sm_87", "sm_89", "sm_90"
needs_nvcc = pytest.mark.skipif(
    not find_nvcc() and not os.environ.get("VREID_NEED_NVCC"), reason="needs nvcc"
)


@pytest.fixture
def launch(fake_gpu):
    def run(kernel, *arguments):
        device = driver.get_device(0)
        with device.current():
            stream = driver.Resources(device).stream()
            kernel(device, stream, *arguments)
            driver.call("cuStreamSynchronize", stream)

    return run


@needs_nvcc
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_nvcc_compiles_the_kernels(architecture, tmp_path):
    command = [
        find_nvcc(),
        "-std=c++17",
        "-cubin",
        f"-arch={architecture}",
        "--resource-usage",
        "-Werror=all-warnings",
    ]
    result = subprocess.run(
        [*command, kernels.SOURCES / "gpu_kernels.cu", "-o", tmp_path / "k"], capture_output=True
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count(b" 0 bytes stack frame") == 2  # both kernels keep to registers


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_nvrtc_compiles_the_kernels(architecture):
    pytest.importorskip("cuda.bindings")
    cubin = kernels.compile_kernels(architecture)
    assert cubin.startswith(b"\x7fELF") and b"vreid_warp" in cubin and b"vreid_crop" in cubin


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 5e-4)])
def test_the_warp_matches_grid_sample(launch, layout, dtype, tolerance):
    rng, channels_last = np.random.default_rng(0), layout == torch.channels_last
    for height, width in [(64, 64), (1, 1), (2, 33), *rng.integers(1, 60, (6, 2)).tolist()]:
        channels = int(rng.integers(1, 4) * 8 if channels_last else rng.integers(1, 20))
        maps = torch.rand(24, channels, height, width).to(dtype, memory_format=layout)
        homographies, out = hard_homographies(rng, 24), torch.full_like(maps, torch.nan)
        addresses = maps.data_ptr(), homographies.data_ptr(), out.data_ptr()
        launch(kernels.warp, addresses, maps.shape, dtype == torch.float16, channels_last)
        assert (out - warp(maps.float(), homographies)).abs().max() <= tolerance


def test_a_non_finite_homography_reads_inside_the_map(launch):
    maps, out = torch.ones(2, 8, 5, 5), torch.zeros(2, 8, 5, 5)
    homographies = torch.tensor([torch.nan, torch.inf]).repeat_interleave(9)
    launch(kernels.warp, (maps.data_ptr(), homographies.data_ptr(), out.data_ptr()), maps.shape, False, False)
    torch.testing.assert_close(out, maps)


def check_the_crop_kernel(put):
    """Noise, in each format and on both sides of the bus, against the CPU's resize of the exact RGB."""
    rng = np.random.default_rng(0)
    bgra, planes = rng.integers(0, 256, (200, 300, 4), np.uint8), rng.integers(0, 256, (300, 300), np.uint8)
    corners = np.sort(rng.integers(0, (300, 200), (70, 2, 2)), 1).reshape(-1, 4)  # more than one launch holds
    boxes = [[0, 0, 300, 200], [299, 199, 300, 200], *corners.tolist()]
    cases = [(frame, bgra[..., 2::-1]) for frame in (bgra, put(bgra))]
    for matrix, levels in itertools.product(MATRICES, ("limited", "full")):
        rgb = from_nv12(planes, matrix, levels)
        cases += [(NV12(frame, matrix=matrix, range=levels), rgb) for frame in (planes, put(planes))]

    device, shape = driver.get_device(0), (40, 56, 3)
    with device.current(), closing(driver.Resources(device)) as resources:
        found, pinned = resources.pinned((len(boxes), *shape), np.uint8), resources.pinned((2**19,), np.uint8)
        stream, out, staged = resources.stream(), resources.memory(found.size), resources.memory(pinned.size)
        for frame, rgb in cases:
            crops, _ = crops_for_gpu([Boxed.of(open_frame(frame, "bgr"), boxes)], 0)
            for producer in crops.pictures[0].streams:
                driver.call("cuStreamSynchronize", producer)
            assert _native.stage_crops(crops.table, pinned, staged)[0] == len(boxes)
            driver.call("cuMemcpyHtoDAsync", staged, pinned.ctypes.data, pinned.size, stream)
            kernels.resize_crops(device, stream, crops.table, out, shape)
            driver.call("cuMemcpyDtoHAsync", found.ctypes.data, out, found.size, stream)
            driver.call("cuStreamSynchronize", stream)
            on_cpu = np.stack([resized(crop, 56, 40) for crop in crop_boxes(rgb, boxes)])
            assert np.abs(found.astype(int) - on_cpu).max() <= 1 and (found != on_cpu).mean() < 0.005


def test_crops_match_the_hosts(fake_gpu):
    check_the_crop_kernel(lambda array: CudaArray(fake_gpu.driver, array))


@needs_nvcc
def test_the_kernels_use_no_fp64(tmp_path):
    command = [find_nvcc(), "-std=c++17", "-ptx", "-arch=sm_87", kernels.SOURCES / "gpu_kernels.cu"]
    subprocess.run([*command, "-o", tmp_path / "k.ptx"], check=True)
    assembly = (tmp_path / "k.ptx").read_text()
    assert ".f32" in assembly and ".f64" not in assembly


@needs_nvcc
def test_a_failed_plugin_build_says_why_and_leaves_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("VREID_PLUGIN", str(tmp_path / "out" / "plugin.so"))
    assert main(["build-plugin", "--arch", "sm_1"]) == 1
    assert "nvcc failed" in capsys.readouterr().err and not (tmp_path / "out").exists()


@needs_nvcc
@pytest.mark.skipif("VREID_TENSORRT_INCLUDE" not in os.environ, reason="needs TensorRT's headers")
@pytest.mark.reported("JDAI-CV/fast-reid#527")
def test_the_plugin_builds_and_registers(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert main(["build-plugin", "--include", os.environ["VREID_TENSORRT_INCLUDE"], "--arch", "sm_87"]) == 0
    code = """
import importlib.util
from vreid_infer.backends.cuda.plugin import load_plugin
trt = importlib.import_module("tensorrt" if importlib.util.find_spec("tensorrt") else "tensorrt_lean")
load_plugin(trt), load_plugin(trt)
creator = trt.get_plugin_registry().get_creator("VreidPerspective", "1", "")
plugin = creator.create_plugin("warp", trt.PluginFieldCollection([]), trt.TensorRTPhase.RUNTIME)
assert plugin.get_capability_interface(trt.PluginCapabilityType.CORE).plugin_name == "VreidPerspective"
"""
    subprocess.run(
        [sys.executable, "-c", code], check=True, cwd=tmp_path
    )  # apart from TensorRT-RTX, which it crashes


@needs_nvcc
@pytest.mark.skipif("VREID_TENSORRT_INCLUDE" not in os.environ, reason="needs TensorRT's headers")
@pytest.mark.parametrize(("flags", "is_found"), [([], False), (["--triton"], True)])
def test_only_tritons_library_registers_when_it_is_opened(vreid, tmp_path, flags, is_found):
    built = vreid(
        "build-plugin", "--include", os.environ["VREID_TENSORRT_INCLUDE"], "--arch", "sm_87", *flags
    )
    code = """
import ctypes, importlib.util, sys
trt = importlib.import_module("tensorrt" if importlib.util.find_spec("tensorrt") else "tensorrt_lean")
ctypes.CDLL(sys.argv[1])
print(any(creator.name == "VreidPerspective" for creator in trt.get_plugin_registry().all_creators))
"""
    assert subprocess.check_output([sys.executable, "-c", code, built.out.strip()], text=True).strip() == str(
        is_found
    )
