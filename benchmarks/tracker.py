"""`get_features` beside boxmot's ONNX backend, on small's network."""

from importlib.util import find_spec

import cv2
import numpy as np
import torch

from benchmarks.options import Options
from benchmarks.timing import THREADS, compare
from vreid_infer import Embedder
from vreid_infer.export.convert import export
from vreid_infer.support.arrays import Pixels


def detections(video: str) -> list[tuple[Pixels, np.ndarray]]:
    capture, frames, found = cv2.VideoCapture(video), [], []
    while (result := capture.read())[0]:
        frames.append(result[1])
    background = np.median(frames[::10], 0).astype(np.uint8)
    for frame in frames:
        brighter = cv2.subtract(frame, background).max(2) > 50
        blobs = cv2.dilate(brighter.astype(np.uint8), np.ones((25, 25)))
        parts = cv2.connectedComponentsWithStats(blobs)[2][1:]
        if boxes := [(x, y, x + width, y + height) for x, y, width, height, area in parts if area > 6000]:
            found.append((frame, np.array(boxes, np.float32)))
    return found


def run(options: Options) -> None:
    if not options.video or not find_spec("boxmot"):
        return print("skipped: install boxmot, and pass --video")
    from boxmot.reid.backends.onnx_backend import ONNXBackend

    torch.set_num_threads(THREADS)
    folder = options.scratch
    ONNXBackend._ensure_onnxruntime_installed = lambda self: None  # it would install another over ours
    export("small", folder / "resnet50_vreid.onnx", target="boxmot")
    export("small", folder / "fp32.onnx")
    runners = {
        "boxmot's ONNX backend": ONNXBackend(folder / "resnet50_vreid.onnx", torch.device("cpu"), False),
        "our FP32": Embedder(folder / "fp32.onnx", "cpu", THREADS),
        "our INT8": Embedder(None, "cpu", THREADS),
    }
    frames = detections(str(options.video))
    for repeats in 1, 16:
        tiled = [(np.tile(boxes, (repeats, 1)), frame) for frame, boxes in frames[:: 3 * repeats]]
        work = {
            name: lambda n, r=r, t=tiled: [r.get_features(*one) for one in t] for name, r in runners.items()
        }
        compare(
            f"{len(tiled)} frames, {sum(len(boxes) for boxes, _ in tiled)} boxes", work, *options.turns(7, 1)
        )
    theirs, fp32, int8 = (np.vstack([r.get_features(b, f) for f, b in frames]) for r in runners.values())
    print(
        f"cosine to FP32: boxmot {(theirs * fp32).sum(1).mean():.4f}, INT8 {(int8 * fp32).sum(1).mean():.4f}"
    )
