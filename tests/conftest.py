import ctypes
import functools
import gc
import os
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
import torch

from tests.helpers import tiny_checkpoint
from vreid_infer import Embedder
from vreid_infer.backends.cuda import driver, kernels
from vreid_infer.cli.entry import main
from vreid_infer.export import engine
from vreid_infer.export.convert import export
from vreid_infer.reports.drawing import draw_vehicle


def pytest_configure(config):
    """Test processes share the cores, on which OpenMP's and OpenBLAS's idle threads would spin."""
    if config.getoption("numprocesses", None):
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("VREID_DATA")
    if not folder or not Path(folder, "twocam").is_dir():
        pytest.skip("set VREID_DATA to a folder that holds twocam")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Every run makes the named models' forms anew, and leaves the user's alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def embedder():
    return Embedder(device="cpu", threads=2)


@pytest.fixture(scope="session")
def vehicles(tmp_path_factory):
    """A folder of 12 vehicles with 4 views each."""
    root = tmp_path_factory.mktemp("vehicles")
    for vehicle in range(12):
        (root / f"{vehicle:03}").mkdir()
        for heading in 20, 35, 50, 65:
            cv2.imwrite(str(root / f"{vehicle:03}" / f"{heading}.jpg"), draw_vehicle(vehicle, heading))
    return root


@pytest.fixture(scope="session", params=["sdlau", "lfasm"])
def checkpoint(request, tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("checkpoint") / "model.safetensors", request.param)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not driver.gpu_count():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def crops(vehicles):
    return sorted(vehicles.glob("*/*.jpg"))


@pytest.fixture(scope="session")
def exported(checkpoint, crops):
    """Gives the checkpoint's ONNX for a target and precision. All but FP32 start from the FP32 file."""

    @functools.cache
    def get(target="onnxruntime", precision="fp32"):
        path = checkpoint.with_name(f"{target}-{precision}.onnx")
        source = checkpoint if (target, precision) == ("onnxruntime", "fp32") else get("onnxruntime", "fp32")
        export(source, path, target=target, precision=precision, crops=crops)
        return path

    return lambda target="onnxruntime", precision="fp32": get(target, precision)


@pytest.fixture(scope="session")
def host_kernels(tmp_path_factory):
    library, source = (
        tmp_path_factory.mktemp("kernels") / "host.so",
        Path(__file__).with_name("csrc") / "host_kernels.cpp",
    )
    flags = ["-std=c++17", "-O2", "-ffp-contract=off", "-fno-strict-aliasing", "-shared", "-fPIC"]
    subprocess.run(["c++", *flags, "-I", kernels.SOURCES, source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


@pytest.fixture
def fake_gpu(host_kernels, monkeypatch, tmp_path):
    """Puts the stand-ins of fake_cuda.py in place, and gives the TensorRT one."""
    pytest.importorskip("cuda.bindings")
    if driver.gpu_count():
        pytest.skip("the stand-ins must not meet a real driver; the gpu tests cover this")
    from tests import fake_cuda

    trt = fake_cuda.TensorRT(fake_cuda.Driver(host_kernels))
    monkeypatch.setattr(driver, "api", lambda: trt.driver)
    monkeypatch.setattr(driver, "gpu_count", lambda: 1)
    monkeypatch.setattr(engine, "build_plan", lambda trt, model, *rest: model.SerializeToString())
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    yield trt
    gc.collect()
    driver.get_device.cache_clear()


@pytest.fixture
def vreid(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        captured = capsys.readouterr()
        assert code == status, captured.err
        return captured

    return run
