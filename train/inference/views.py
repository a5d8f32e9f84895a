"""Reads a model's intermediate results, from a checkpoint or from our ONNX."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from numpy.typing import NDArray

from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.models.formats import ONNX, format_of
from vreid_infer.models.record import INPUT, VIEW_PREFIX, ModelInfo
from vreid_infer.pixels.images import ImageInput
from vreid_infer.pixels.preprocess import as_input, prepare_batch
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.errors import InputError
from vreid_infer.train.models.checkpoint import load_checkpoint

Arrays = dict[str, NDArray[Any]]


def read_views(model: Path, info: ModelInfo, images: Sequence[ImageInput]) -> tuple[Pixels, Arrays]:
    """For N images: the (N, H, W, 3) RGB input of the model that `info` describes, and its views by name."""
    pixels = prepare_batch(images, info)
    if format_of(model) is ONNX:
        return pixels, _views_in_graph(model, as_input(pixels, info))
    with torch.no_grad():
        _, views = load_checkpoint(model).analyse(torch.from_numpy(pixels))
    return pixels, {name: view.numpy() for name, view in views.items()}


def _views_in_graph(model: Path, fed: NDArray[Any]) -> Arrays:
    proto = onnx.load(model, load_external_data=False)
    names = [value.name for value in proto.graph.value_info if value.name.startswith(VIEW_PREFIX)]
    if not names:
        raise InputError(
            f"{model}: expected a checkpoint or an export of one, got an imported graph, "
            "whose inner layers are unknown."
        )
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = OnnxFile(proto.SerializeToString(), model).open(1, integer_kernels=False)
    arrays = session.run(names, {INPUT: fed})
    return {name.removeprefix(VIEW_PREFIX): array for name, array in zip(names, arrays, strict=True)}
