"""Reads another project's ONNX file with all its weights, and finds its input and its embedding."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.models.formats import MAX_MODEL_BYTES
from vreid_infer.support.errors import InputError

FLOAT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
EMBEDDING_NAME = re.compile(r"feat|emb|descr|vector", re.IGNORECASE)
OTHER_NAME = re.compile(r"logit|cl[as]s|score|prob|local|part", re.IGNORECASE)


class ForeignInput(NamedTuple):
    """A graph's one input. A size that it leaves open is None."""

    name: str
    dtype: Any
    channels_last: bool
    batch: int | None
    height: int | None
    width: int | None


def read_whole(path: Path) -> OnnxFile:
    """The model as one file would hold it, with any weights that lie in other files of its folder."""
    file = OnnxFile.read(path)
    try:
        model = onnx.load_from_string(file.content)
    except DecodeError as error:
        raise InputError(f"{path}: expected an ONNX model, got other or damaged data") from error
    if b"location" not in file.content:  # the key by which a tensor names its file
        return file

    apart = [tensor for tensor in model.graph.initializer if external_data_helper.uses_external_data(tensor)]
    size = len(file.content) + sum(map(_bytes_in, apart))
    if size >= MAX_MODEL_BYTES:
        raise InputError(f"{path}: expected a model of at most 2 GiB, got {size:,} bytes with its weights")
    before = model.SerializeToString()
    try:
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except (onnx.checker.ValidationError, ValueError, OSError) as error:
        raise InputError(
            f"{path}: its weights are in another file, which cannot be read ({error}). "
            "Keep that file beside it, under the name that it was exported with."
        ) from error
    whole = model.SerializeToString()
    return file if whole == before else OnnxFile(whole, path)  # a fingerprint depends on the very bytes


def input_of(session: Any, name: object) -> ForeignInput:
    """The input of a graph that takes a batch of pictures as floats, with the channels first or last."""
    inputs = session.get_inputs()
    if len(inputs) == 1 and inputs[0].type in FLOAT_TYPES and len(inputs[0].shape) == 4:
        (given,) = inputs
        batch, *sides = (side if isinstance(side, int) and side > 0 else None for side in given.shape)
        channels_last = sides[2] == 3 and sides[0] != 3
        channels, height, width = (sides[2], *sides[:2]) if channels_last else sides
        if channels in (3, None):
            return ForeignInput(given.name, FLOAT_TYPES[given.type], channels_last, batch, height, width)
    got = ", ".join(f"{given.type} {given.shape}" for given in inputs)
    raise InputError(f"{name}: expected one float input of shape (N, 3, H, W) or (N, H, W, 3), got {got}")


def output_of(session: Any, name: object, chosen: str | None) -> str:
    """The name of the embedding: the `chosen` output, the only one, or the only vector that is so named."""
    outputs = session.get_outputs()
    if chosen:
        found = [output for output in outputs if output.name == chosen]
    elif len(outputs) > 1:
        found = list(filter(_is_named_as_embedding, outputs))
    else:
        found = outputs
    if len(found) == 1 and found[0].type in FLOAT_TYPES:
        return str(found[0].name)
    listed = ", ".join(f"{output.name} {output.shape}" for output in outputs)
    raise InputError(f"{name}: expected one output to be the embedding, got {listed}. Name it with --output.")


def _is_named_as_embedding(output: Any) -> bool:
    is_flat = sum(side != 1 for side in output.shape[1:]) <= 1
    return is_flat and bool(EMBEDDING_NAME.search(output.name)) and not OTHER_NAME.search(output.name)


def _bytes_in(tensor: onnx.TensorProto) -> int:
    return math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
