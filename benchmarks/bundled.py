"""The bundled model's speed from Python and the command line.  python -m benchmarks.bundled DATA"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch

from benchmarks.scenes import crops, scenes
from benchmarks.timing import THREADS, compare
from vreid_infer import Embedder
from vreid_infer.dataset import Dataset
from vreid_infer.layouts import read_dataset

OURS = "import sys; from vreid_infer import Embedder; Embedder(threads=2).embed(sys.argv[1])"
TORCHVISION = """
import sys, torch, torchvision
from PIL import Image
from torchvision.transforms.functional import to_tensor
net = torchvision.models.resnet18().eval()
with torch.inference_mode():
    for at in range(1, len(sys.argv), 32):
        net(torch.stack([to_tensor(Image.open(f).resize((128, 128), 2)) for f in sys.argv[at : at + 32]]))
"""


def resnet18_session() -> object:
    import onnxruntime as ort  # after vreid_infer, which turns its telemetry off

    net, example = timm.create_model("resnet18", num_classes=0).eval(), torch.zeros(2, 3, 128, 128)
    program = torch.onnx.export(net, (example,), input_names=["x"], dynamic_shapes=({0: "n"},), verbose=False)
    options = ort.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return ort.InferenceSession(program.model_proto.SerializeToString(), options, ["CPUExecutionProvider"])


def from_python(data: Dataset, embedder: Embedder, session: object, boxes: int) -> None:
    frames = scenes(crops(data), boxes, count=12 if boxes < 100 else 1)
    ready = np.random.default_rng(0).normal(size=(boxes, 3, 128, 128)).astype(np.float32)
    candidates = {
        "ResNet-18 at 128 in ONNX Runtime, network only": lambda n: session.run(None, {"x": ready}),
        "embed_boxes": lambda n: embedder.embed_boxes(*frames[n % len(frames)]),
    }
    compare(f"{boxes} boxes", candidates, *((15, max(3, 30 // boxes)) if boxes < 100 else (3, 1)))


def from_new_processes(data: Dataset, folder: str) -> None:
    def launch(*arguments: object) -> None:
        environment = os.environ | {"OMP_NUM_THREADS": str(THREADS)}
        subprocess.run(
            [sys.executable, *arguments], check=True, capture_output=True, cwd=folder, env=environment
        )

    files = [sample.path.resolve() for sample in data.samples()]
    command = ["-m", "vreid_infer", "embed", "--threads", str(THREADS), "-o", Path(folder, "out.npz")]
    first = {
        "Embedder().embed": lambda n: launch("-c", OURS, files[n]),
        "vreid embed": lambda n: launch(*command, files[n]),
        "torch and torchvision, ResNet-18": lambda n: launch("-c", TORCHVISION, files[n]),
    }
    compare("From a new process to the first vector", first, rounds=2, burst=3)
    many = {
        "vreid embed": lambda n: launch(*command, *files),
        "torch and torchvision, ResNet-18": lambda n: launch("-c", TORCHVISION, *files),
    }
    compare(f"A new process on {len(files)} JPEG files", many, rounds=1, burst=2)


if __name__ == "__main__":
    dataset, bundled, peer = read_dataset(sys.argv[1]), Embedder(None, "cpu", THREADS), resnet18_session()
    for count in 1, 3, 16, 300:
        from_python(dataset, bundled, peer, count)
    with tempfile.TemporaryDirectory() as scratch:
        from_new_processes(dataset, scratch)
