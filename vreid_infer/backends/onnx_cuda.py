"""Runs our ONNX models on ONNX Runtime's CUDA provider, on our own stream.

The provider plans every convolution again whenever the batch size changes, which a CUDA graph avoids.
"""

import contextlib
import io
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort

from vreid_infer.backends.cuda import driver
from vreid_infer.backends.cuda.buckets import default_batch_size
from vreid_infer.backends.cuda.graphs import Enqueue, is_recording
from vreid_infer.backends.cuda.slot import Slot
from vreid_infer.backends.gpu import GpuBackend
from vreid_infer.backends.onnx_file import OnnxFile, open_session
from vreid_infer.models.record import INPUT, OUTPUT
from vreid_infer.support.errors import InputError, RunError

CUDA = "CUDAExecutionProvider"
PROVIDER_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC"}


def open_on_gpu(model: OnnxFile, gpu: int, threads: int) -> GpuBackend:
    """After `load_cuda`: a backend on a GPU, or `RunError` where ONNX Runtime would silently use the CPU."""
    try:
        return OnnxCudaBackend(model, gpu, threads)
    except Exception as error:  # ONNX Runtime's exceptions share no other base
        model.info(model.open(1))  # raises if the file is at fault
        raise _did_not_start(gpu, error) from error


def session_on_gpu(path: str, gpu: int) -> Any:
    """A session for another project's model on a GPU, or `RunError` with the reason."""
    load_cuda(gpu)
    try:
        return _cuda_session(path, path, gpu, {})
    except (InputError, RunError) as error:
        open_session(path, path, 1)  # raises if the file is at fault
        raise _did_not_start(gpu, error) from error


class OnnxCudaBackend(GpuBackend):
    """A `Backend` for an ONNX file on one GPU. It has one slot, because a session keeps to one stream."""

    def __init__(self, model: OnnxFile, gpu: int, threads: int) -> None:
        resources = driver.Resources(driver.get_device(gpu), owner=self)
        with resources.device.current():
            stream = resources.stream()
            session = _cuda_session(model.content, model.name, gpu, {"user_compute_stream": stream})
            info = model.info(session)
            slot = Slot(resources, stream, info, default_batch_size(info))
            slot.prepare(partial(_bind, session, slot, gpu))
        super().__init__(resources.device, threads, [slot])


def load_cuda(gpu: int) -> None:
    """Load the libraries of the CUDA provider, or raise `RunError` if it cannot serve this GPU."""
    if gpu >= (count := driver.gpu_count()):
        raise RunError(f"cuda:{gpu} is not usable: the NVIDIA driver shows {count} GPUs. Check `nvidia-smi`.")
    if CUDA not in ort.get_available_providers():
        raise RunError(f"cuda:{gpu} is not usable: this onnxruntime has no CUDA support. Run `vreid doctor`.")
    with contextlib.redirect_stdout(io.StringIO()):  # it prints what it misses
        ort.preload_dlls()


def _did_not_start(gpu: int, error: Exception) -> RunError:
    return RunError(
        f"cuda:{gpu} is not usable: ONNX Runtime could not start CUDA. Install the [gpu] extra ({error})."
    )


def _cuda_session(model: bytes | str, name: object, gpu: int, options: dict[str, object]) -> Any:
    options = {"device_id": gpu, **PROVIDER_OPTIONS, **options}
    session = open_session(model, name, 1, (CUDA, options))
    if CUDA not in session.get_providers():
        raise RunError("its CUDA provider did not load")
    return session


def _bind(session: Any, slot: Slot, gpu: int, bucket: int) -> Enqueue:
    """What runs the session on the first `bucket` rows of a slot's buffers."""
    binding = session.io_binding()
    binding.bind_input(INPUT, "cuda", gpu, slot.input_type.type, (bucket, *slot.image_shape), slot.input)
    binding.bind_output(OUTPUT, "cuda", gpu, np.float32, (bucket, slot.info.dim), slot.output)
    no_waiting = ort.RunOptions()
    no_waiting.add_run_config_entry("disable_synchronize_execution_providers", "1")
    stream = slot.stream

    def enqueue() -> None:
        # Outside a recording it waits for our stream, because only then does it free its pinned tables.
        options = no_waiting if is_recording(stream) else None
        try:
            session.run_with_iobinding(binding, options)
        except Exception as error:  # ONNX Runtime's exceptions share no other base
            raise RunError(f"ONNX Runtime failed on cuda:{gpu}: {error}") from error

    return enqueue
