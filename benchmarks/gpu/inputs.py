"""The ways into and out of a GPU, with `small`: kinds of frame, several cameras, and JPEG files."""

from unittest import mock

import cv2
import numpy as np

from benchmarks.gpu.machine import Machine
from benchmarks.gpu.models import backends, checkpoint_of, write
from benchmarks.timing import compare
from tests.helpers import to_nv12
from vreid_infer import NV12, Embedder
from vreid_infer.backends import gpu_jpeg, pipeline

CAMERAS = 8
BOXES = 8


def frames(embedder: Embedder, machine: Machine) -> None:
    rng = np.random.default_rng(0)
    frame = cv2.resize(machine.pool[0], (1920, 1080))
    corners = rng.uniform((0, 0), (1600, 800), (BOXES, 2))
    boxes = np.hstack([corners, corners + rng.uniform(60, 280, (BOXES, 2))])
    on_gpu = machine.put(frame)
    nv12, nv12_on_gpu = (
        NV12(planes, matrix="bt601", range="limited")
        for planes in (to_nv12(frame), machine.put(to_nv12(frame)))
    )
    kinds = {
        "BGR on the GPU": lambda n: embedder.embed_boxes(on_gpu, boxes),
        "NV12 on the GPU": lambda n: embedder.embed_boxes(nv12_on_gpu, boxes),
        "BGR on the host": lambda n: embedder.embed_boxes(frame, boxes),
        "NV12 on the host": lambda n: embedder.embed_boxes(nv12, boxes),
    }
    compare(f"{BOXES} boxes of a 1080p frame", kinds, *machine.turns)

    cameras = [machine.put(frame) for _ in range(CAMERAS)]
    ways = {
        "embed_frames": lambda n: embedder.embed_frames(cameras, [boxes] * CAMERAS),
        "embed_boxes for each": lambda n: [embedder.embed_boxes(one, boxes) for one in cameras],
        "the same with on_gpu, and one wait": lambda n: [
            embedder.embed_boxes(one, boxes, on_gpu=True) for one in cameras
        ][-1].numpy(),
    }
    compare(f"{CAMERAS} cameras' frames on the GPU", ways, *machine.turns)


def files(embedder: Embedder, machine: Machine, side: int | None, count: int) -> None:
    pictures = [cv2.resize(crop, (side, side)) if side else crop for crop in machine.pool[:96]]
    encoded = [cv2.imencode(".jpg", picture)[1].tobytes() for picture in pictures]
    run = [encoded[n % len(encoded)] for n in range(count)]

    def on_the_cpu(number: int) -> object:
        with mock.patch.object(pipeline, "LONG_RUN", count + 1):
            return embedder.embed(run)

    ways = {"by default": lambda n: embedder.embed(run), "decoded on the CPU": on_the_cpu}
    compare(f"{count} JPEG files, of {side or 'their own'} pixels a side", ways, machine.turns[0], 1)
    print(f"  worst cosine between the two: {(embedder.embed(run) * on_the_cpu(0)).sum(1).min():.4f}")


def run(machine: Machine) -> None:
    if not checkpoint_of("small", machine).exists():
        write("small", machine)
    name, file = next(backends("small", machine))
    print(f"on {name}")
    embedder = Embedder(file, "cuda")
    frames(embedder, machine)
    if not gpu_jpeg._decoder(0):
        return print("skipped: JPEG files on the GPU, since nvImageCodec is not installed")
    for side, count in (
        [(None, pipeline.LONG_RUN)] if machine.stand_ins else [(None, 2048), (320, 2048), (1000, 512)]
    ):
        files(embedder, machine, side, count)
