"""Reads a model's intermediate results, from a checkpoint or from our ONNX."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from numpy.typing import NDArray

from vreid_infer.backends.onnx_cpu import OnnxFile, as_input
from vreid_infer.embedder import Embedder
from vreid_infer.models.record import INPUT, VIEW_PREFIX
from vreid_infer.pixels.images import ImageInput
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.train.models.checkpoint import load_checkpoint


def read_views(model: Path, images: Sequence[ImageInput]) -> tuple[Pixels, Vectors, dict[str, NDArray[Any]]]:
    """The model's inputs for these images, its vectors and its views."""
    embedder = Embedder(model, device="cpu")
    vectors, pixels = embedder.embed(images), prepare_batch(images, embedder.info)
    if model.suffix.lower() != ".onnx":
        with torch.no_grad():
            views = load_checkpoint(model).analyse(torch.from_numpy(pixels))[1]
        return pixels, vectors, {name: view.numpy() for name, view in views.items()}
    proto = onnx.load(model, load_external_data=False)
    names = [info.name for info in proto.graph.value_info if info.name.startswith(VIEW_PREFIX)]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = OnnxFile(proto.SerializeToString(), model).open(1, integer_kernels=False)
    arrays = session.run(names, {INPUT: as_input(pixels, embedder.info)})
    return pixels, vectors, {name.removeprefix(VIEW_PREFIX): a for name, a in zip(names, arrays, strict=True)}
