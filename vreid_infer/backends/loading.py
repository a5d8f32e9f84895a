"""The contract between `Embedder` and whatever runs a network, and the choice among them."""

import re
import warnings
from pathlib import Path
from typing import Protocol

from vreid_infer.backends.cuda import driver
from vreid_infer.models.engine_file import read_engine
from vreid_infer.models.record import ModelInfo
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import MAX_MODEL_BYTES, PathLike, require_size
from vreid_infer.support.system import require_extra

RUN_MODEL = "model.safetensors"
BACKENDS = {".onnx": "onnxruntime", ".safetensors": "pytorch", ".engine": "tensorrt"}
MAX_THREADS_IN_A_BATCH = 8  # on a CPU; more gain nothing


class Backend(Protocol):
    info: ModelInfo
    device: str  # "cpu" or "cuda:N"
    batch_size: int  # the most images that one call of `run` should get
    lanes: int  # how many calls of `run` are worth making at once

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        """Embed an (N, size, size, 3) RGB batch. Safe from many threads.

        A call that is `alone` may use all the backend's threads; the others run side by side.
        """


def parse_device(device: str) -> tuple[str, int]:
    """Split a device name into "auto", "cpu" or "cuda", and a GPU number."""
    match = re.fullmatch(r"(auto|cpu)|(cuda)(?::(\d+))?", str(device))
    if not match:
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    return match[1] or match[2], int(match[3] or 0)


def model_file(model: PathLike) -> Path:
    """The file itself, or the checkpoint in a training run's folder."""
    path = Path(model, RUN_MODEL) if Path(model).is_dir() else Path(model)
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such model file. Leave the model out to use the bundled one.")
    if path.suffix.lower() not in BACKENDS:
        raise InputError(
            f"{path}: expected a .onnx, .engine or .safetensors model. Convert others with `vreid import`."
        )
    require_size(path, MAX_MODEL_BYTES, "a model")
    return path


def read_info(model: PathLike) -> ModelInfo:
    path = model_file(model)
    return read_engine(path).info if path.suffix.lower() == ".engine" else open_backend(path, "cpu", 1).info


def open_backend(model: PathLike, device: str, threads: int) -> Backend:
    """Load a model file with the backend for its type."""
    path, (kind, gpu) = model_file(model), parse_device(device)
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        return _open_onnx(path, kind, gpu, threads)
    if suffix == ".safetensors":
        require_extra("train")
        from vreid_infer.train.inference.backend import open_checkpoint

        return open_checkpoint(path, device, threads)
    if kind == "cpu":
        raise InputError(f"{path}: an engine runs on a GPU only. Use the .onnx model on the CPU.")
    from vreid_infer.backends.tensorrt_backend import TensorRTBackend

    return TensorRTBackend(read_engine(path), gpu, threads)


def _open_onnx(path: Path, kind: str, gpu: int, threads: int) -> Backend:
    from vreid_infer.backends.onnx_cpu import OnnxBackend, OnnxFile
    from vreid_infer.backends.onnx_cuda import open_on_gpu

    model = OnnxFile.read(path)
    if kind == "cuda" or (kind == "auto" and driver.gpu_count()):
        try:
            return open_on_gpu(model, gpu, threads)
        except RuntimeError as error:
            if kind == "cuda":
                raise
            warnings.warn(f"using the CPU, because {error}", stacklevel=4)
    return OnnxBackend(model, threads)
