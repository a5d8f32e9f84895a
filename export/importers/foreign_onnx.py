"""Gives another project's ONNX model our input, output and record. Needs no torch."""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from vreid_infer.backends.onnx_cpu import OnnxBackend
from vreid_infer.backends.onnx_file import OnnxFile, in_fixed_batches
from vreid_infer.export.graph import serialise
from vreid_infer.export.importers.wrapping import wrap
from vreid_infer.export.parity import check_parity, drawn_crops, required_cosine
from vreid_infer.models.conventions import Convention
from vreid_infer.models.formats import ONNX
from vreid_infer.models.record import METADATA_KEY, ModelInfo, require_input_side
from vreid_infer.support.arrays import Pixels, Vectors, unit_rows
from vreid_infer.support.cores import thread_count
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike, check_output, write_file

log = logging.getLogger(__name__)


def import_onnx(source: PathLike, out: PathLike, convention: Convention) -> ModelInfo:
    """Wrap a model fed by `convention`, write it if it agrees with the original, and return its record.

    A fixed batch size is freed if the graph bears that, and kept if not.
    """
    check_output(out, ONNX.suffix, [source])
    file = OnnxFile.read(Path(source))
    original = _Original(file, convention)

    def attempt(info: ModelInfo) -> ModelInfo:
        model = wrap(onnx.load_from_string(file.content), info, convention, original.fixed_batch)
        content = serialise(model, info)
        wrapped = OnnxBackend(OnnxFile(content, source), thread_count(None))
        check_parity(original, wrapped, drawn_crops(), required_cosine("fp32"))
        write_file(out, content)
        return info

    try:
        return attempt(original.info)
    except Exception as error:  # a graph with its batch size baked in can fail in any way, or just be wrong
        if not original.fixed_batch:
            raise
        log.info("keeping the batch size of %d, because a free one fails: %s", original.fixed_batch, error)
    return attempt(replace(original.info, fixed_batch=original.fixed_batch))


class _Original:
    """The foreign model as a backend, fed by NumPy."""

    device = "cpu"
    lanes = 1
    batch_size = 4

    def __init__(self, file: OnnxFile, convention: Convention) -> None:
        self._session = file.open(thread_count(None))
        self._convention = convention
        if METADATA_KEY in self._session.get_modelmeta().custom_metadata_map:
            raise InputError(f"{file.name}: already has our record. Use it as it is.")

        self.fixed_batch, _, own_height, own_width = _input_shape(self._session, file.name)
        given_height, given_width = convention.size or (None, None)
        height = own_height or given_height
        width = own_width or given_width
        if not height or not width:
            raise InputError(f"{file.name}: its input size is open. Pass its training size as --size.")
        require_input_side(height)
        require_input_side(width)

        blank = np.zeros((self.fixed_batch or 1, height, width, 3), np.uint8)
        digest = hashlib.sha256(file.content + repr((convention, height, width)).encode())
        self.info = ModelInfo(
            architecture="imported",
            size=width,
            dim=self._features(blank).shape[1],
            retinex=None,
            options={"bgr": convention.bgr},
            resize=convention.resize,
            mean=convention.mean,
            std=convention.std,
            height=height,
            fingerprint=digest.hexdigest()[:16],
            provenance={"imported_from": Path(str(file.name)).name},
        )

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        return unit_rows(in_fixed_batches(self._features, batch, self.fixed_batch), "the model's output")

    def _features(self, batch: Pixels) -> Vectors:
        feed = {self._session.get_inputs()[0].name: self._convention.feed(batch)}
        return np.asarray(self._session.run(None, feed)[0]).reshape(len(batch), -1)


def _input_shape(session: Any, name: object) -> list[int | None]:
    """The N, C, H and W of the graph's one input, with None for those that it leaves open."""
    inputs = session.get_inputs()
    outputs = session.get_outputs()
    if len(inputs) == len(outputs) == 1 and inputs[0].type == "tensor(float)":
        shape = [side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape]
        if len(shape) == 4 and shape[1] in (3, None):
            return shape
    ends = ", ".join(f"{end.type} {end.shape}" for end in (*inputs, *outputs))
    raise InputError(f"{name}: expected one float32 (N, 3, H, W) input and one output, got {ends}")
