"""Finds out what works on this machine, by running it."""

import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from vreid_infer import _native
from vreid_infer.backends.cuda import driver, kernels
from vreid_infer.backends.cuda.plugin import find_nvcc, plugin_path
from vreid_infer.backends.tensorrt_backend import load_tensorrt, logger
from vreid_infer.embedder import Embedder
from vreid_infer.models.named import SMALL
from vreid_infer.reports.drawing import draw_vehicle
from vreid_infer.reports.machine import PACKAGES, RUNTIMES, version_of
from vreid_infer.support.errors import RunError
from vreid_infer.support.extras import install_hint

MIN_COSINE = 0.999  # of a crop in FP16


@dataclass(frozen=True)
class Finding:
    """One line of `vreid doctor`."""

    subject: str
    text: str
    cure: str | None = None  # set if this is a problem


def examine() -> Iterator[Finding]:
    """Yield the versions that are installed, then the result of trying each device."""
    yield Finding("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in PACKAGES:
        yield Finding(package, version_of(package) or "not installed")
    gpus = driver.gpu_count()
    yield _runtime_packages(gpus)
    yield Finding("image kernels", ", ".join(_native.instruction_sets()))
    yield _attempt("cpu", lambda: _run_small("cpu"), "pip install --force-reinstall .")
    if not gpus:
        yield Finding("cuda", "the NVIDIA driver shows no GPU, or is not installed")
    for gpu in range(gpus):
        yield from _examine_gpu(gpu)


def _examine_gpu(gpu: int) -> Iterator[Finding]:
    def own_kernels() -> str:
        device = driver.get_device(gpu)
        kernels.compile_kernels(device.architecture)
        return f"compile for {device.name} ({device.architecture})"

    def tensorrt() -> str:
        trt = load_tensorrt()
        with driver.get_device(gpu).current():
            trt.Builder(logger(trt))
        plugin = (
            "built" if plugin_path().is_file() else "not built" if find_nvcc() else "not built, and no nvcc"
        )
        return f"{trt.__version__} starts; the optional plugin (vreid build-plugin) is {plugin}"

    def pytorch() -> str:
        import torch

        return f"adds up to {torch.ones(2, device=f'cuda:{gpu}').sum().item():g}"

    name = f"cuda:{gpu}"
    yield _attempt(f"{name}, ONNX Runtime", lambda: _run_small(name), install_hint("gpu"))
    yield _attempt(f"{name}, our kernels", own_kernels, install_hint("gpu"))
    if version_of("tensorrt"):
        yield _attempt(f"{name}, TensorRT", tensorrt, install_hint("tensorrt"))
    if version_of("torch"):
        yield _attempt(
            f"{name}, PyTorch", pytorch, "Install a CUDA build: pip install --force-reinstall torch"
        )


def _runtime_packages(gpus: int) -> Finding:
    found = {name: version for name in RUNTIMES if (version := version_of(name))}
    text = ", ".join(f"{name} {version}" for name, version in found.items()) or "not installed"
    wanted = "onnxruntime-gpu" if gpus or "onnxruntime-gpu" in found else "onnxruntime"
    cure = (f"pip uninstall -y {' '.join(found)} && " if found else "") + f"pip install {wanted}"
    if len(found) > 1:
        return Finding("ONNX Runtime", f"{text}: they overwrite each other's files", cure)
    return Finding("ONNX Runtime", text, cure if not found or (gpus and wanted not in found) else None)


def _run_small(device: str) -> str:
    crops = [draw_vehicle(number) for number in range(3)]
    vectors = Embedder(device=device).embed(crops)
    if device != "cpu":
        in_floats = Embedder(SMALL.file, "cpu").embed(crops)
        if (cosine := (vectors * in_floats).sum(1).min()) < MIN_COSINE:
            raise RunError(f"its vectors differ from the CPU's (cosine {cosine:.4f})")
    return "runs the model small"


def _attempt(subject: str, check: Callable[[], str], cure: str) -> Finding:
    try:
        return Finding(subject, check())
    except Exception as error:  # whatever goes wrong is the finding
        return Finding(subject, " ".join(str(error).split()), cure)
