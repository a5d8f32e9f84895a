"""What an export starts from: a checkpoint, or one of our ONNX files, which needs no torch."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import onnx
import onnx_ir as ir

from vreid_infer.backends.onnx_cpu import OnnxBackend
from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.backends.protocol import Backend
from vreid_infer.export.half import restore_weights
from vreid_infer.models.formats import CHECKPOINT, ONNX, format_of
from vreid_infer.support.cores import thread_count
from vreid_infer.support.errors import InputError
from vreid_infer.support.extras import require_extra


class Source(NamedTuple):
    """A model that is open for export."""

    reference: Backend  # the model on the CPU, which its exports must agree with
    read_graph: Callable[[], ir.Model]  # slow for a checkpoint, so called after the cheap checks


def open_source(path: Path) -> Source:
    """Open a checkpoint or one of our ONNX files. An engine cannot be exported."""
    kind = format_of(path)
    if kind is CHECKPOINT:
        return _open_checkpoint(path)
    if kind is ONNX:
        return _open_onnx(path)
    raise InputError(f"{path}: expected a .safetensors checkpoint or one of our .onnx models")


def _open_checkpoint(path: Path) -> Source:
    require_extra("export")
    from vreid_infer.export.trace import trace
    from vreid_infer.train.inference.backend import TorchBackend
    from vreid_infer.train.models.checkpoint import load_checkpoint

    network = load_checkpoint(path)
    return Source(TorchBackend(network, "cpu"), partial(trace, network))


def _open_onnx(path: Path) -> Source:
    file = OnnxFile.read(path)
    reference = OnnxBackend(file, thread_count(None))

    def read_graph() -> ir.Model:
        model = ir.serde.deserialize_model(onnx.load_from_string(file.content))
        if reference.info.target == "onnxruntime":
            restore_weights(model)
        return model

    return Source(reference, read_graph)
