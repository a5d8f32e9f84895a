"""Runs our ONNX models on ONNX Runtime's CUDA provider, with bound buffers."""

import contextlib
import io
from typing import Any

import numpy as np
import onnxruntime as ort

from vreid_infer.backends.buckets import BucketedBackend, default_batch_size
from vreid_infer.backends.cuda import driver
from vreid_infer.backends.onnx_file import OnnxFile, as_input
from vreid_infer.models.record import INPUT, OUTPUT, ModelInfo
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.support.errors import RunError

CUDA = "CUDAExecutionProvider"
SLOTS = 2


def open_on_gpu(model: OnnxFile, gpu: int, threads: int) -> BucketedBackend:
    """A backend on a GPU, or `RunError` with the reason, where ONNX Runtime would silently use the CPU."""
    if gpu >= (count := driver.gpu_count()):
        problem = f"the NVIDIA driver shows {count} GPUs. Check `nvidia-smi`"
    elif CUDA not in ort.get_available_providers():
        problem = "this onnxruntime has no CUDA support. Run `vreid doctor`"
    else:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints what it misses
            ort.preload_dlls()
        problem = "ONNX Runtime could not start CUDA. Install the [gpu] extra"
        try:
            session = model.open(1, (CUDA, {"device_id": gpu, "cudnn_conv_algo_search": "HEURISTIC"}))
            if CUDA in session.get_providers():
                info = model.info(session)
                slots = [BoundSlot(session, info, "cuda", gpu) for _ in range(SLOTS)]
                backend = BucketedBackend(info, gpu, threads, default_batch_size(info), slots)
                backend.run(np.zeros((1, *info.shape), np.uint8))  # cuDNN loads only now
                return backend
        except Exception as error:  # ONNX Runtime's exceptions share no other base
            model.info(model.open(1))  # raises if the file is at fault
            problem += f" ({error})"
    raise RunError(f"cuda:{gpu} is not usable: {problem}.")


class BoundSlot:
    """Keeps an input and an output on the device for each bucket, so that a run allocates neither."""

    def __init__(self, session: Any, info: ModelInfo, kind: str, index: int) -> None:
        self._session = session
        self._info = info
        self._where = (kind, index)
        self._buckets: dict[int, tuple[Pixels, Any, Any, Any]] = {}

    def run(self, batch: Pixels, bucket: int) -> Vectors:
        """The (N, D) vectors of a prepared batch, computed at the batch size `bucket`."""
        if bucket not in self._buckets:
            self._buckets[bucket] = self._bind(bucket)
        padded, source, result, binding = self._buckets[bucket]
        if len(batch) < bucket:
            padded[: len(batch)] = batch
        source.update_inplace(as_input(padded if len(batch) < bucket else batch, self._info))
        binding.synchronize_inputs()
        self._session.run_with_iobinding(binding)
        return np.array(result.numpy()[: len(batch)])

    def _bind(self, bucket: int) -> tuple[Pixels, Any, Any, Any]:
        padded = np.zeros((bucket, *self._info.shape), np.uint8)
        example = as_input(padded, self._info)
        source = ort.OrtValue.ortvalue_from_shape_and_type(example.shape, example.dtype.type, *self._where)
        result = ort.OrtValue.ortvalue_from_shape_and_type((bucket, self._info.dim), np.float32, *self._where)
        binding = self._session.io_binding()
        binding.bind_ortvalue_input(INPUT, source)
        binding.bind_ortvalue_output(OUTPUT, result)
        return padded, source, result, binding
