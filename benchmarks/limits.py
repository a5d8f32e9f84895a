"""The largest input of each kind that is accepted, read in a process that may map only 8 GB (Linux)."""

import resource
import time
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path

import av
import numpy as np
import onnx
from PIL import Image

from benchmarks.options import Options
from vreid_infer import Embedder, Gallery, ModelInfo
from vreid_infer.bench.memory import peak_memory
from vreid_infer.datasets.dataset import MAX_LISTED
from vreid_infer.datasets.manifest import read_captures, read_manifest
from vreid_infer.ingest.footage import Footage
from vreid_infer.ingest.tracks import MAX_ROWS, MAX_TRACKS
from vreid_infer.models.formats import MAX_MODEL_BYTES
from vreid_infer.pixels.decoding import MAX_PIXELS
from vreid_infer.retrieval.searching import MAX_RESULTS
from vreid_infer.support.files import MAX_TEXT_BYTES

MEMORY = 8 * 10**9
Work = Callable[[], object]


def image(file: Path, share: float) -> Work:
    """In 16 bits, which takes the most."""
    side = int((MAX_PIXELS * share) ** 0.5)
    samples = np.random.default_rng(0).integers(7000, 8000, (side, side), np.uint16)
    Image.fromarray(samples).save(file, "TIFF")
    return lambda: Embedder(device="cpu").embed(file)


def tracks(file: Path, share: float) -> Work:
    video, rows_each = file.with_suffix(".mp4"), MAX_ROWS // MAX_TRACKS
    with av.open(str(video), "w") as container:
        stream = container.add_stream("mpeg4")
        container.mux([*stream.encode(av.VideoFrame(640, 480, "yuv420p")), *stream.encode()])
    with file.open("w") as text:
        text.writelines(f"{n + 1},{n // rows_each},100.5,20.5,30,40\n" for n in range(int(MAX_ROWS * share)))
    return lambda: Footage(video, file)


def manifest(file: Path, share: float) -> Work:
    """With paths so long that it is near both of its limits."""
    width = MAX_TEXT_BYTES // MAX_LISTED - 50
    with file.open("w") as text:
        text.write("path,id,camera,time\n")
        for n in range(int(MAX_LISTED * share)):
            text.write(f"crops/{n:0{width}}.jpg,{n // 10},cam{n % 50},2026-05-01 08:30:00\n")
    return lambda: (len(read_manifest(file).unsplit), len(read_captures(file)))


def search(file: Path, share: float) -> Work:
    vectors, gallery = np.random.default_rng(0).standard_normal((100_000, 64), np.float32), Gallery(file)
    gallery.add(vectors, map(str, range(len(vectors))), "north", range(len(vectors)))
    return lambda: gallery.search(vectors[:3000], int(MAX_RESULTS * share) // 3000)


def model(file: Path, share: float) -> Work:
    """One matrix, from the pixels to the vector."""
    side, path = 256, file.with_suffix(".onnx")
    dim = int((MAX_MODEL_BYTES * share - 2**16) / (4 * 3 * side**2))
    graph = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 18]>
        g (uint8[n, {side}, {side}, 3] images) => (float[n, {dim}] vectors) {{
        pixels = Cast<to = 1>(images)
        flat = Flatten(pixels)
        features = MatMul(flat, weights)
        vectors = LpNormalization(features) }}"""
    )
    weights = np.ones((3 * side**2, dim), np.float32)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    onnx.helper.set_model_props(graph, ModelInfo("imported", side, dim, None).to_metadata())
    onnx.save(graph, path)
    return lambda: Embedder(path, "cpu", threads=1).embed(np.ones((9, 9, 3), np.uint8))


def measure(prepare: Callable[[Path, float], Work], file: Path, share: float) -> None:
    work = prepare(file, share)
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's own peak
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    start = time.perf_counter()
    work()
    print(
        f"{prepare.__name__:10} {time.perf_counter() - start:5.0f} s {peak_memory() / 1e9:5.1f} GB",
        flush=True,
    )


def run(options: Options) -> None:
    for prepare in image, tracks, manifest, search, model:
        arguments = prepare, options.scratch / prepare.__name__, options.size(1, 0.001)
        process = get_context("spawn").Process(target=measure, args=arguments)
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"the limit on {prepare.__name__} does not work")
