import platform
import sys

import pytest

from vreid_infer.backends.cuda import driver
from vreid_infer.reports import doctor, packages

JETPACK_6 = {"onnxruntime": "1.20.1", "cuda-bindings": "12.9.4", "tensorrt": "10.3.0"}


@pytest.fixture
def install(monkeypatch):
    def pretend(versions):
        for module in doctor, packages:
            monkeypatch.setattr(module, "version_of", versions.get)

    return pretend


@pytest.fixture
def jetson(fake_gpu, install, monkeypatch):
    monkeypatch.setattr(platform, "release", lambda: "5.15.148-tegra")
    monkeypatch.setattr(driver, "cuda_version", lambda: (12, 6))
    fake_gpu.ort.starts = False
    install(JETPACK_6)


def test_doctor_finds_clashing_packages(monkeypatch, install, vreid):
    monkeypatch.setattr(driver, "gpu_count", lambda: 0)
    assert "runs the model small" in vreid("doctor").out
    names = "onnxruntime", "onnxruntime-gpu", "opencv-python", "opencv-python-headless"
    install(dict.fromkeys(names, "1.0"))
    report = vreid("doctor", status=1).out
    assert "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu" in report
    assert "pip uninstall -y opencv-python opencv-python-headless && pip install opencv-python\n" in report


def test_a_jetson_without_cuda_in_onnx_runtime_is_healthy(jetson, vreid):
    report = vreid("doctor").out
    assert "a Jetson" in report and "use an engine" in report and "run on Fake GPU (sm_87)" in report


def test_a_jetsons_wrong_packages(jetson, install, vreid, tmp_path, monkeypatch):
    (tmp_path / "cv2").mkdir()
    (tmp_path / "cv2/__init__.py").touch()
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    install(JETPACK_6 | {"cuda-bindings": "13.0.3", "opencv-python-headless": "5.0"})
    report = vreid("doctor", status=1).out
    assert "pip install 'cuda-bindings==12.*'" in report and "--system-site-packages" in report
    assert "hides JetPack's" in report and report.count("PROBLEM") == 3


def test_a_kernel_that_compiles_but_does_not_run_is_a_problem(jetson, fake_gpu, vreid, monkeypatch):
    monkeypatch.setattr(type(fake_gpu.driver), "LaunchKernel", lambda *arguments: None)
    assert "grey levels" in vreid("doctor", status=1).out


def test_a_driver_that_is_too_old_for_the_wheels(monkeypatch, install):
    monkeypatch.setattr(driver, "cuda_version", lambda: (12, 8))
    install({"onnxruntime-gpu": "1.32", "cuda-bindings": "13.5"})
    assert "driver 580" in packages.cuda_bindings().cure
