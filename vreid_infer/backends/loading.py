"""Opens a model file with a backend that `models.formats` lists for it."""

import logging
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from vreid_infer.backends.cuda import driver
from vreid_infer.backends.protocol import Backend
from vreid_infer.models.formats import ENGINE, format_of
from vreid_infer.models.named import SMALL, NamedModel, model_file, named_model
from vreid_infer.models.record import ModelInfo
from vreid_infer.support.caches import cached
from vreid_infer.support.checks import require_choice
from vreid_infer.support.devices import parse_device
from vreid_infer.support.errors import InputError
from vreid_infer.support.extras import require_extra
from vreid_infer.support.files import PathLike

FileFor = Callable[[bool], Path]  # gives the file for a GPU, or else the one for a CPU
Opened = TypeVar("Opened")
GPU_FORM = "fp16-2"  # numbered, so that a better graph replaces the one in a user's cache

log = logging.getLogger(__name__)


def open_backend(model: PathLike | None, device: str, threads: int, name: str | None = None) -> Backend:
    """Load a model.

    Args:
        model: A model's name or file, a training run's folder, or None for `small`.
        device: "auto", "cpu", "cuda" or "cuda:N". A GPU that is asked for and not obtained is an error.
        threads: How many cores one call may use.
        name: Which of the backends of the file's format to use. By default, its first.
    """
    named = named_model(model)
    path = named.file if named else model_file(model)
    able = format_of(path).backends
    name = name or able[0]
    require_choice(f"the backend for {named.name if named else path.name}", name, able)

    def file_for(on_gpu: bool) -> Path:
        return served_file(named, on_gpu) if named else path

    backend = _OPENERS[name](file_for, device, threads)
    info = backend.info
    described = f"{model or SMALL.name} (model {info.fingerprint}, {info.precision})"
    log.info("opened %s with %s on %s", described, name, backend.device)
    return backend


def served_file(named: NamedModel, on_gpu: bool) -> Path:
    """The form of a named model that suits a device. One that the package lacks is made once, and cached."""
    if named.cpu_file and not on_gpu:
        return named.cpu_file

    def make(out: Path) -> None:
        from vreid_infer.export.served_forms import write_for_cpu, write_for_gpu

        (write_for_gpu if on_gpu else write_for_cpu)(named, out)

    return cached(named.in_cache(GPU_FORM if on_gpu else "int8"), make)


def read_info(model: PathLike | None) -> ModelInfo:
    """The record of a model file. It needs no GPU, even for an engine."""
    path = model_file(model)
    if format_of(path) is ENGINE:
        from vreid_infer.models.engine_file import read_engine

        return read_engine(path).info
    return open_backend(path, "cpu", 1).info


def on_gpu_or_cpu(device: str, on_gpu: Callable[[int], Opened], on_cpu: Callable[[], Opened]) -> Opened:
    """Open something where a device's name asks. Under "auto", a GPU that fails gives a warning."""
    choice = parse_device(device)
    if choice.kind == "cuda" or (choice.kind == "auto" and driver.gpu_count()):
        try:
            return on_gpu(choice.gpu)
        except RuntimeError as error:
            if choice.kind == "cuda":
                raise
            warnings.warn(f"using the CPU, because {error}", stacklevel=6)  # where the Embedder is made
    return on_cpu()


def _open_onnxruntime(file_for: FileFor, device: str, threads: int) -> Backend:
    from vreid_infer.backends.onnx_cpu import OnnxBackend
    from vreid_infer.backends.onnx_file import OnnxFile

    def on_cpu() -> Backend:
        return OnnxBackend(OnnxFile.read(file_for(False)), threads)

    def on_gpu(gpu: int) -> Backend:
        from vreid_infer.backends.onnx_cuda import load_cuda, open_on_gpu
        from vreid_infer.export.served_forms import open_in_half

        load_cuda(gpu)  # first, since a named model's file may have to be made
        file = OnnxFile.read(file_for(True))
        info = file.record()
        if info.is_cpu_int8 and parse_device(device).kind == "auto":
            return on_cpu()  # CUDA has no kernels for it
        open_file = partial(open_on_gpu, gpu=gpu, threads=threads)
        return (open_in_half(file, open_file) if info.convertible else None) or open_file(file)

    return on_gpu_or_cpu(device, on_gpu, on_cpu)


def _open_pytorch(file_for: FileFor, device: str, threads: int) -> Backend:
    require_extra("train")
    from vreid_infer.train.inference.backend import open_checkpoint

    return open_checkpoint(file_for(False), device, threads)


def _open_tensorrt(file_for: FileFor, device: str, threads: int) -> Backend:
    from vreid_infer.backends.tensorrt_backend import TensorRTBackend
    from vreid_infer.models.engine_file import read_engine

    path = file_for(True)
    choice = parse_device(device)
    if choice.kind == "cpu":
        raise InputError(f"{path}: an engine runs on a GPU only. Use the .onnx model on the CPU.")
    return TensorRTBackend(read_engine(path), choice.gpu, threads)


# Each imports what it needs only when it is called, which keeps start-up short.
_OPENERS = {"onnxruntime": _open_onnxruntime, "pytorch": _open_pytorch, "tensorrt": _open_tensorrt}
