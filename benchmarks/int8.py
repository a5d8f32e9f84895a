"""Full-size models from frame to vectors: our INT8 and FP32 exports beside eager PyTorch with PIL."""

import copy
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.models import trained
from benchmarks.options import Options
from benchmarks.scenes import crops, scenes
from benchmarks.timing import THREADS, compare
from vreid_infer import Embedder, retinex
from vreid_infer.export.convert import export
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.train.models.checkpoint import load_checkpoint
from vreid_infer.train.models.network import Network

EPOCHS = {"sdlau": 5, "lfasm": 4}


def eager(network: Network, frame: Pixels, boxes: list[list[int]]) -> Vectors:
    """The same model. It borrows our Retinex, and its input is channels-last; both help it."""
    size = network.info.size
    cut = (Image.fromarray(frame[top:bottom, left:right, ::-1]) for left, top, right, bottom in boxes)
    batch = np.stack([crop.resize((size, size), Image.Resampling.BILINEAR) for crop in cut])
    pixels = torch.from_numpy(retinex(batch, color="rgb") if network.info.retinex else batch)
    with torch.inference_mode():
        return network(pixels.to(network.mean.device)).cpu().numpy()


def measure(options: Options, checkpoint: Path) -> None:
    data, network, embedders = options.data, load_checkpoint(checkpoint), []
    for precision, source in ("fp32", checkpoint), ("int8", options.scratch / "fp32.onnx"):
        export(
            source,
            out := options.scratch / f"{precision}.onnx",
            precision=precision,
            crops=[s.path for s in data.train],
        )
        embedders.append(Embedder(out, "cpu", THREADS))
    (fp32, int8), planar = embedders, copy.deepcopy(network)
    planar.backbone.conv1.register_forward_pre_hook(lambda module, inputs: inputs[0].contiguous())

    def boxes(count: int, rounds: int, burst: int) -> None:
        frames = scenes(crops(data), count)
        candidates = {
            "INT8 ONNX": lambda n: int8.embed_boxes(*frames[n % len(frames)]),
            "FP32 ONNX": lambda n: fp32.embed_boxes(*frames[n % len(frames)]),
            "eager PyTorch with PIL, channels-last": lambda n: eager(network, *frames[n % len(frames)]),
            "eager PyTorch with PIL, NCHW": lambda n: eager(planar, *frames[n % len(frames)]),
        }
        compare(f"{network.info.architecture}, {count} boxes", candidates, *options.turns(rounds, burst))

    boxes(1, 9, 6)
    boxes(16, 5, 2)
    files = [sample.path for sample in (*data.query, *data.gallery)]
    cosines = (fp32.embed(files) * int8.embed(files)).sum(1)
    print(
        f"\nINT8 to FP32 on {len(files)} crops: mean cosine {cosines.mean():.4f}, worst {cosines.min():.4f}"
    )
    print(f"mAP: FP32 {data.score(fp32.embed).mAP:.2%}, INT8 {data.score(int8.embed).mAP:.2%}")


def run(options: Options) -> None:
    torch.set_num_threads(THREADS)
    for model, epochs in list(EPOCHS.items())[: options.size(None, 1)]:
        measure(options, trained(options, model, model, size=256, epochs=epochs))
