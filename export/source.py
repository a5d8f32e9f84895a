"""What an export starts from: a checkpoint, or one of our ONNX files, which needs no torch."""

from collections.abc import Callable
from pathlib import Path

import onnx

from vreid_infer.backends.loading import Backend
from vreid_infer.backends.onnx_cpu import OnnxBackend, OnnxFile
from vreid_infer.export.half import restore_weights
from vreid_infer.support.errors import InputError
from vreid_infer.support.system import require_extra, thread_count


def open_source(path: Path) -> tuple[Backend, Callable[[], onnx.ModelProto]]:
    """The model on the CPU, which its exports must agree with, and the slower step that gives its graph."""
    if path.suffix.lower() == ".safetensors":
        require_extra("export")
        from vreid_infer.export.trace import trace
        from vreid_infer.train.inference.backend import TorchBackend
        from vreid_infer.train.models.checkpoint import load_checkpoint

        network = load_checkpoint(path)
        return TorchBackend(network, "cpu"), lambda: trace(network)
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path}: expected a .safetensors checkpoint or one of our .onnx models")
    file = OnnxFile.read(path)
    reference = OnnxBackend(file, thread_count(None))

    def graph() -> onnx.ModelProto:
        model = onnx.load_from_string(file.content)
        if reference.info.target == "onnxruntime":
            restore_weights(model)
        return model

    return reference, graph
