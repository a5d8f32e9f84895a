"""Opens a model file with a backend that `models.formats` lists for it."""

import logging
import warnings
from pathlib import Path

from vreid_infer.backends.cuda import driver
from vreid_infer.backends.protocol import Backend
from vreid_infer.models.formats import ENGINE, format_of
from vreid_infer.models.named import model_file
from vreid_infer.models.record import ModelInfo
from vreid_infer.support.checks import require_choice
from vreid_infer.support.devices import parse_device
from vreid_infer.support.errors import InputError
from vreid_infer.support.extras import require_extra
from vreid_infer.support.files import PathLike

log = logging.getLogger(__name__)


def open_backend(model: PathLike | None, device: str, threads: int, name: str | None = None) -> Backend:
    """Load a model.

    Args:
        model: A model file, a training run's folder, or None for the bundled model.
        device: "auto", "cpu", "cuda" or "cuda:N". A GPU that is asked for and not obtained is an error.
        threads: How many cores one call may use.
        name: Which of the backends of the file's format to use. By default, its first.
    """
    path = model_file(model)
    able = format_of(path).backends
    name = name or able[0]
    require_choice(f"the backend for {path.name}", name, able)
    backend = _OPENERS[name](path, device, threads)
    log.info("opened %s (model %s) with %s on %s", path, backend.info.fingerprint, name, backend.device)
    return backend


def read_info(model: PathLike | None) -> ModelInfo:
    """The record of a model file. It needs no GPU, even for an engine."""
    path = model_file(model)
    if format_of(path) is ENGINE:
        from vreid_infer.models.engine_file import read_engine

        return read_engine(path).info
    return open_backend(path, "cpu", 1).info


def _open_onnxruntime(path: Path, device: str, threads: int) -> Backend:
    from vreid_infer.backends.onnx_cpu import OnnxBackend
    from vreid_infer.backends.onnx_file import OnnxFile

    choice = parse_device(device)
    model = OnnxFile.read(path)
    if choice.kind == "cuda" or (choice.kind == "auto" and driver.gpu_count()):
        from vreid_infer.backends.onnx_cuda import open_on_gpu

        try:
            return open_on_gpu(model, choice.gpu, threads)
        except RuntimeError as error:
            if choice.kind == "cuda":
                raise
            warnings.warn(f"using the CPU, because {error}", stacklevel=5)  # where the Embedder is made
    return OnnxBackend(model, threads)


def _open_pytorch(path: Path, device: str, threads: int) -> Backend:
    require_extra("train")
    from vreid_infer.train.inference.backend import open_checkpoint

    return open_checkpoint(path, device, threads)


def _open_tensorrt(path: Path, device: str, threads: int) -> Backend:
    from vreid_infer.backends.tensorrt_backend import TensorRTBackend
    from vreid_infer.models.engine_file import read_engine

    choice = parse_device(device)
    if choice.kind == "cpu":
        raise InputError(f"{path}: an engine runs on a GPU only. Use the .onnx model on the CPU.")
    return TensorRTBackend(read_engine(path), choice.gpu, threads)


# Each imports what it needs only when it is called, which keeps start-up short.
_OPENERS = {"onnxruntime": _open_onnxruntime, "pytorch": _open_pytorch, "tensorrt": _open_tensorrt}
