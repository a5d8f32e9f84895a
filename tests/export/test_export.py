import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from onnx import numpy_helper

from tests.helpers import tiny_checkpoint
from vreid_infer import Embedder
from vreid_infer.backends.loading import read_info
from vreid_infer.backends.onnx_cpu import OnnxBackend
from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.export import convert, half
from vreid_infer.export.convert import export
from vreid_infer.export.parity import check_parity
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.train.inference.views import read_views
from vreid_infer.train.models.checkpoint import load_checkpoint


@pytest.fixture
def exports(exported):
    return {precision: exported("onnxruntime", precision) for precision in ("fp32", "fp16", "int8")}


@pytest.mark.parametrize(("precision", "floor"), [("fp32", 0.9999), ("fp16", 0.999), ("int8", 0.97)])
def test_exports_agree_with_pytorch_at_any_batch_size(checkpoint, exports, crops, precision, floor):
    network, backend = load_checkpoint(checkpoint), OnnxBackend(OnnxFile.read(exports[precision]), 2)
    assert (backend.info.precision, backend.info.fingerprint) == (precision, network.info.fingerprint)
    pixels = prepare_batch(crops[:37], network.info)
    with torch.no_grad():
        expected, views = (
            network(torch.from_numpy(pixels)).numpy(),
            network.analyse(torch.from_numpy(pixels))[1],
        )
    if "homography" in views:
        assert (views["homography"] - torch.eye(3)).abs().amax((1, 2)).min() > 0.15
    whole = backend.run(pixels)
    assert (whole * expected).sum(1).min() >= floor
    for count in 1, 3:
        np.testing.assert_allclose(backend.run(pixels[:count]), whole[:count], atol=1e-5)


def test_files_are_plain_small_and_private(exports):
    for path in exports.values():
        model = onnx.load(path)
        assert {node.domain for node in model.graph.node} == {""} and len(model.graph.output) == 1
        assert model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8
        assert b'.py"' not in path.read_bytes() and b"classifier" not in path.read_bytes()
    fp32, fp16, int8 = (path.stat().st_size for path in exports.values())
    assert int8 < 0.6 * fp32 and fp16 < 0.6 * fp32


def test_an_export_keeps_the_views(checkpoint, exports, crops):
    expected = read_views(checkpoint, read_info(checkpoint), crops[:2])[1]
    for precision, path in exports.items():
        found = read_views(path, read_info(path), crops[:2])[1]
        assert found.keys() == expected.keys()
        for name, view in expected.items():
            assert (
                np.abs(found[name] - view).mean()
                < (0.1 if precision == "int8" else 0.01) * np.abs(view).mean()
            )


def test_int8_weights_cannot_saturate(exports):
    tensors = [numpy_helper.to_array(t) for t in onnx.load(exports["int8"]).graph.initializer]
    largest = max(np.abs(t.astype(int)).max() for t in tensors if t.dtype == np.int8)
    assert largest > 32 and 2 * 255 * largest < 2**15


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
def test_int8_on_a_processor_without_vnni(exports, crops, tmp_path):
    code = (
        "import sys, numpy, vreid_infer as v; assert v._native.instruction_sets()[0] == 'avx2';"
        "numpy.save(sys.argv[1], v.Embedder(sys.argv[2], 'cpu', 1).embed(sys.argv[3:]))"
    )
    command = [sys.executable, "-c", code, tmp_path / "out.npy", exports["int8"], *crops[:2]]
    subprocess.run(
        ["qemu-x86_64", "-cpu", "Haswell", *command], check=True, capture_output=True, cwd=tmp_path
    )
    assert (np.load(tmp_path / "out.npy") * Embedder(exports["int8"], "cpu").embed(crops[:2])).sum(
        1
    ).min() > 0.995


@pytest.mark.reported("KaiyangZhou/deep-person-reid#585")
def test_parity_sees_a_fault_that_only_batches_show(exports, crops):
    good, mixing = (OnnxBackend(OnnxFile.read(exports["fp32"]), 1) for _ in range(2))
    mixing.run = lambda batch: good.run(batch)[::-1]
    with pytest.raises(RuntimeError, match="differs"):
        check_parity(good, mixing, crops[::6], 0.9999)


def test_a_failed_export_writes_nothing(tmp_path, monkeypatch):
    def damage(model):
        weights = max(model.graph.initializers.values(), key=lambda value: value.const_value.size)
        weights.const_value = ir.tensor(-weights.const_value.numpy())

    monkeypatch.setattr(half, "store_weights_as_half", damage)
    source = tiny_checkpoint(tmp_path / "m.safetensors", "baseline")
    (tmp_path / "m.onnx").write_text("the previous export")
    with pytest.raises(RuntimeError, match="nothing was written"):
        export(source, tmp_path / "m.onnx", precision="fp16", overwrite=True)
    with pytest.raises(ValueError, match="--calibration"):
        export(source, tmp_path / "m.onnx", precision="int8", overwrite=True)
    assert (tmp_path / "m.onnx").read_text() == "the previous export" and len(list(tmp_path.iterdir())) == 2


def test_the_modern_recipes_layers_export(tmp_path, crops):
    source = tiny_checkpoint(
        tmp_path / "m.safetensors", stages=4, last_stride=1, pooling="gem", neck=True, size=75
    )
    assert export(source, tmp_path / "m.onnx", precision="int8", crops=crops).mean >= 0.99


def test_labels_give_the_change_in_map_and_guard_int8(vreid, vehicles, tmp_path, monkeypatch):
    command = ["export", "-o", "m.onnx", "--precision", "int8", "--calibration"]
    assert "not measured" in vreid("export", "-o", "plain.onnx", "--calibration", vehicles / "000").err
    assert "change in mAP: +0.0 points on 12 queries" in vreid(*command[:3], "--calibration", vehicles).err
    (tmp_path / "m.onnx").unlink()

    class Forgetful(OnnxBackend):
        def run(self, batch, alone=True):
            vectors = super().run(batch, alone)[:, :2]
            return np.pad(
                vectors / np.linalg.norm(vectors, axis=1, keepdims=True), ((0, 0), (0, self.info.dim - 2))
            )

    monkeypatch.setattr(convert, "OnnxBackend", Forgetful)
    monkeypatch.setattr(convert, "required_cosine", lambda precision: -1)
    assert "INT8 changes mAP by -" in vreid(*command, vehicles, status=1).err
    assert not (tmp_path / "m.onnx").exists()
    assert "change in mAP: -" in vreid(*command, vehicles, "--allow-loss").err
