"""Runs our ONNX models in ONNX Runtime on the CPU."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from vreid_infer.backends.loading import MAX_THREADS_IN_A_BATCH
from vreid_infer.models.conventions import FLOAT_TARGETS
from vreid_infer.models.record import INPUT, OUTPUT, ModelInfo
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import MAX_MODEL_BYTES, require_size

BATCH_PIXELS = 2**16  # larger batches push the feature maps out of the cache


class OnnxFile:
    """A model's bytes, so that all its sessions hold the same model even if the file changes."""

    def __init__(self, content: bytes, name: object) -> None:
        self.content, self.name = content, name

    @classmethod
    def read(cls, path: Path) -> "OnnxFile":
        require_size(path, MAX_MODEL_BYTES, "a model")
        return cls(path.read_bytes(), path)

    def open(self, threads: int, provider: Any = "CPUExecutionProvider", integer_kernels: bool = True) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures arrive as exceptions
        # Idle workers would otherwise spin between calls, on cores that the application needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.disable_quant_qdq", "0" if integer_kernels else "1")
        try:
            return ort.InferenceSession(self.content, options, providers=[provider], enable_fallback=False)
        except Exception as error:  # ONNX Runtime's exceptions share no other base
            reason = " ".join(str(error).split())[:300]
            advice = (
                "Use an export without --plugin" if "trt.plugins" in reason else "Export or copy it again"
            )
            raise InputError(f"{self.name}: cannot be loaded ({reason}). {advice}.") from error

    def info(self, session: Any) -> ModelInfo:
        """The record, checked against the graph's input and output."""
        info = ModelInfo.from_metadata(session.get_modelmeta().custom_metadata_map, self.name)
        shape = as_input(np.empty((0, *info.shape), np.uint8), info).shape
        expected = [(INPUT, list(shape[1:])), (OUTPUT, [info.dim])]
        found = [(end.name, end.shape[1:]) for end in (*session.get_inputs(), *session.get_outputs())]
        if found != expected:
            raise InputError(
                f"{self.name}: its record implies {expected}, but it has {found}. Export it again."
            )
        return info


class OnnxBackend:
    device = "cpu"

    def __init__(self, model: OnnxFile, threads: int) -> None:
        self._model, self._lock, self.lanes = model, threading.Lock(), threads
        self._session = model.open(min(threads, MAX_THREADS_IN_A_BATCH))
        self.info = info = model.info(self._session)
        # TensorRT's INT8 has full 8-bit weights, which integer kernels without VNNI would saturate on.
        self._integer_kernels = info.precision != "int8" or info.target != "tensorrt"
        if not self._integer_kernels:
            self._session = model.open(min(threads, MAX_THREADS_IN_A_BATCH), integer_kernels=False)
        self._lane_session = self._session if threads == 1 else None
        self.batch_size = info.fixed_batch or max(1, BATCH_PIXELS // info.size**2)

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        session = self._session if alone else self._single_threaded()
        return in_fixed_batches(
            lambda part: session.run([OUTPUT], {INPUT: as_input(part, self.info)})[0],
            batch,
            self.info.fixed_batch,
        )

    def _single_threaded(self) -> Any:
        """The session that the lanes share, opened on first need to keep start-up short."""
        with self._lock:
            if self._lane_session is None:
                self._lane_session = self._model.open(1, integer_kernels=self._integer_kernels)
            return self._lane_session


def as_input(batch: Pixels, info: ModelInfo) -> np.typing.NDArray[Any]:
    """Exports for other programs take floats; all others take the batch as it is."""
    return FLOAT_TARGETS[info.target].feed(batch) if info.target in FLOAT_TARGETS else batch


def in_fixed_batches(run: Callable[[Pixels], Vectors], batch: Pixels, size: int | None) -> Vectors:
    """`run` on parts of exactly `size` images, if there is such a size. Repeats fill the last."""
    if size is None:
        return run(batch)
    parts = (
        np.resize(batch[start : start + size], (size, *batch.shape[1:]))
        for start in range(0, len(batch), size)
    )
    return np.vstack([run(part) for part in parts])[: len(batch)]
