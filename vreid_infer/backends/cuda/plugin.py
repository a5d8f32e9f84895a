"""Builds the TensorRT plugin from the sources in the package, and loads it."""

import hashlib
import os
import shutil
import subprocess
import threading
from pathlib import Path
from typing import Any

from vreid_infer.backends.cuda import driver
from vreid_infer.backends.cuda.kernels import SOURCES
from vreid_infer.support.caches import cache_folder
from vreid_infer.support.errors import RunError
from vreid_infer.support.files import atomic_path

PLUGIN_NAME = "VreidPerspective"
PLUGIN_VERSION = "1"
_loading = threading.Lock()


def plugin_path() -> Path:
    """Where the plugin's library is: $VREID_PLUGIN, or a name in the cache that changes with the sources."""
    if chosen := os.environ.get("VREID_PLUGIN"):
        return Path(chosen)
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SOURCES.iterdir()))).hexdigest()
    return cache_folder() / f"libvreid_perspective-{digest[:12]}.so"


def find_nvcc() -> str | None:
    """The path of CUDA's compiler, from the PATH or under $CUDA_HOME, or None."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")  # JetPack keeps it off the PATH
    return shutil.which("nvcc") or shutil.which("nvcc", path=toolkit)


def build_plugin(
    include: Path | None = None, architectures: list[str] | None = None, for_triton: bool = False
) -> Path:
    """Compile the plugin, by default for this machine's GPUs. `include` holds TensorRT's headers.

    Triton only opens a library, so the one for it registers itself. It is a second file, beside the first.
    """
    if not (nvcc := find_nvcc()):
        raise FileNotFoundError("expected nvcc on the PATH or under $CUDA_HOME. Install the CUDA toolkit.")
    architectures = architectures or [driver.get_device(n).architecture for n in range(driver.gpu_count())]
    if not architectures:
        raise RunError("there is no GPU to build for. Name one with --arch, such as --arch sm_87.")
    command = [nvcc, "-std=c++17", "-O3", "--shared", "-Xcompiler=-fPIC", str(SOURCES / "plugin.cu")]
    command += [
        f"-gencode=arch=compute_{name.removeprefix('sm_')},code={name}" for name in set(architectures)
    ]
    command += [f"-I{include}"] if include else []
    out = plugin_path()
    if for_triton:
        command += ["-DVREID_REGISTERS_ITSELF", "-ldl"]
        out = out.with_stem(f"{out.stem}-triton")
    with atomic_path(out) as temporary:
        result = subprocess.run([*command, "-o", str(temporary)], capture_output=True, text=True, check=False)
        if "NvInferRuntime.h: No such file" in result.stderr:
            raise FileNotFoundError(
                "TensorRT's C++ headers were not found, and its pip packages have none. Install "
                "libnvinfer-headers-dev, or pass --include with the headers of github.com/NVIDIA/TensorRT."
            )
        if result.returncode:
            raise RunError(f"nvcc failed: {result.stderr.strip()[-1500:]}")
    return out


def load_plugin(trt: Any) -> None:
    """Register the plugin with TensorRT, unless it is there already."""
    registry = trt.get_plugin_registry()
    path = plugin_path()
    with _loading:
        if any(creator.name == PLUGIN_NAME for creator in registry.all_creators):
            return
        if not path.is_file():
            raise FileNotFoundError(f"this model needs the plugin {path}. Build it: vreid build-plugin")
        if registry.load_library(str(path)) is None:
            raise RunError(f"TensorRT cannot load {path}. Build it again: vreid build-plugin")
