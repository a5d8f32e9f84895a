import os
import re
import shlex
import shutil
import tarfile
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from scipy.ndimage import gaussian_filter

from vreid_infer import ModelInfo, Retinex
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.reports.drawing import draw_vehicle
from vreid_infer.train.models.checkpoint import create_network, save_checkpoint
from vreid_infer.train.models.fastreid import FastReID
from vreid_infer.train.recipes import resolve
from vreid_infer.train.settings import Architecture

SAMPLES = Path(__file__).with_name("samples")
TINY = dict(backbone="resnet10t", stages=3, size=48)
TINY_FLAGS = shlex.split("--backbone resnet10t --stages 3 --size 48 --no-pretrained --device cpu")

needs_download = pytest.mark.skipif(
    not os.environ.get("VREID_DOWNLOAD"), reason="set VREID_DOWNLOAD=1 to fetch the trunk of large"
)


def tiny_network(model="sdlau", **changes):
    extra = {"local_width": 16} if model == "lfasm" else {}
    return create_network(resolve(model, **{**TINY, **extra, **changes})[0])


def drawn_batch(network, count=6):
    return torch.from_numpy(prepare_batch([draw_vehicle(n, 31 * n) for n in range(count)], network.info))


def awaken(network):
    """Moves the parts that start as the identity, and fits the norms, so that every part counts."""
    with torch.no_grad():
        for parameter in network.parameters():
            if not parameter.any():
                parameter.normal_(0, 0.05 if parameter.ndim > 1 else 0.3)
        if getattr(network, "ptn", None):
            network.ptn.on_image.output.bias.copy_(torch.tensor([-1, 2, 1, -1.5, 1, -1, 1.5, -1]))
        for module in network.modules():
            if hasattr(module, "momentum"):
                module.momentum = 1.0
        network.train()(drawn_batch(network, 32))
    return network.eval()


def tiny_checkpoint(path, model="sdlau", **changes):
    torch.manual_seed(0)
    save_checkpoint(awaken(tiny_network(model, **changes)), path)
    return path


def reference_retinex(rgb, settings=None):
    """The formula of docs/preprocessing.md, in float64 and with real convolutions."""
    settings = settings or Retinex()
    pixels = rgb.astype(np.float64)
    luminance = pixels @ (0.299, 0.587, 0.114)
    scale = np.array(luminance.shape) / 256
    blurs = [gaussian_filter(luminance, s * scale, mode="reflect", truncate=6) for s in settings.sigmas]
    light = np.exp(np.mean(np.log(np.array(blurs) + settings.offset), 0))
    gain = ((settings.target + settings.offset) / light) ** settings.strength
    return pixels * np.minimum(gain, 255 / np.maximum(pixels.max(2), 1))[:, :, None]


def blocky_image(rng, height, width):
    """Hard edges between dark and bright patches, with noise on top."""
    patches = rng.integers(0, 2, (4, 4, 1)) * rng.integers(0, 256, (4, 4, 3))
    image = patches[np.arange(height) * 4 // height][:, np.arange(width) * 4 // width]
    return np.clip(image + rng.integers(-9, 10, image.shape), 0, 255).astype(np.uint8)


def hard_homographies(rng, count):
    """Mild ones, ones that leave the frame, ones whose denominator crosses zero, and degenerate ones."""
    matrices = np.eye(3) + rng.normal(size=(count, 3, 3)) * rng.choice([0.05, 0.5, 2], (count, 1, 1))
    matrices[0], matrices[1, 2], matrices[2, 2], matrices[3] = (
        0,
        (1, 0, 0),
        (1e-5, -1e-5, 0),
        1e-5 * np.eye(3),
    )
    return torch.from_numpy(matrices).float()


def cosines(first, second):
    return (first * second).sum(1)


def clustered(rng, count, dim, clusters, spread=0.7):
    """Unit vectors around random centres, and their cluster numbers."""
    ids = rng.integers(0, clusters, count)
    vectors = rng.normal(size=(clusters, dim))[ids] + spread * rng.normal(size=(count, dim))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), ids


def street(places):
    """A frame with each drawn vehicle at its left edge, and their boxes."""
    frame = np.full((120, 400, 3), 115, np.uint8)
    for vehicle, left in places.items():
        frame[20:100, left : left + 100] = cv2.resize(draw_vehicle(vehicle), (100, 80))
    return frame, [[left, 20, left + 100, 100] for left in places.values()]


def film(name, vehicles):
    """Writes NAME.avi, 30 frames at 10 a second, and NAME.txt, whose two tracks start at the sixth."""
    writer, rows = cv2.VideoWriter(f"{name}.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (400, 120)), []
    for step in range(30):
        frame, boxes = street(
            dict(zip(vehicles, (10 + 2 * step, 290 - 2 * step), strict=True)) if step >= 5 else {}
        )
        writer.write(frame)
        rows += [f"{step + 1},{n},{box[0]},20,100,80,1,-1,-1,-1\n" for n, box in enumerate(boxes, 1)]
    writer.release()
    Path(f"{name}.txt").write_text("".join(rows))


def unpack_samples(folder, version=1):
    with tarfile.open(SAMPLES / f"format-{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def fastreid_tensors(quiet=False):
    """A random SBS network's tensors under FastReID's names. A `quiet` one bears INT8."""
    torch.manual_seed(0)
    design = Architecture("fastreid", last_stride=1, pooling="gem", neck=True, ibn=True, non_local=1)
    network = FastReID(ModelInfo("fastreid", 64, 2048, None), design, False)
    for name, weight in network.named_parameters():
        if quiet and name.endswith(("bn3.weight", "W.1.weight")):
            torch.nn.init.constant_(weight, 0.02)
    ours = awaken(network).state_dict()
    if quiet:
        ours["neck.running_mean"] /= 2
    blocks = {"2_2": "NL_2.0", "2_3": "NL_2.1", "3_3": "NL_3.0", "3_4": "NL_3.1", "3_5": "NL_3.2"}
    named = {"heads.weight": torch.zeros(576, 2048), "heads.pool_layer.p": torch.tensor([2.5])}
    for name, tensor in ours.items():
        if ".first." in name:
            named[name.replace(".first", "")] = torch.cat([tensor, ours[name.replace("first", "second")]])
        elif ".second." not in name and name != "pooling.power":
            name = name.replace("conv1.instance", "bn1.IN").replace("conv1.batch", "bn1.BN")
            name = re.sub(r"non_local\.(\d_\d)", lambda found: f"backbone.{blocks[found[1]]}", name)
            named[name.replace("neck.", "heads.bottleneck.0.")] = tensor
    return named


def as_a_user():
    """Root may write anywhere, unless it gives that right up."""
    if os.geteuid():
        return []
    if not shutil.which("setpriv"):
        pytest.skip("as root, this needs setpriv")
    return ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


def write_tracks(folder, vehicles, headings=(0, 30, 60, 90)):
    """A camera at a corner, where every vehicle turns."""
    for vehicle in vehicles:
        (folder / str(vehicle)).mkdir(parents=True)
        for frame, heading in enumerate(headings, 8):
            cv2.imwrite(str(folder / str(vehicle) / f"{frame}.png"), draw_vehicle(vehicle, heading))
    return folder


def street_detector(path, names="{0: 'car'}"):
    """Writes a detector for the frames of `street`. It boxes what is not road, in each half of the frame."""
    columns, rows = np.meshgrid(np.arange(400), np.arange(120))
    score = np.full(rows.shape, 0.9)
    constants = {
        "road": np.array(115 / 255),
        "noise": np.array(0.1),
        "halves": np.stack([columns < 200, columns >= 200])[None, :, None],
        "ramps": np.stack([400 - columns, 120 - rows, columns + 1, rows + 1, score, 0 * score]),
        "signs": np.array([-1, -1, 1, 1, 1, 1]),
        "offsets": np.array([400, 120, 0, 0, 0, 0]),
    }
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        street (float[1, 3, 120, 400] images) => (float[1, 2, 6] output0) {
            change = Sub(images, road)
            distance = Abs(change)
            largest = ReduceMax<axes = [1]>(distance)
            differs = Greater(largest, noise)
            mask = Cast<to = 1>(differs)
            by_half = Mul(mask, halves)
            ramped = Mul(by_half, ramps)
            reach = ReduceMax<axes = [3, 4], keepdims = 0>(ramped)
            signed = Mul(reach, signs)
            output0 = Add(signed, offsets)
        }""")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value.astype(np.float32), name) for name, value in constants.items()
    )
    onnx.helper.set_model_props(model, {"names": names})
    onnx.save(model, path)
    return path


def to_nv12(bgr):
    """A (1.5 H, W) NV12 frame, by OpenCV's BT.601 in the limited range."""
    height, width, _ = bgr.shape
    planar = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420)
    return np.vstack([planar[:height], planar[height:].reshape(2, -1).T.reshape(-1, width)])


def from_nv12(planes, matrix, range):
    """RGB in float64, by inverting the equations with which ITU-R's recommendations encode it."""
    red, blue = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}[matrix]
    luma = np.array([red, 1 - red - blue, blue])
    encoding = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    zeros, spans = ([16, 128, 128], [219, 224, 224]) if range == "limited" else ([0, 128, 128], [255] * 3)
    height = len(planes) * 2 // 3
    chroma = planes[height:].reshape(height // 2, -1, 2).repeat(2, 0).repeat(2, 1)
    signals = (np.dstack([planes[:height], chroma]).astype(float) - zeros) / spans
    return np.rint(255 * signals @ np.linalg.inv(encoding).T).clip(0, 255).astype(np.uint8)
