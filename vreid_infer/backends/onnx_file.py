"""Our ONNX files in ONNX Runtime, on any provider: their sessions and their record."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from vreid_infer.models.formats import MAX_MODEL_BYTES
from vreid_infer.models.record import INPUT, OUTPUT, ModelInfo
from vreid_infer.pixels.preprocess import as_input, empty_batch
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import require_size

CPU = "CPUExecutionProvider"


class OnnxFile:
    """A model's bytes, so that all its sessions hold the same model even if the file changes."""

    def __init__(self, content: bytes, name: object) -> None:
        self.content = content
        self.name = name  # for errors

    @classmethod
    def read(cls, path: Path) -> "OnnxFile":
        """Read a file of up to 2 GiB. Its content is not checked until it is opened."""
        require_size(path, MAX_MODEL_BYTES, "a model")
        return cls(path.read_bytes(), path)

    def open(self, threads: int, integer_kernels: bool = True) -> Any:
        """A new session on the CPU. Without `integer_kernels`, an INT8 graph is computed in FP32."""
        content = self.content if integer_kernels else _widened(self.content)
        return open_session(content, self.name, threads, CPU, integer_kernels)

    def record(self) -> ModelInfo:
        """The model record, without the time that a session takes."""
        import onnx
        from google.protobuf.message import DecodeError

        try:
            entries = onnx.load_from_string(self.content).metadata_props
        except DecodeError as error:
            raise InputError(f"{self.name}: cannot be loaded ({error}). Export or copy it again.") from error
        return ModelInfo.from_metadata({entry.key: entry.value for entry in entries}, self.name)

    def info(self, session: Any) -> ModelInfo:
        """The model record of one of this file's sessions, checked against the graph's input and output."""
        info = ModelInfo.from_metadata(session.get_modelmeta().custom_metadata_map, self.name)
        input_shape = as_input(empty_batch(0, info), info).shape
        expected = [(INPUT, list(input_shape[1:])), (OUTPUT, [info.dim])]
        found = [(end.name, end.shape[1:]) for end in (*session.get_inputs(), *session.get_outputs())]
        if found != expected:
            raise InputError(
                f"{self.name}: its record implies {expected}, but it has {found}. Export it again."
            )
        return info


def open_session(
    model: bytes | str, name: object, threads: int, provider: Any = CPU, integer_kernels: bool = True
) -> Any:
    """An `InferenceSession` for any model's bytes or path. `name` is for errors."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions
    # Idle workers would otherwise spin between calls, on cores that the application needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.disable_quant_qdq", "0" if integer_kernels else "1")
    try:
        return ort.InferenceSession(model, options, providers=[provider], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's exceptions share no other base
        reason = " ".join(str(error).split())[:300]
        needs_plugin = "trt.plugins" in reason
        advice = "Use an export without --plugin" if needs_plugin else "Export or copy it again"
        raise InputError(f"{name}: cannot be loaded ({reason}). {advice}.") from error


def in_fixed_batches(run: Callable[[Pixels], Vectors], batch: Pixels, size: int | None) -> Vectors:
    """Call `run` on parts of exactly `size` images, or on all at once for None. Repeats fill the last."""
    if size is None:
        return run(batch)
    results = []
    for start in range(0, len(batch), size):
        filled = np.resize(batch[start : start + size], (size, *batch.shape[1:]))
        results.append(run(filled))
    return np.vstack(results)[: len(batch)]


def _widened(content: bytes) -> bytes:
    """A graph with FP32 in place of FP16, which JetPack 6's ONNX Runtime truncates when it should round."""
    import onnx

    model = onnx.load_from_string(content)
    half, single = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
    for weight in model.graph.initializer:
        if weight.data_type == half:
            wide = onnx.numpy_helper.to_array(weight).astype(np.float32)
            weight.CopyFrom(onnx.numpy_helper.from_array(wide, weight.name))
    for cast in (node for node in model.graph.node if node.op_type == "Cast"):
        for attribute in cast.attribute:
            if attribute.name == "to" and attribute.i == half:
                attribute.i = single
    del model.graph.value_info[:]
    return bytes(model.SerializeToString())
