"""Runs our ONNX models in ONNX Runtime."""

import contextlib
import ctypes
import io
import sys
import threading
import warnings
from pathlib import Path
from typing import Any

import onnxruntime as ort

from vreid_infer.arrays import Pixels, Vectors
from vreid_infer.backend import parse_device
from vreid_infer.info import ModelInfo

INPUT, OUTPUT = "images", "vectors"
CUDA = "CUDAExecutionProvider"
MAX_MODEL_BYTES = 2**31  # the limit of the ONNX format
CPU_BATCH_PIXELS = 2**16  # larger batches push the feature maps out of the cache
GPU_BATCH_PIXELS = 2**22
MAX_THREADS_IN_A_BATCH = 8


class OnnxBackend:
    def __init__(self, path: Path, device: str, threads: int) -> None:
        kind, index = parse_device(device)
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise ValueError(f"{path}: expected a model of at most 2 GiB")
        self._path, self._model = path, path.read_bytes()
        gpu = self._open_gpu(index, required=kind == "cuda") if kind != "cpu" else None
        self._session = gpu or self._open(min(threads, MAX_THREADS_IN_A_BATCH))
        self._lane_session = self._session if gpu or threads == 1 else None
        self._lock = threading.Lock()
        self.info = ModelInfo.from_metadata(self._session.get_modelmeta().custom_metadata_map, path)
        self._check_signature()
        self.device = f"cuda:{index}" if gpu else "cpu"
        self.lanes = min(threads, 4) if gpu else threads
        self.batch_size = min(
            64, max(1, (GPU_BATCH_PIXELS if gpu else CPU_BATCH_PIXELS) // self.info.size**2)
        )

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        session = self._session if alone else self._single_threaded()
        vectors: Vectors = session.run([OUTPUT], {INPUT: batch})[0]
        return vectors

    def _single_threaded(self) -> Any:
        """The session that the lanes share, opened on first need to keep start-up short."""
        with self._lock:
            if self._lane_session is None:
                self._lane_session = self._open(1)
            return self._lane_session

    def _open(self, threads: int, provider: Any = "CPUExecutionProvider") -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures arrive as exceptions
        # Idle workers would otherwise spin between calls, on cores that the application needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            return ort.InferenceSession(self._model, options, providers=[provider], enable_fallback=False)
        except Exception as error:  # ONNX Runtime's exceptions share no other base
            reason = " ".join(str(error).split())[:300]
            raise ValueError(
                f"{self._path}: cannot be loaded ({reason}). Export or copy it again."
            ) from error

    def _open_gpu(self, index: int, required: bool) -> Any:
        """A CUDA session. If there is none to be had: None, or an error when it is `required`."""
        if index >= (gpus := _gpu_count()):
            problem = f"the NVIDIA driver shows {gpus} GPUs. Check `nvidia-smi`"
        elif CUDA not in ort.get_available_providers():
            problem = "this onnxruntime has no CUDA support. Replace it with onnxruntime-gpu"
        else:
            with contextlib.redirect_stdout(io.StringIO()):  # it prints what it misses
                ort.preload_dlls()
            with contextlib.suppress(ValueError):
                session = self._open(1, (CUDA, {"device_id": index, "cudnn_conv_algo_search": "HEURISTIC"}))
                if CUDA in session.get_providers():  # without its libraries, it returns a CPU session
                    return session
            problem = "ONNX Runtime could not start CUDA. Install the [gpu] extra"
        if required:
            raise RuntimeError(f"asked for cuda:{index}, but {problem}, or use the device 'cpu'.")
        if gpus:
            warnings.warn(f"using the CPU, because {problem}.", stacklevel=2)
        return None

    def _check_signature(self) -> None:
        size = self.info.size
        expected = [(INPUT, [size, size, 3]), (OUTPUT, [self.info.dim])]
        found = [
            (end.name, end.shape[1:]) for end in (*self._session.get_inputs(), *self._session.get_outputs())
        ]
        if found != expected:
            raise ValueError(
                f"{self._path}: its record implies {expected}, but it has {found}. Export it again."
            )


def _gpu_count() -> int:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    return count.value if not driver.cuInit(0) and not driver.cuDeviceGetCount(ctypes.byref(count)) else 0
