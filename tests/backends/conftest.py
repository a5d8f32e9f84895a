"""`model` and `gpu` run a test on the stand-ins where there is no GPU, and on the GPU where there is one."""

import ctypes

import numpy as np
import onnxruntime as ort
import pytest
import torch

from vreid_infer import Embedder
from vreid_infer.backends.cuda import driver
from vreid_infer.backends.cuda.sharing import tensor_in
from vreid_infer.export.convert import export

REAL = [pytest.param(name, marks=pytest.mark.gpu) for name in ("pytorch", "onnxruntime", "tensorrt")]
PRODUCERS_DELAY_CYCLES = 20_000_000


class RealGpu:
    """Arrays are written late, on a stream of their own, so that a missing wait shows."""

    def __init__(self):
        self.stream = torch.cuda.Stream()

    def put(self, array):
        source = torch.from_numpy(array.copy()).cuda()
        tensor = torch.zeros_like(source)
        torch.cuda._sleep(PRODUCERS_DELAY_CYCLES)
        tensor.copy_(source)
        return tensor

    def overwrite(self, tensor, array):
        tensor.copy_(torch.from_numpy(array.copy()))

    def take(self, vectors):
        return torch.from_dlpack(vectors).cpu().numpy()


class FakeGpu:
    def __init__(self, fakes):
        from tests.stand_ins.cuda import CudaArray, DLPackArray

        self.driver = fakes.driver
        self.kinds = [CudaArray, DLPackArray]

    def put(self, array):
        self.kinds.reverse()
        return self.kinds[0](self.driver, array)

    def overwrite(self, foreign, array):
        foreign.overwrite(array)
        foreign.producer.finish(foreign.producer.end)

    def take(self, vectors):
        with driver.get_device(0).current():
            stream = self.driver.StreamCreate(0)
            capsule = vectors.__dlpack__(stream=stream)
            self.driver.StreamSynchronize(stream)
        tensor = tensor_in(capsule)
        assert (tuple(tensor.device), tensor.code, tensor.bits) == ((2, 0), 2, 32)
        shape = tensor.shape[: tensor.ndim]
        return np.frombuffer(ctypes.string_at(tensor.data, 4 * int(np.prod(shape))), np.float32).reshape(
            shape
        )


def require_cuda_provider():
    if "CUDAExecutionProvider" not in ort.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")


@pytest.fixture(params=["stand-in", *REAL])
def backend(request):
    if request.param == "stand-in":
        request.getfixturevalue("fake_gpu")
    elif request.param == "onnxruntime":
        require_cuda_provider()
    elif request.param == "tensorrt":
        pytest.importorskip("tensorrt")
    return request.param


@pytest.fixture
def gpu(backend, request):
    if backend == "stand-in":
        yield FakeGpu(request.getfixturevalue("fake_gpu"))
        return
    real = RealGpu()
    with torch.cuda.stream(real.stream):
        yield real


@pytest.fixture
def model(backend, checkpoint, exported, tmp_path):
    if backend == "pytorch":
        return checkpoint
    if backend == "onnxruntime":
        return exported("tensorrt", "fp16")
    export(
        exported(), tmp_path / "m.engine", precision="fp16" if backend == "tensorrt" else "fp32", max_batch=16
    )
    return tmp_path / "m.engine"


@pytest.fixture
def served(model):
    return Embedder(model, "cuda")


@pytest.fixture
def on_cpu(exported):
    return Embedder(exported(), "cpu")
