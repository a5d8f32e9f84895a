"""Finds out what works on this machine, by running it."""

import platform
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import numpy as np

from vreid_infer import _native
from vreid_infer.backends.cuda import driver, kernels
from vreid_infer.backends.cuda.plugin import find_nvcc, plugin_path
from vreid_infer.backends.tensorrt_backend import load_tensorrt, logger
from vreid_infer.embedder import Embedder
from vreid_infer.models.named import SMALL
from vreid_infer.pixels.crops import Crops, Picture
from vreid_infer.pixels.preprocess import resized
from vreid_infer.reports.drawing import draw_vehicle
from vreid_infer.reports.machine import PACKAGES, is_jetson, version_of
from vreid_infer.reports.packages import Finding, cuda_bindings, has_cuda_wheel, onnx_runtimes, opencvs
from vreid_infer.support.errors import RunError
from vreid_infer.support.extras import install_hint

MIN_COSINE = 0.999  # of a crop in FP16
FROM_JETPACK = (
    "Run `sudo apt install nvidia-jetpack`, and make the virtual environment with --system-site-packages."
)


def examine() -> Iterator[Finding]:
    """Yield the versions that are installed, then the result of trying each device."""
    system = f"{platform.system()} {platform.machine()}{', a Jetson' if is_jetson() else ''}"
    yield Finding("Python", f"{platform.python_version()} on {system}")
    for package in PACKAGES:
        yield Finding(package, version_of(package) or "not installed")
    gpus = driver.gpu_count()
    yield onnx_runtimes(gpus)
    yield opencvs()
    yield Finding("image kernels", ", ".join(_native.instruction_sets()))
    yield Finding("scan kernels", ", ".join(_native.scan_variants()))
    yield _attempt("cpu", partial(_run_small, "cpu"), "pip install --force-reinstall .")
    if not gpus:
        yield Finding("cuda", "the NVIDIA driver shows no GPU, or is not installed")
        return
    yield cuda_bindings()
    for gpu in range(gpus):
        yield from _examine_gpu(gpu)


def _examine_gpu(gpu: int) -> Iterator[Finding]:
    name = f"cuda:{gpu}"
    jetson = is_jetson()
    if has_cuda_wheel() or version_of("onnxruntime-gpu"):
        yield _attempt(f"{name}, ONNX Runtime", partial(_run_small, name), install_hint("gpu"))
    else:
        yield Finding(f"{name}, ONNX Runtime", "has no build for this GPU and Python, so use an engine")
    yield _attempt(
        f"{name}, our kernels",
        partial(_run_crop_kernel, gpu),
        FROM_JETPACK if jetson else install_hint("gpu"),
    )
    if jetson or version_of("tensorrt"):
        cure = FROM_JETPACK if jetson else install_hint("tensorrt")
        yield _attempt(f"{name}, TensorRT", partial(_start_tensorrt, gpu), cure)
    if version_of("torch"):
        # A Jetson serves engines, and so is healthy whatever its PyTorch does.
        torch_cure = None if jetson else "Install a CUDA build: pip install --force-reinstall torch"
        yield _attempt(f"{name}, PyTorch", partial(_run_pytorch, gpu), torch_cure)


def _run_small(device: str) -> str:
    crops = [draw_vehicle(number) for number in range(3)]
    vectors = Embedder(device=device).embed(crops)
    if device != "cpu":
        in_floats = Embedder(SMALL.file, "cpu").embed(crops)
        if (cosine := (vectors * in_floats).sum(1).min()) < MIN_COSINE:
            raise RunError(f"its vectors differ from the CPU's (cosine {cosine:.4f})")
    return "runs the model small"


def _run_crop_kernel(gpu: int) -> str:
    device = driver.get_device(gpu)
    noise = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)
    expected = resized(noise, 32, 32)
    with device.current(), closing(driver.Resources(device)) as resources:
        stream = resources.stream()
        source = resources.memory(noise.size)
        out = resources.memory(expected.size)
        found = resources.pinned(expected.shape, np.uint8)
        driver.call("cuMemcpyHtoDAsync", source, noise.ctypes.data, noise.size, stream)
        crops = Crops.whole([Picture.of(noise)._replace(address=source, gpu=gpu)])
        kernels.resize_crops(device, stream, crops.table, out, (32, 32, 3))
        driver.call("cuMemcpyDtoHAsync", found.ctypes.data, out, found.size, stream)
        driver.call("cuStreamSynchronize", stream)
        difference = np.abs(found.astype(int) - expected).max()
    if difference > 1:
        raise RunError(f"a crop differs from the CPU's by {difference} grey levels")
    return f"run on {device.name} ({device.architecture})"


def _start_tensorrt(gpu: int) -> str:
    trt = load_tensorrt()
    with driver.get_device(gpu).current():
        trt.Builder(logger(trt))
    plugin = "built" if plugin_path().is_file() else "not built" if find_nvcc() else "not built, and no nvcc"
    return f"{trt.__version__} starts; the optional plugin (vreid build-plugin) is {plugin}"


def _run_pytorch(gpu: int) -> str:
    import torch

    return f"adds up to {torch.ones(2, device=f'cuda:{gpu}').sum().item():g}"


def _attempt(subject: str, check: Callable[[], str], cure: str | None) -> Finding:
    try:
        return Finding(subject, check())
    except Exception as error:  # whatever goes wrong is the finding
        return Finding(subject, " ".join(str(error).split()), cure)
