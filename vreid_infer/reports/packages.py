"""Finds installed packages that clash with each other, or with the driver. None of them is imported."""

import sys
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from vreid_infer.backends.cuda import driver
from vreid_infer.reports.machine import RUNTIMES, is_jetson, version_of

OPENCVS = tuple(f"opencv{kind}-python{end}" for kind in ("", "-contrib") for end in ("", "-headless"))
GPU_WHEELS_CUDA = 13  # what the wheels of onnxruntime-gpu and tensorrt are built for


@dataclass(frozen=True)
class Finding:
    """One line of `vreid doctor`."""

    subject: str
    text: str
    cure: str | None = None  # set if this is a problem


def has_cuda_wheel() -> bool:
    """Whether pip has an ONNX Runtime with CUDA for this machine."""
    return not is_jetson() and sys.version_info >= (3, 11)


def onnx_runtimes(gpus: int) -> Finding:
    """There must be one, and the one with CUDA if that could serve a GPU."""
    found = _installed(RUNTIMES)
    text = _listed(found) or "not installed"
    needs_cuda = bool(gpus) and has_cuda_wheel()
    wanted = "onnxruntime-gpu" if needs_cuda or "onnxruntime-gpu" in found else "onnxruntime"
    cure = _replace(found, wanted)
    if len(found) > 1:
        return Finding("ONNX Runtime", f"{text}: they overwrite each other's files", cure)
    return Finding("ONNX Runtime", text, cure if not found or (needs_cuda and wanted not in found) else None)


def opencvs() -> Finding:
    """Only training needs one. Two from pip overwrite each other, and one from pip hides the system's."""
    found = _installed(OPENCVS)
    specs = (PathFinder.find_spec("cv2", [folder]) for folder in sys.path)
    places = list(dict.fromkeys(Path(spec.origin).resolve() for spec in specs if spec and spec.origin))
    if len(found) > 1:
        fullest = min(found, key=lambda name: ("contrib" not in name, "headless" in name))
        return Finding(
            "OpenCV", f"{_listed(found)}: they overwrite each other's files", _replace(found, fullest)
        )
    if len(places) > 1 and found and is_jetson():
        text = f"{_listed(found)} hides JetPack's, which reads cameras through GStreamer"
        return Finding("OpenCV", text, f"pip uninstall -y {' '.join(found)}")
    if not places:
        return Finding("OpenCV", "not installed, which only training minds")
    hidden = f", which hides {places[1]}" if len(places) > 1 else ""
    return Finding("OpenCV", f"{_listed(found) or places[0]}{hidden}")


def cuda_bindings() -> Finding:
    """The driver must know the CUDA version that the packages were built for."""
    major, minor = driver.cuda_version()
    text = f"runs CUDA up to {major}.{minor}"
    bindings = version_of("cuda-bindings")
    if major < GPU_WHEELS_CUDA and version_of("onnxruntime-gpu") and not is_jetson():
        cure = "Install NVIDIA's driver 580 or later."
        return Finding("driver", f"{text}, but onnxruntime-gpu is for CUDA {GPU_WHEELS_CUDA}", cure)
    if bindings and int(bindings.split(".")[0]) > major:
        cure = f"pip install 'cuda-bindings=={major}.*'"
        return Finding("driver", f"{text}, but cuda-bindings is {bindings}", cure)
    return Finding("driver", text)


def _installed(packages: tuple[str, ...]) -> dict[str, str]:
    return {name: version for name in packages if (version := version_of(name))}


def _listed(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _replace(found: dict[str, str], wanted: str) -> str:
    return (f"pip uninstall -y {' '.join(found)} && " if found else "") + f"pip install {wanted}"
