"""Gives another project's ONNX model our input, output and record. Needs no torch."""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from vreid_infer.backends.onnx_cpu import OnnxBackend
from vreid_infer.backends.onnx_file import OnnxFile, in_fixed_batches
from vreid_infer.export.graph import serialise
from vreid_infer.export.importers.foreign_file import input_of, output_of, read_whole
from vreid_infer.export.importers.wrapping import editable, widen_to_fp32, wrap
from vreid_infer.export.parity import check_parity, drawn_crops, required_cosine
from vreid_infer.export.stored_record import require_replaceable
from vreid_infer.models.conventions import Convention
from vreid_infer.models.formats import ONNX
from vreid_infer.models.record import METADATA_KEY, ModelInfo, require_input_side
from vreid_infer.support.arrays import Pixels, Vectors, unit_rows
from vreid_infer.support.cores import thread_count
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike, check_output, write_file

log = logging.getLogger(__name__)


def import_onnx(
    source: PathLike,
    out: PathLike,
    convention: Convention,
    output: str | None = None,
    overwrite: bool = False,
) -> ModelInfo:
    """Wrap a model fed by `convention`, write it if it agrees with the original, and return its record.

    `output` names the embedding among several outputs. A fixed batch size is freed if the graph bears that.
    Another model at `out` is replaced only with `overwrite`.
    """
    check_output(out, ONNX.suffix, [source])
    file = read_whole(Path(source))
    original = _Original(file, convention, output)
    if not overwrite:
        require_replaceable(Path(out), original.info)

    def attempt(info: ModelInfo) -> ModelInfo:
        model = editable(onnx.load_from_string(file.content), original.output)
        had_fp16 = widen_to_fp32(model)
        content = serialise(wrap(model, info, convention, original.input), info)
        wrapped = OnnxBackend(OnnxFile(content, source), thread_count(None))
        check_parity(original, wrapped, drawn_crops(), required_cosine("fp16" if had_fp16 else "fp32"))
        write_file(out, content)
        return info

    try:
        return attempt(original.info)
    except Exception as error:  # a graph with its batch size baked in can fail in any way, or just be wrong
        if not original.input.batch:
            raise
        log.info("keeping the batch size of %d, because a free one fails: %s", original.input.batch, error)
    return attempt(replace(original.info, fixed_batch=original.input.batch))


class _Original:
    """The foreign model as a backend, fed by NumPy."""

    device = "cpu"
    cropper = None
    lanes = 1
    batch_size = 4

    def __init__(self, file: OnnxFile, convention: Convention, output: str | None) -> None:
        self._session = file.open(thread_count(None))
        self._convention = convention
        if METADATA_KEY in self._session.get_modelmeta().custom_metadata_map:
            raise InputError(f"{file.name}: already has our record. Use it as it is.")

        self.input = input_of(self._session, file.name)
        self.output = output_of(self._session, file.name, output)
        given_height, given_width = convention.size or (None, None)
        height = self.input.height or given_height
        width = self.input.width or given_width
        if not height or not width:
            raise InputError(f"{file.name}: its input size is open. Pass its training size as --size.")
        require_input_side(height)
        require_input_side(width)

        blank = np.zeros((self.input.batch or 1, height, width, 3), np.uint8)
        digest = hashlib.sha256(file.content + repr((convention, height, width)).encode())
        if len(self._session.get_outputs()) > 1:
            digest.update(self.output.encode())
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
        return unit_rows(in_fixed_batches(self._features, batch, self.input.batch), "the model's output")

    def _features(self, batch: Pixels) -> Vectors:
        planes = self._convention.feed(batch)
        fed = planes.transpose(0, 2, 3, 1) if self.input.channels_last else planes
        (features,) = self._session.run([self.output], {self.input.name: fed.astype(self.input.dtype, "C")})
        return np.asarray(features, np.float32).reshape(len(batch), -1)
