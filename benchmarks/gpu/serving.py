"""Frames with boxes through to vectors, beside the same network in eager PyTorch on the same GPU."""

import sys
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial

from benchmarks.gpu.machine import Machine
from benchmarks.gpu.models import backends, checkpoint_of
from benchmarks.int8 import eager
from benchmarks.scenes import scenes
from benchmarks.timing import medians
from vreid_infer import Embedder
from vreid_infer.bench.timing import Call
from vreid_infer.train.models.checkpoint import load_checkpoint

MIN_COSINE = 0.995
LOADS = {  # the number of boxes in each of a few frames
    "1 box": [1] * 4,
    "64 boxes": [64] * 2,
    "1 to 33 boxes": [5, 1, 12, 3, 20, 8, 2, 33],
}


def each_frame(embed: Callable[..., object], frames: Sequence[tuple[object, object]]) -> Call:
    return lambda number: [embed(*frame) for frame in frames]


def opened(model: str, machine: Machine, theirs: Callable[..., object]) -> tuple[dict[str, Embedder], bool]:
    """The backends that open, and whether all did and agree with eager PyTorch."""
    (sample,) = scenes(machine.pool, 16, count=1)
    embedders, all_agree = {}, True
    try:
        for name, file in backends(model, machine):
            started = time.perf_counter()
            embedders[name] = embedder = Embedder(file, "cuda")
            seconds = time.perf_counter() - started
            worst = (embedder.embed_boxes(*sample) * theirs(*sample)).sum(1).min()
            all_agree &= bool(worst >= MIN_COSINE)
            buckets = embedder._opened.slots[0].buckets
            times = [
                f"{size}: {1000 * ready.seconds:.2f}{'' if ready.is_graph else ' (no graph)'}"
                for size, ready in buckets.items()
            ]
            print(
                f"{name} opens in {seconds:.1f} s; worst cosine {worst:.4f}; ms by bucket {', '.join(times)}"
            )
    except Exception:
        traceback.print_exc()
        all_agree = False
    return embedders, all_agree


def run(model: str, machine: Machine) -> None:
    theirs = partial(eager, load_checkpoint(checkpoint_of(model, machine)).to(machine.torch_device))
    embedders, all_agree = opened(model, machine, theirs)
    for load, counts in LOADS.items():
        counts = counts[:2] if machine.stand_ins else counts
        frames = [scenes(machine.pool[7 * turn :], count, count=1)[0] for turn, count in enumerate(counts)]
        on_gpu = [(machine.put(frame), boxes) for frame, boxes in frames]
        candidates = {"eager": each_frame(theirs, frames)}
        for name, embedder in embedders.items():
            candidates[name] = each_frame(embedder.embed_boxes, frames)
            candidates[f"{name}, frame on the GPU"] = each_frame(embedder.embed_boxes, on_gpu)
        times = medians(candidates, *machine.turns)
        print(load)
        for name, total in times.items():
            print(f"  {name:36} {total / len(frames):8.2f} ms a frame {times['eager'] / total:6.1f}x")
    if not all_agree:
        sys.exit("a backend failed, or disagrees with eager PyTorch")
