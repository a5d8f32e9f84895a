"""The graphs for GPU targets, run on the CPU and built by TensorRT-RTX, which needs no GPU."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from onnx import TensorProto, numpy_helper

from tests.helpers import blocky_image, cosines, drawn_batch
from vreid_infer import Embedder, ModelInfo, Retinex, retinex
from vreid_infer.backends import onnx_file
from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.export import rewrites
from vreid_infer.export.convert import export
from vreid_infer.export.engine import build_plan
from vreid_infer.export.graph import to_proto
from vreid_infer.export.shapes import remove_shape_arithmetic
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.train.inference.half_network import HalfNetwork
from vreid_infer.train.models.checkpoint import load_checkpoint
from vreid_infer.train.models.retinex import TorchRetinex

lfasm_only = pytest.mark.parametrize("checkpoint", ["lfasm"], indirect=True)
sdlau_only = pytest.mark.parametrize("checkpoint", ["sdlau"], indirect=True)


def operators_of(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def types_of(model):
    graph = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    return types | {tensor.name: tensor.data_type for tensor in graph.initializer}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.reported("JDAI-CV/fast-reid#527")
def test_tensorrt_rtx_builds_the_graph(exported, precision):
    trt = pytest.importorskip("tensorrt_rtx")
    path = exported("tensorrt", precision)
    onnx.checker.check_model(path, full_check=True)
    assert len(build_plan(trt, onnx.load(path), 8)) > path.stat().st_size / 2


@sdlau_only
def test_a_graph_that_tensorrt_refuses_is_an_error(exported):
    with pytest.raises(RuntimeError, match="cannot read the graph"):
        build_plan(pytest.importorskip("tensorrt_rtx"), onnx.load(exported("onnxruntime", "int8")), 8)


@pytest.mark.reported("NVIDIA/TensorRT#1787")
def test_fp16_spares_the_sensitive_parts(exported):
    model = onnx.load(exported("tensorrt", "fp16"))
    types = types_of(model)
    halved = {node.op_type for node in model.graph.node if types[node.output[0]] == TensorProto.FLOAT16}
    assert halved <= {"Cast", "Conv", "Relu", "Add", "Mul", "MaxPool", "ReduceMax", "Resize", "Concat"}
    convolutions = [types[node.input[1]] for node in model.graph.node if node.op_type == "Conv"]
    assert convolutions.count(TensorProto.FLOAT16) > 0.7 * len(convolutions)
    grids = {node.input[1] for node in model.graph.node if node.op_type == "GridSample"}
    for node in reversed(model.graph.node):  # everything between the localisers and the sampling
        if grids & set(node.output) and node.op_type != "Gemm":
            assert types[node.output[0]] != TensorProto.FLOAT16
            grids.update(node.input if node.op_type != "Shape" else ())


def test_int8_is_symmetric_with_unrounded_biases(exported):
    graph = onnx.load(exported("tensorrt", "int8")).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert len(zeros) > 20 and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    biases = [name for node in graph.node if node.op_type == "Conv" for name in node.input[2:]]
    assert all(constants[name].dtype.kind == "f" for name in biases)


def test_int8_keeps_in_fp32_only_what_fp16_does(exported):
    def in_fp32(precision):
        model = onnx.load(exported("tensorrt", precision))
        types = types_of(model)
        return Counter(
            node.op_type for node in model.graph.node if types[node.output[0]] == TensorProto.FLOAT
        )

    assert in_fp32("int8") == in_fp32("fp16")


@sdlau_only
def test_a_cpu_checks_int8_without_fp16(exported, monkeypatch):
    """ONNX Runtime 1.20 would truncate there, and so refuse a good engine."""
    path, opened = exported("tensorrt", "int8"), []
    monkeypatch.setattr(onnx_file, "open_session", lambda content, *rest: opened.append(content))
    OnnxFile.read(path).open(1, integer_kernels=False)
    assert TensorProto.FLOAT16 not in types_of(onnx.load_from_string(opened[0])).values()


def test_int8_quantises_every_residual_sum(exported):
    graph = ir.load(exported("tensorrt", "int8")).graph
    sums = [node for node in graph if node.op_type == "Add" and node.outputs[0].name.endswith(".half")]
    makers = {tuple(sorted(maker.op_type for maker in node.predecessors())) for node in sums}
    assert len(sums) >= 3
    assert makers <= {("Conv", "DequantizeLinear"), ("DequantizeLinear", "DequantizeLinear")}


@pytest.mark.parametrize(
    ("target", "precision"),
    [("tensorrt", "fp16"), ("tensorrt", "int8"), ("boxmot", "fp32"), ("boxmot", "int8")],
)
def test_a_gpu_hosts_graph_has_no_shape_arithmetic(exported, target, precision):
    assert not operators_of(exported(target, precision)) & {"Shape", "Range"}


@pytest.mark.parametrize(("side", "wanted"), [(4, 8), (2, 3), (3, 5), (7, 13), (13, 25)])
def test_a_resize_without_shapes_picks_the_same_pixels(side, wanted):
    model = ir.from_onnx_text(f"""<ir_version: 9, opset_import: ["": 18]>
        g (uint8[n,{side},{side},3] images) => (float[n,3,{wanted},{wanted}] y)
        <int64[2] sides = {{{wanted}, {wanted}}}, float[n,3,{side},{side}] maps> {{
            floats = Cast<to=1>(images)
            maps = Transpose<perm=[0,3,1,2]>(floats)
            kept = Shape<end=2>(maps)
            sizes = Concat<axis=0>(kept, sides)
            y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(maps, "", "", sizes)
        }}""")
    images = np.random.default_rng(0).integers(0, 256, (5, side, side, 3), np.uint8)

    def run():
        return OnnxFile(to_proto(model).SerializeToString(), "test").open(1).run(None, {"images": images})[0]

    expected = run()
    remove_shape_arithmetic(model)
    assert "Shape" not in {node.op_type for node in model.graph}
    np.testing.assert_array_equal(run(), expected)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_tensorrt_rtx_builds_small(crops, tmp_path, precision):
    trt = pytest.importorskip("tensorrt_rtx")
    path = tmp_path / "small.onnx"
    export("small", path, target="tensorrt", precision=precision, crops=crops[::2])
    assert not operators_of(path) & {"Shape", "Range"}
    assert len(build_plan(trt, onnx.load(path), 64)) > path.stat().st_size / 2


@pytest.mark.parametrize("size", [32, 75, 256])
def test_retinex_in_graphs_matches_the_extension(size):
    rng = np.random.default_rng(size)
    batch = np.stack(
        [blocky_image(rng, size, size), *(np.full((size, size, 3), n, np.uint8) for n in (0, 255))]
    )
    model = ir.from_onnx_text(
        '<ir_version: 9, opset_import: ["": 18]>'
        "g (uint8[n,s,s,3] images) => (float[n,s,s,3] y) {y = Cast<to=1>(images)}"
    )
    rewrites.add_retinex(model, Retinex(), size)
    in_onnx = OnnxFile(to_proto(model).SerializeToString(), "test").open(1).run(None, {"images": batch})[0]
    for found in in_onnx, TorchRetinex(Retinex(), size)(torch.from_numpy(batch)).numpy():
        assert np.abs(found - retinex(batch, color="rgb")).max() <= 1


@sdlau_only
def test_retinex_is_applied_once_wherever_it_is(exported, crops, tmp_path):
    export(exported(), tmp_path / "host.onnx", target="tensorrt", precision="fp32", graph_retinex=False)
    plain, inside, outside = (
        Embedder(p, "cpu") for p in (exported(), exported("tensorrt"), tmp_path / "host.onnx")
    )
    assert inside.info.retinex_in_graph and not outside.info.retinex_in_graph
    for other in inside, outside:
        assert cosines(plain.embed(crops), other.embed(crops)).min() > 0.9995


@lfasm_only
@pytest.mark.parametrize(
    ("precision", "dtype"), [("fp32", "FLOAT"), ("fp16", "FLOAT16"), ("int8", "FLOAT16")]
)
def test_the_plugin_node_stands_for_the_warp(exported, crops, tmp_path, precision, dtype):
    """Gives the node a body, made of the standard operators that it replaced, and runs the graph."""
    standard, path = exported("tensorrt", precision), tmp_path / "plugin.onnx"
    export(standard, path, target="tensorrt", plugin=True, crops=crops)
    with pytest.raises(ValueError, match="without --plugin"):
        Embedder(path, "cpu")
    model, original = onnx.load(path), onnx.load(standard)
    (node,) = (node for node in model.graph.node if node.domain == "trt.plugins")
    assert types_of(original)[node.input[0]] == getattr(TensorProto, dtype)
    sample = next(other for other in original.graph.node if other.op_type == "GridSample")
    assert not any(sample.input[1] in other.output for other in model.graph.node)  # no grid is built
    body = onnx.utils.Extractor(original).extract_model([node.input[1]], [sample.input[1]]).graph
    known = {name for other in model.graph.node for name in other.output} | {
        t.name for t in model.graph.initializer
    }
    model.graph.initializer.extend(tensor for tensor in body.initializer if tensor.name not in known)
    nodes, make = list(model.graph.node), onnx.helper.make_node
    nodes[nodes.index(node) : nodes.index(node) + 1] = [
        *(other for other in body.node if other.output[0] not in known),
        make("Cast", [node.input[0]], ["wide"], to=TensorProto.FLOAT),
        make("GridSample", ["wide", sample.input[1]], ["sampled"]),
        make("Cast", ["sampled"], node.output, to=getattr(TensorProto, dtype)),
    ]
    graph = onnx.helper.make_graph(nodes, "g", model.graph.input, model.graph.output, model.graph.initializer)
    model.graph.CopyFrom(graph)
    onnx.save(model, path)
    assert cosines(Embedder(path, "cpu").embed(crops), Embedder(standard, "cpu").embed(crops)).min() > 0.9999


@sdlau_only
def test_a_triton_repository(exported, crops, tmp_path):
    export(exported(), tmp_path, target="triton", max_batch=32)
    config = (tmp_path / "vreid/config.pbtxt").read_text()
    assert "max_batch_size: 32" in config and "dynamic_batching" in config and "dims: [ 48, 48, 3 ]" in config
    record = json.loads(config.split("string_value: ")[1].removesuffix(" } }\n"))
    info = ModelInfo.from_metadata({"vreid_infer": record}, "config")
    session = OnnxFile.read(tmp_path / "vreid/1/model.onnx").open(1)
    served = session.run(["vectors"], {"images": prepare_batch(crops, info)})[0]
    assert cosines(served, Embedder(exported(), "cpu").embed(crops)).mean() > 0.999


@sdlau_only
def test_a_triton_repository_holds_several_models_and_versions(exported, vreid):
    def add(source, *flags, status=0):
        return vreid("export", source, "--target", "triton", "-o", "repository", *flags, status=status).err

    add(exported())
    first = Path("repository/vreid/1/model.onnx").read_bytes()
    assert "--triton-name" in add("small", status=1)
    add("small", "--triton-name", "other")
    add("small", "--triton-version", 2)
    assert "has version 2" in add(exported(), "--overwrite", status=1)
    assert "letters" in add(exported(), "--triton-name", "../up", status=1)
    assert Path("repository/vreid/1/model.onnx").read_bytes() == first
    assert 'name: "other"' in Path("repository/other/config.pbtxt").read_text()
    assert "dims: [ 80, 80, 3 ]" in Path("repository/vreid/config.pbtxt").read_text()


@sdlau_only
def test_deepstreams_trackers_are_told_to_use_the_vectors(exported, tmp_path):
    export(exported(), tmp_path, target="deepstream")
    nvdcf, deepsort = (
        cv2.FileStorage(str(tmp_path / name), cv2.FILE_STORAGE_READ)
        for name in ("reid.yml", "reid-deepsort.yml")
    )
    assert [settings.getNode("ReID").getNode("reidType").real() for settings in (nvdcf, deepsort)] == [2, 1]
    assert nvdcf.getNode("TrajectoryManagement").getNode("enableReAssoc").real() == 1
    for section in nvdcf.getNode("TrajectoryManagement"), deepsort.getNode("DataAssociator"):
        assert section.getNode("matchingScoreWeight4ReidSimilarity").real() > 0


def test_a_deepstream_model_fed_as_its_settings_say(exported, crops, tmp_path):
    export(exported(), tmp_path / "a b", target="deepstream")
    storage = cv2.FileStorage(str(tmp_path / "a b/reid.yml"), cv2.FILE_STORAGE_READ)
    setting = storage.getNode("ReID").getNode
    shape, offsets = ([setting(key).at(n).real() for n in range(3)] for key in ("inferDims", "offsets"))
    assert (shape, setting("inputOrder").real(), setting("colorFormat").real()) == ([3, 48, 48], 0, 0)
    resized = prepare_batch(crops, ModelInfo("any", 48, 512, None))
    fed = (
        ((resized - np.array(offsets)) * setting("netScaleFactor").real()).transpose(0, 3, 1, 2).astype("f4")
    )
    with open(setting("onnxFile").string(), "rb") as file:
        vectors = OnnxFile(file.read(), "test").open(1).run(None, {"images": fed})[0]
    assert cosines(vectors, Embedder(exported(), "cpu").embed(crops)).min() > 0.9995


@sdlau_only
def test_impossible_exports_are_refused(exported, tmp_path):
    out = tmp_path / "m.onnx"
    for source, to, options, cause in [
        (exported(), out, dict(plugin=True), "only in TensorRT"),
        (exported(), out, dict(target="tensorrt", plugin=True), "has none"),
        (exported(), exported(), {}, "that is the source"),
        (exported(), out, dict(target="triton"), "a folder"),
        (exported(), tmp_path, dict(target="deepstream", precision="fp16"), "fp32 for deepstream"),
        (exported(), tmp_path, dict(target="triton", graph_retinex=False), "part of the graph"),
        (exported("onnxruntime", "int8"), out, dict(target="tensorrt"), "finished int8"),
    ]:
        with pytest.raises(ValueError, match=cause):
            export(source, to, **options)
    assert not list(tmp_path.iterdir())


def test_the_default_model_converts_without_torch(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from vreid_infer.cli import main; sys.exit(main())"
    subprocess.run(
        [sys.executable, "-c", code, "export", "--target", "tensorrt", "-o", "m.onnx"],
        check=True,
        cwd=tmp_path,
    )
    assert Embedder(tmp_path / "m.onnx", "cpu").info.retinex_in_graph


def test_the_folded_fp16_network_agrees(checkpoint):
    network, half = load_checkpoint(checkpoint), HalfNetwork(load_checkpoint(checkpoint))
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in half.modules())
    with torch.no_grad():
        expected = network(drawn_batch(network))
        network.info = ModelInfo("any", 48, 512, None)
        assert cosines(half(drawn_batch(network)), expected).min() > 0.999
