"""What an export starts from: a checkpoint, or one of our ONNX files, which needs no torch."""

from pathlib import Path

import onnx

from vreid_infer.backend import Backend, open_backend
from vreid_infer.export.half import restore_weights
from vreid_infer.system import require_extra, thread_count


def open_source(path: Path) -> Backend:
    """The model on the CPU, as the reference that its exports must agree with."""
    if path.suffix.lower() not in (".safetensors", ".onnx"):
        raise ValueError(f"{path}: expected a .safetensors checkpoint or one of our .onnx models")
    return open_backend(path, "cpu", thread_count(None))


def read_graph(path: Path, reference: Backend) -> onnx.ModelProto:
    if path.suffix.lower() == ".safetensors":
        require_extra("export")
        from vreid_infer.export.trace import trace
        from vreid_infer.train.checkpoint import load_checkpoint

        return trace(load_checkpoint(path))
    model = onnx.load(path, load_external_data=False)
    if reference.info.target == "onnxruntime":
        restore_weights(model)
    return model
