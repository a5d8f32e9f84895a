"""The embedding calls on few, many, tiny and huge inputs, and their time outside the network.

The peer is what one would write by hand around the same file: OpenCV, then one ONNX Runtime batch.
It skips Retinex and antialiasing, which helps it.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from benchmarks.options import Options
from benchmarks.scenes import crops, scenes
from benchmarks.timing import THREADS, compare, medians
from vreid_infer import Embedder
from vreid_infer.backends.loading import open_backend, served_file
from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.models.named import SMALL
from vreid_infer.models.record import INPUT
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.support.arrays import Pixels


class Network:
    """small's network alone, on prepared pixels, under each way of using the cores."""

    def __init__(self) -> None:
        self._backend, self._pool = open_backend(None, "cpu", THREADS), ThreadPoolExecutor(THREADS)

    def schedules(self, images: Sequence[Pixels]) -> dict[str, Callable[[int], object]]:
        backend, ready = self._backend, prepare_batch(images, self._backend.info)
        rounds = -(-len(ready) // (backend.batch_size * THREADS))
        parts = np.array_split(ready, min(len(ready), rounds * THREADS))
        return {
            "the network alone, threads share a batch": lambda n: backend.run(ready),
            "the network alone, a batch a thread": lambda n: list(
                self._pool.map(lambda part: backend.run(part, False), parts)
            ),
        }


def imdecode(file: bytes) -> Pixels:
    return cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)


def run(options: Options) -> None:
    pool, ours, network = crops(options.data), Embedder(None, "cpu", THREADS), Network()
    session, size = OnnxFile.read(served_file(SMALL, on_gpu=False)).open(THREADS), ours.info.size

    def by_hand(images: Sequence[Pixels]) -> object:
        resized = [cv2.cvtColor(cv2.resize(image, (size, size)), cv2.COLOR_BGR2RGB) for image in images]
        return session.run(None, {INPUT: np.stack(resized)})

    def boxes(count: int) -> None:
        frames = scenes(pool, count, 12 if count < 100 else 1)
        cut = [[frame[y1:y2, x1:x2] for x1, y1, x2, y2 in corners] for frame, corners in frames]
        candidates = {
            "embed_boxes": lambda n: ours.embed_boxes(*frames[n % len(frames)]),
            "by hand": lambda n: by_hand(cut[n % len(cut)]),
        } | network.schedules(cut[0])
        whole, _, *alone = compare(
            f"{count} boxes",
            candidates,
            *options.turns(*(15, max(4, 40 // count)) if count < 100 else (5, 1)),
        ).values()
        print(f"  outside the network: {1 - min(alone) / whole:.1%}")

    def images(width: int, height: int, count: int) -> None:
        arrays = [cv2.resize(crop, (width, height)) for crop in pool[: count + 3]]
        files = [cv2.imencode(".jpg", array)[1].tobytes() for array in arrays]
        for kind, inputs, decode in ("arrays", arrays, np.asarray), ("JPEG", files, imdecode):
            candidates = {
                "embed": lambda n, i=inputs: ours.embed(i[n % 4 :][:count]),
                "by hand": lambda n, i=inputs, d=decode: by_hand([*map(d, i[n % 4 :][:count])]),
            }
            compare(f"{count} of {width}x{height}, as {kind}", candidates, *options.turns(5, 4))

    for count in options.size((1, 7, 16, 300), (1, 7)):
        boxes(count)
    for shape in options.size(((20, 20), (3840, 2160)), ((20, 20),)):
        for count in 1, 7:
            images(*shape, count)


def network_rate(pool: Sequence[Pixels]) -> float:
    """The most images a second that the network alone reaches."""
    return 1000 * len(pool) / min(medians(Network().schedules(pool), 3, 1).values())
