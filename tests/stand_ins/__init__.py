"""Stand-ins for the CUDA driver and the runtimes above it, so that our side of each runs without a GPU.

Device memory is host memory, kernels are their host build, and an engine is its ONNX graph.
"""

import ctypes
import subprocess
import sys
import weakref
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from vreid_infer.backends import gpu_jpeg, onnx_cuda
from vreid_infer.backends.cuda import driver, kernels
from vreid_infer.export import engine


def build_host_kernels(folder):
    library, source = folder / "host.so", Path(__file__).parents[1] / "csrc/host_kernels.cpp"
    flags = ["-std=c++17", "-O2", "-ffp-contract=off", "-fno-strict-aliasing", "-shared", "-fPIC"]
    subprocess.run(["c++", *flags, "-I", kernels.SOURCES, source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


@contextmanager
def installed(host_kernels, gpus=1):
    """Puts them all in place, and gives them as `driver`, `trt`, `ort` and `codec`."""
    from tests.stand_ins.cuda import Driver
    from tests.stand_ins.runtimes import CudaProvider, ImageCodec, TensorRT

    cuda = Driver(host_kernels, gpus)
    fakes = SimpleNamespace(driver=cuda, trt=TensorRT(cuda), ort=CudaProvider(cuda), codec=ImageCodec(cuda))
    finalizers = []

    def finalize(*arguments):
        finalizers.append(weakref.finalize(*arguments))
        return finalizers[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "api", lambda: cuda)
        patch.setattr(driver, "gpu_count", lambda: cuda.gpus)
        patch.setattr(driver, "cuda_version", lambda: (13, 0))
        patch.setattr(driver, "weakref", SimpleNamespace(finalize=finalize))
        patch.setattr(engine, "build_plan", fakes.trt.build_plan)
        patch.setattr(onnx_cuda, "open_session", fakes.ort.open)
        patch.setattr(onnx_cuda.ort, "get_available_providers", lambda: [onnx_cuda.CUDA])
        patch.setattr(onnx_cuda.ort, "preload_dlls", lambda: None)
        patch.setitem(sys.modules, "tensorrt", fakes.trt)
        patch.setitem(sys.modules, "nvidia.nvimgcodec", fakes.codec)
        try:
            yield fakes
        finally:
            for finalizer in finalizers:  # while their driver is still there
                finalizer()
            driver.get_device.cache_clear()
            gpu_jpeg._decoder.cache_clear()
