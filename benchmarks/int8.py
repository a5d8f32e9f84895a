"""A checkpoint from frame to vectors: our INT8 and FP32 exports beside eager PyTorch with PIL.

python -m benchmarks.int8 DATA CHECKPOINT
"""

import copy
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.scenes import crops, scenes
from benchmarks.timing import THREADS, compare
from vreid_infer import Embedder, retinex
from vreid_infer.arrays import Pixels, Vectors
from vreid_infer.dataset import Dataset
from vreid_infer.export.convert import export
from vreid_infer.layouts import read_dataset
from vreid_infer.train.checkpoint import load_checkpoint
from vreid_infer.train.network import Network


def eager(network: Network, frame: Pixels, boxes: list[list[int]]) -> Vectors:
    """The same model. It borrows our Retinex, and its input is channels-last; both help it."""
    size = network.info.size
    cut = (Image.fromarray(frame[top:bottom, left:right, ::-1]) for left, top, right, bottom in boxes)
    batch = np.stack([crop.resize((size, size), Image.Resampling.BILINEAR) for crop in cut])
    pixels = torch.from_numpy(retinex(batch, color="rgb") if network.info.retinex else batch)
    with torch.inference_mode():
        return network(pixels.to(network.mean.device)).cpu().numpy()


def measure(data: Dataset, network: Network, fp32: Embedder, int8: Embedder, boxes: int) -> None:
    frames, planar = scenes(crops(data), boxes), copy.deepcopy(network)
    planar.backbone.conv1.register_forward_pre_hook(lambda module, inputs: inputs[0].contiguous())
    candidates = {
        "INT8 ONNX": lambda n: int8.embed_boxes(*frames[n % len(frames)]),
        "FP32 ONNX": lambda n: fp32.embed_boxes(*frames[n % len(frames)]),
        "eager PyTorch with PIL, channels-last": lambda n: eager(network, *frames[n % len(frames)]),
        "eager PyTorch with PIL, NCHW": lambda n: eager(planar, *frames[n % len(frames)]),
    }
    compare(f"{network.info.architecture}, {boxes} boxes", candidates, *((9, 6) if boxes == 1 else (3, 2)))


def main(data: Dataset, checkpoint: str) -> None:
    torch.set_num_threads(THREADS)
    with tempfile.TemporaryDirectory() as folder:
        for precision in "fp32", "int8":
            export(
                checkpoint,
                Path(folder, f"{precision}.onnx"),
                precision=precision,
                crops=[s.path for s in data.train],
            )
        fp32, int8 = (Embedder(Path(folder, f"{name}.onnx"), "cpu", THREADS) for name in ("fp32", "int8"))
    for boxes in 1, 16:
        measure(data, load_checkpoint(checkpoint), fp32, int8, boxes)
    files = [sample.path for sample in (*data.query, *data.gallery)]
    cosines = (fp32.embed(files) * int8.embed(files)).sum(1)
    print(
        f"\nINT8 to FP32 on {len(files)} crops: mean cosine {cosines.mean():.4f}, worst {cosines.min():.4f}"
    )
    print(f"mAP: FP32 {data.score(fp32.embed).mAP:.2%}, INT8 {data.score(int8.embed).mAP:.2%}")


if __name__ == "__main__":
    main(read_dataset(sys.argv[1]), sys.argv[2])
