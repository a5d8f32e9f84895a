import functools
import os
from pathlib import Path

import cv2
import pytest
import torch

from tests import stand_ins
from tests.helpers import tiny_checkpoint
from vreid_infer import Embedder
from vreid_infer.backends import onnx_file
from vreid_infer.backends.cuda import driver
from vreid_infer.cli.entry import main
from vreid_infer.export.convert import export
from vreid_infer.reports.drawing import draw_vehicle


class OptionsWithoutSpinning(onnx_file.ort.SessionOptions):
    def __init__(self):
        super().__init__()
        self.add_session_config_entry("session.intra_op.allow_spinning", "0")


def pytest_configure(config):
    """Test processes share the cores, on which these libraries' idle threads would spin."""
    if config.getoption("numprocesses", None):
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    if hasattr(config, "workerinput"):
        onnx_file.ort.SessionOptions = OptionsWithoutSpinning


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
    if item.get_closest_marker("lengthy") and not os.environ.get("VREID_LENGTHY"):
        pytest.skip("set VREID_LENGTHY=1 to run it")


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
    return stand_ins.build_host_kernels(tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def fake_gpu(host_kernels):
    """Puts the stand-ins in place, and gives them."""
    pytest.importorskip("cuda.bindings")
    if driver.gpu_count():
        pytest.skip("the stand-ins must not meet a real driver; the gpu tests cover this")
    with stand_ins.installed(host_kernels) as fakes:
        yield fakes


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
