"""The named models as they are served by default on a CPU, beside what users would run instead."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec

import cv2
import numpy as np
import torch

from benchmarks.commands import VREID, launch
from benchmarks.options import Options
from benchmarks.scenes import crops
from benchmarks.siglip import plain_siglip
from benchmarks.timing import THREADS, compare
from vreid_infer import Embedder
from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.models.named import SMALL_1
from vreid_infer.models.record import INPUT
from vreid_infer.support.arrays import Pixels

Embed = Callable[[Sequence[Pixels]], object]
FIRST_VECTOR = "import sys, vreid_infer; vreid_infer.Embedder(sys.argv[1], 'cpu', 2).embed(sys.argv[2])"


def predecessor_by_hand() -> Embed:
    """small-1's network in ONNX Runtime, after OpenCV's resize. It skips Retinex, which helps it."""
    file = OnnxFile.read(SMALL_1.file)
    session = file.open(THREADS)
    size = file.info(session).size

    def embed(images: Sequence[Pixels]) -> object:
        resized = [cv2.cvtColor(cv2.resize(image, (size, size)), cv2.COLOR_BGR2RGB) for image in images]
        return session.run(None, {INPUT: np.stack(resized)})

    return embed


def race(options: Options, name: str, peer: str, theirs: Embed, turns: dict[int, tuple[int, int]]) -> None:
    """`turns` has the rounds and the calls in each, for each number of crops."""
    pool = crops(options.data)
    ours = Embedder(name, "cpu", THREADS).embed
    for count, (rounds, burst) in turns.items():
        batches = [[pool[(turn * count + n) % len(pool)] for n in range(count)] for turn in range(100)]
        candidates = {
            title: lambda n, embed=embed, batches=batches: embed(batches[n % len(batches)])
            for title, embed in {name: ours, peer: theirs}.items()
        }
        compare(f"{count} crops", candidates, *options.turns(rounds, burst))

    file = options.data.query[0].path.absolute()
    starts = {
        "Python": (FIRST_VECTOR, name, file),
        "vreid embed": (VREID, "embed", "--model", name, "--threads", THREADS, "-o", "out.npz", file),
    }
    for title, arguments in starts.items():
        seconds, peak = np.median(
            [launch(*arguments, folder=options.scratch) for _ in range(options.size(5, 1))], 0
        )
        print(f"  a new process's first vector, {title}: {seconds:.2f} s, {peak / 1e6:.0f} MB")


def run(options: Options) -> None:
    torch.set_num_threads(THREADS)
    race(
        options, "small", "small-1 by hand in ONNX Runtime", predecessor_by_hand(), {1: (15, 30), 16: (15, 4)}
    )
    if options.quick or not find_spec("transformers"):
        return print("skipped: large, whose peer needs transformers")
    race(options, "large", "SigLIP 2 in eager PyTorch", plain_siglip(), {1: (7, 4), 8: (5, 1)})
