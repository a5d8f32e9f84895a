import cv2
import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from PIL import Image

from tests.helpers import cosines
from vreid_infer import Embedder
from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.export.convert import export

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
FEEDS = {  # as each project prepares an RGB array
    "fastreid": lambda rgb, size: pillow(rgb, size, Image.Resampling.BICUBIC),
    "openvino-vehicle": lambda rgb, size: pillow(rgb, size),
    "torchreid": lambda rgb, size: (pillow(rgb, size) / 255 - MEAN) / STD,
    "boxmot": lambda rgb, size: (cv2.resize(rgb, size) / 255 - MEAN) / STD,
    "clip-reid": lambda rgb, size: pillow(rgb, size) / 127.5 - 1,
}


def pillow(rgb, size, how=Image.Resampling.BILINEAR):
    return np.asarray(Image.fromarray(rgb).resize(size, how))


def foreign(path, batch="n", size="64, 32", reshape=None):
    """An old-style graph. `reshape` is the target of a flattening that may have the batch size baked in."""
    flatten = "Reshape(pooled, target)" if reshape else "Flatten(pooled)"
    model = onnx.parser.parse_model(
        f"""<ir_version: 6, opset_import: ["": 11]>
        g (float[{batch}, 3, {size}] x) => (float[{batch}, 32] y) {{
        conv = Conv<strides = [2, 2]>(x, w, b)
        active = Relu(conv)
        pooled = GlobalAveragePool(active)
        {"other = Reshape(pooled, detour)" if reshape == "baked" else "other = Identity(pooled)"}
        flat = {flatten.replace("pooled", "other")}
        y = Gemm(flat, head, shift) }}"""
    )
    rng, fixed = np.random.default_rng(0), batch if reshape else 1
    arrays = {
        "w": rng.normal(size=(16, 3, 3, 3)),
        "b": rng.normal(size=16),
        "head": rng.normal(size=(16, 32)),
        "shift": np.zeros(32),
    }
    arrays = {name: array.astype("f4") for name, array in arrays.items()}
    arrays |= {"target": np.array([fixed, -1]), "detour": np.array([16 * fixed])}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    onnx.save(model, path)
    return path


def as_they_would(path, files, feed, size):
    batch = np.stack([feed(np.asarray(Image.open(file)), size) for file in files]).transpose(0, 3, 1, 2)
    session = OnnxFile.read(path).open(1)
    rows = session.run(None, {session.get_inputs()[0].name: batch.astype("f4")})[0]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("preset", FEEDS)
def test_each_preset_feeds_as_its_project_does(vreid, crops, tmp_path, preset):
    source = foreign(tmp_path / "theirs.onnx")
    vreid("import", source, "--from", preset, "-o", "ours.onnx")
    found = Embedder("ours.onnx", "cpu").embed(crops)
    np.testing.assert_allclose(found, as_they_would(source, crops, FEEDS[preset], (32, 64)), atol=2e-3)


def test_explicit_settings(vreid, crops, tmp_path):
    source = foreign(tmp_path / "theirs.onnx", size="h, w")
    settings = ["--mean", "100,110,120", "--std", "50", "--resize", "opencv", "--bgr", "-o", "ours.onnx"]
    assert "--size" in vreid("import", source, *settings, status=1).err
    assert "guess" in vreid("import", source, "-o", "ours.onnx", status=1).err
    vreid("import", source, *settings, "--size", "48x40")
    expected = as_they_would(
        source,
        crops,
        lambda rgb, size: (cv2.resize(rgb, size)[..., ::-1] - np.array([100, 110, 120])) / 50,
        (40, 48),
    )
    np.testing.assert_allclose(Embedder("ours.onnx", "cpu").embed(crops), expected, atol=1e-5)
    assert "already" in vreid("import", "ours.onnx", "--from", "boxmot", "-o", "again.onnx", status=1).err


@pytest.mark.parametrize(
    ("batch", "reshape", "stays"), [(1, "plain", None), (4, "plain", None), (4, "baked", 4)]
)
def test_a_fixed_batch_is_freed_or_padded(vreid, crops, tmp_path, batch, reshape, stays):
    vreid(
        "import",
        foreign(tmp_path / "fixed.onnx", batch, reshape=reshape),
        "--from",
        "boxmot",
        "-o",
        "ours.onnx",
    )
    served = Embedder("ours.onnx", "cpu")
    expected = as_they_would(foreign(tmp_path / "free.onnx"), crops, FEEDS["boxmot"], (32, 64))
    assert served.info.fixed_batch == stays
    for count in 1, 7:
        np.testing.assert_allclose(served.embed(crops[:count]), expected[:count], atol=1e-5)


@pytest.mark.parametrize(
    ("target", "precision"), [("onnxruntime", "int8"), ("tensorrt", "fp16"), ("boxmot", "fp32")]
)
def test_an_import_converts_further(vreid, crops, tmp_path, target, precision):
    vreid(
        "import",
        foreign(tmp_path / "theirs.onnx", 1, reshape="plain"),
        "--from",
        "torchreid",
        "-o",
        "ours.onnx",
    )
    assert export("ours.onnx", "next.onnx", target=target, precision=precision, crops=crops).mean > 0.99
    assert precision != "int8" or b"QuantizeLinear" in (tmp_path / "next.onnx").read_bytes()


@pytest.mark.parametrize("checkpoint", ["sdlau"], indirect=True)
@pytest.mark.parametrize(
    ("target", "scale"), [("ultralytics", lambda x: x / 255), ("boxmot", lambda x: (x / 255 - MEAN) / STD)]
)
def test_exports_take_the_floats_that_others_feed(exported, crops, target, scale):
    found = as_they_would(exported(target), crops, lambda rgb, size: scale(pillow(rgb, size)), (48, 48))
    assert cosines(found, Embedder(exported(), "cpu").embed(crops)).mean() > 0.995


def test_an_import_cannot_be_explained_and_says_so(vreid, crops, tmp_path):
    vreid("import", foreign(tmp_path / "theirs.onnx"), "--from", "boxmot", "-o", "ours.onnx")
    assert (
        "imported graph" in vreid("explain", crops[0], "-o", "why.png", "--model", "ours.onnx", status=1).err
    )


def test_a_graph_with_our_names_and_a_relu_after_its_pool_imports_and_quantises(vreid, crops):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 18]>
        g (float[n, 3, 32, 32] images) => (float[n, 8, 1, 1] vectors) {
        conv = Conv(images, w)
        pooled = MaxPool<kernel_shape = [2, 2]>(conv)
        active = Relu(pooled)
        vectors = GlobalAveragePool(active) }"""
    )
    weights = np.random.default_rng(0).normal(size=(8, 3, 3, 3)).astype("f4")
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, "theirs.onnx")
    vreid("import", "theirs.onnx", "--from", "boxmot", "-o", "ours.onnx")
    assert export("ours.onnx", "int8.onnx", precision="int8", crops=crops).mean > 0.99


def test_weights_in_a_second_file_are_found_beside_the_model_and_count_as_part_of_it(vreid, crops, tmp_path):
    foreign("whole.onnx")
    for folder, sign in ("run", 1), (".", -1):
        model = onnx.load("whole.onnx")
        head = next(tensor for tensor in model.graph.initializer if tensor.name == "head")
        head.CopyFrom(numpy_helper.from_array(sign * numpy_helper.to_array(head), "head"))
        (tmp_path / folder).mkdir(exist_ok=True)
        onnx.save(model, f"{folder}/m.onnx", save_as_external_data=True, location="weights")
    assert (tmp_path / "m.onnx").read_bytes() == (tmp_path / "run/m.onnx").read_bytes()
    for source, out in ("run/m.onnx", "a.onnx"), ("m.onnx", "b.onnx"):
        vreid("import", source, "--from", "boxmot", "-o", out)
    (tmp_path / "run/weights").unlink()
    assert "beside it" in vreid("import", "run/m.onnx", "--from", "boxmot", "-o", "c.onnx", status=1).err
    (tmp_path / "weights").unlink()
    first, second = Embedder("a.onnx", "cpu"), Embedder("b.onnx", "cpu")
    expected = as_they_would(tmp_path / "whole.onnx", crops, FEEDS["boxmot"], (32, 64))
    np.testing.assert_allclose(first.embed(crops), expected, atol=1e-5)
    assert first.info.fingerprint != second.info.fingerprint


@pytest.mark.parametrize("form", ["fp16", "channels-last", "named outputs", "unnamed outputs"])
def test_other_forms_of_one_network_import_and_convert(vreid, crops, tmp_path, form):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            layers = [torch.nn.Conv2d(3, 16, 3, 2), torch.nn.ReLU(), torch.nn.Conv2d(16, 16, 3)]
            self.trunk, self.classes = torch.nn.Sequential(*layers), torch.nn.Linear(16, 5)
            self.register_buffer("scale", torch.full((16,), 0.5))

        def forward(self, x):
            features = (
                self.trunk(x.permute(0, 3, 1, 2) if form == "channels-last" else x).mean((2, 3)) * self.scale
            )
            return (self.classes(features), features) if "outputs" in form else features

    net = Net().eval()
    batch = np.stack([FEEDS["torchreid"](np.asarray(Image.open(crop)), (32, 64)) for crop in crops])
    fed = torch.from_numpy(batch if form == "channels-last" else batch.transpose(0, 3, 1, 2)).float()
    expected = net(fed)[1] if "outputs" in form else net(fed)
    if form == "fp16":
        net, fed = net.half(), fed.half()
    names = {"named outputs": ["logits", "embedding"], "unnamed outputs": ["a", "b"]}.get(form)
    torch.onnx.export(net, (fed[:1],), tmp_path / "theirs.onnx", output_names=names, verbose=False)

    command = ["import", "theirs.onnx", "--from", "torchreid", "-o", "ours.onnx"]
    if form == "unnamed outputs":
        assert "--output" in vreid(*command, status=1).err
        command += ["--output", "b"]
    vreid(*command)
    expected = torch.nn.functional.normalize(expected).detach().numpy()
    assert cosines(Embedder("ours.onnx", "cpu").embed(crops), expected).min() > 0.9995
    assert export("ours.onnx", "int8.onnx", precision="int8", crops=crops).mean > 0.99
