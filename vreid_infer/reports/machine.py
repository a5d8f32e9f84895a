"""Names the hardware and the versions that results depend on."""

import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

from vreid_infer import _native
from vreid_infer.backends.cuda import driver
from vreid_infer.support.cores import thread_count

PACKAGES = "vreid-infer", "numpy", "pillow", "onnx", "torch", "timm", "cuda-bindings", "tensorrt"
RUNTIMES = "onnxruntime", *(f"onnxruntime-{kind}" for kind in ("gpu", "openvino", "directml", "rocm"))


def describe_machine() -> dict[str, Any]:
    """The processor, cores, kernel variants, GPUs, system and package versions, as a JSON object."""
    versions = {name: version for name in (*PACKAGES, *RUNTIMES) if (version := version_of(name))}
    return {
        "cpu": _processor(),
        "cores": thread_count(None),
        "kernels": [_native.instruction_sets()[0], _native.scan_variants()[0]],
        "gpus": [_gpu(number) for number in range(driver.gpu_count())],
        "system": platform.platform(),
        "versions": {"python": platform.python_version(), **versions},
    }


def version_of(package: str) -> str | None:
    """The installed version of a distribution, or None. It is not imported."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def is_jetson() -> bool:
    """Whether this is NVIDIA's Linux for Tegra, by the same sign as pyproject.toml uses."""
    return "tegra" in platform.release()


def _processor() -> str:
    for file, pattern in ("/proc/device-tree/model", "([^\0]+)"), ("/proc/cpuinfo", r"model name\s*: (.+)"):
        if Path(file).is_file() and (found := re.search(pattern, Path(file).read_text())):
            return found[1].strip()
    return platform.processor() or platform.machine()


def _gpu(number: int) -> str:
    try:
        device = driver.get_device(number)
    except (ImportError, RuntimeError):  # without the [gpu] extra, it can be counted but not named
        return f"cuda:{number}"
    return f"{device.name} ({device.architecture})"
