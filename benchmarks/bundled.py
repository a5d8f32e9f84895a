"""The bundled model beside ResNet-18, warm and from a new process."""

from functools import partial

import numpy as np
import timm
import torch

from benchmarks.commands import TORCHVISION, VREID, launch
from benchmarks.options import Options
from benchmarks.scenes import crops, scenes
from benchmarks.timing import THREADS, compare
from vreid_infer import Embedder

OURS = "import sys; from vreid_infer import Embedder; Embedder(threads=2).embed(sys.argv[1])"


def resnet18_session() -> object:
    import onnxruntime as ort  # after vreid_infer, which turns its telemetry off

    net, example = timm.create_model("resnet18", num_classes=0).eval(), torch.zeros(2, 3, 128, 128)
    program = torch.onnx.export(net, (example,), input_names=["x"], dynamic_shapes=({0: "n"},), verbose=False)
    options = ort.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return ort.InferenceSession(program.model_proto.SerializeToString(), options, ["CPUExecutionProvider"])


def run(options: Options) -> None:
    pool, embedder, session = crops(options.data), Embedder(None, "cpu", THREADS), resnet18_session()

    def boxes(count: int) -> None:
        frames = scenes(pool, count)
        ready = np.random.default_rng(0).normal(size=(count, 3, 128, 128)).astype(np.float32)
        candidates = {
            "ResNet-18 at 128 in ONNX Runtime, network only": lambda n: session.run(None, {"x": ready}),
            "embed_boxes": lambda n: embedder.embed_boxes(*frames[n % len(frames)]),
        }
        compare(f"{count} boxes", candidates, *options.turns(15, max(3, 30 // count)))

    for count in 1, 16:
        boxes(count)
    (file := options.scratch / "one" / "0" / "0.jpg").parent.mkdir(parents=True)
    file.write_bytes(options.data.query[0].path.read_bytes())
    start = partial(launch, folder=options.scratch)
    first = {
        "Embedder().embed": lambda n: start(OURS, file),
        "vreid embed": lambda n: start(VREID, "embed", "--threads", THREADS, "-o", "out.npz", file),
        "torch and torchvision, ResNet-18": lambda n: start(TORCHVISION, "one"),
    }
    compare("From a new process to the first vector", first, *options.turns(2, 3))
