"""Transformers through export: ours and imported ones, with the outliers that trained ones have."""

import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto
from torch import nn

from tests.export.test_gpu_graphs import operators_of, types_of
from tests.helpers import cosines
from vreid_infer import Embedder
from vreid_infer.cli.entry import main
from vreid_infer.export.convert import export
from vreid_infer.export.engine import build_plan

WIDTH = 64
BLOCKS = 2


class Block(nn.Module):
    """As CLIP has it, with PyTorch's own attention."""

    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)])
        self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
        self.wide = nn.Linear(WIDTH, 4 * WIDTH)
        self.narrow = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, tokens):
        normed = self.norms[0](tokens)
        tokens = tokens + self.attention(normed, normed, normed)[0]
        return tokens + self.narrow(nn.functional.gelu(self.wide(self.norms[1](tokens))))


class Vit(nn.Module):
    def __init__(self, loudness):
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 16, 16)
        self.blocks = nn.Sequential(*(Block() for _ in range(BLOCKS)))
        with torch.no_grad():
            for parameter in self.blocks.parameters():
                parameter += 0.05 * torch.randn_like(parameter)
            self.blocks[0].wide.weight[:3] *= loudness
            self.blocks[0].narrow.weight[:, :3] /= loudness

    def forward(self, images):
        return self.blocks(self.patches(images).flatten(2).transpose(1, 2)).mean(1)


def imported(folder, loudness):
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Vit(loudness).eval(),
            (torch.zeros(2, 3, 64, 64),),
            folder / "theirs.onnx",
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert not main(
        ["import", str(folder / "theirs.onnx"), "--from", "clip-reid", "-o", str(folder / "vit.onnx")]
    )
    return folder / "vit.onnx"


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    """Three channels inside its first MLP are 300 times as large as the others."""
    return imported(tmp_path_factory.mktemp("vit"), 300)


def product_types(path):
    """The type of each product's second operand, before any dequantising."""
    model = onnx.load(path)
    types = types_of(model)
    stored = {
        node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "DequantizeLinear"
    }
    operands = [node.input[1] for node in model.graph.node if node.op_type == "MatMul"]
    return [types[stored.get(name, name)] for name in operands]


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt"])
def test_int8_lowers_every_product_with_weights_and_bears_outliers(vit, crops, tmp_path, target):
    parity = export(vit, tmp_path / "m.onnx", target=target, precision="int8", crops=crops)
    assert product_types(tmp_path / "m.onnx").count(TensorProto.INT8) == 4 * BLOCKS
    assert parity.worst > 0.999


def test_an_int8_vector_does_not_depend_on_its_batch(vit, crops, tmp_path):
    export(vit, tmp_path / "m.onnx", precision="int8", crops=crops)
    served = Embedder(tmp_path / "m.onnx", "cpu", threads=1)
    white = np.full((9, 9, 3), 255, np.uint8)
    np.testing.assert_allclose(served.embed([crops[0], white])[0], served.embed(crops[0])[0], atol=1e-5)


def test_fp16_lowers_every_product(vit, crops, tmp_path):
    export(vit, tmp_path / "m.onnx", target="tensorrt", crops=crops)
    assert product_types(tmp_path / "m.onnx") == [TensorProto.FLOAT16] * 6 * BLOCKS


def test_tensorrts_int8_leaves_no_product_in_fp32_and_no_shape_arithmetic(vit, crops, tmp_path):
    export(vit, tmp_path / "m.onnx", target="tensorrt", precision="int8", crops=crops)
    model = onnx.load(tmp_path / "m.onnx")
    types = types_of(model)
    products = [types[node.output[0]] for node in model.graph.node if node.op_type == "MatMul"]
    assert set(products) == {TensorProto.FLOAT16}
    assert not operators_of(tmp_path / "m.onnx") & {"Shape", "Range"}


def test_fp16_spares_the_products_that_would_overflow(crops, tmp_path):
    source = imported(tmp_path, 1e5)
    export(source, tmp_path / "m.onnx", target="tensorrt", crops=crops)
    assert product_types(tmp_path / "m.onnx").count(TensorProto.FLOAT) == 2
    assert (
        cosines(*(Embedder(path, "cpu").embed(crops) for path in (source, tmp_path / "m.onnx"))).min() > 0.999
    )


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_tensorrt_rtx_builds_it(vit, crops, tmp_path, precision):
    trt = pytest.importorskip("tensorrt_rtx")
    path = tmp_path / "m.onnx"
    export(vit, path, target="tensorrt", precision=precision, crops=crops)
    assert len(build_plan(trt, onnx.load(path), 8)) > path.stat().st_size / 2
