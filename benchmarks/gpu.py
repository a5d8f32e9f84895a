"""All the GPU tests and benchmarks, with whatever backends are installed, on four architectures."""

import importlib.util
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import onnxruntime
import torch

from benchmarks.int8 import eager
from benchmarks.options import Options
from benchmarks.scenes import crops, scenes
from benchmarks.timing import compare, medians
from recipes.trunk_vectors import LARGE
from vreid_infer import Embedder
from vreid_infer.backends.cuda import driver
from vreid_infer.backends.cuda.plugin import plugin_path
from vreid_infer.bench.timing import Call
from vreid_infer.export.convert import export
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.caches import cached
from vreid_infer.train.inference.cuda_backend import kernel_warp
from vreid_infer.train.models.checkpoint import create_network, load_checkpoint, save_checkpoint
from vreid_infer.train.models.perspective import warp
from vreid_infer.train.recipes import resolve

TESTS = Path(__file__).parents[1] / "tests"
GPU_TESTS = TESTS / "backends/test_gpu.py", TESTS / "bench/test_bench.py"
PYTEST = [sys.executable, "-m", "pytest", "-q", "-n0", "-rs", "-m", "gpu", *map(str, GPU_TESTS)]
LAUNCHES = 50
DESIGNS = {"sdlau": resolve("sdlau", size=256)[0], "lfasm": resolve("lfasm", size=256)[0], "large": LARGE}
LOADS = {  # the number of boxes in each of a few frames
    "1 box": [1] * 4,
    "64 boxes": [64] * 2,
    "1 to 33 boxes": [5, 1, 12, 3, 20, 8, 2, 33],
}


def checks() -> bool:
    """Whether the tests pass, and the kernels under the sanitizer. pytest names what it skips."""
    commands = [PYTEST]
    if sanitizer := shutil.which("compute-sanitizer"):
        # Without torch's allocator, a read past a tensor is a read past an allocation.
        watched = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", sanitizer, "--report-api-errors=no"]
        commands.append([*watched, "--error-exitcode=1", *PYTEST, "-k", "kernel"])
    else:
        print("skipped: compute-sanitizer, which is not installed")
    return not sum(subprocess.run(command, check=False).returncode != 0 for command in commands)


def repeated(work: Callable[[], object]) -> Callable[[int], None]:
    """Replays many launches as a graph, so that the GPU is timed rather than Python."""
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(LAUNCHES):
            work()

    def run(call: int) -> None:
        graph.replay()
        torch.cuda.synchronize()

    return run


def kernel(dtype: torch.dtype, layout: torch.memory_format) -> None:
    maps = torch.rand(64, 64, 64, 64, device="cuda").to(dtype, memory_format=layout)
    homographies = torch.eye(3, device="cuda") + 0.05 * torch.randn(64, 3, 3, device="cuda")
    works = {
        "our kernel": lambda: kernel_warp(maps, homographies),
        "grid_sample, with its grid": lambda: warp(maps, homographies),
        "a plain copy": maps.clone,
    }
    title = f"{LAUNCHES} warps, {dtype}, {layout}"
    compare(title, {name: repeated(work) for name, work in works.items()}, rounds=3)


def untrained(model: str, pool: list[Pixels], out: Path) -> None:
    network = create_network(DESIGNS[model]).cuda()
    pixels = torch.from_numpy(prepare_batch(pool[:32], network.info)).cuda()
    with torch.no_grad():
        for _ in range(50):  # fits the batch norms, so that vectors differ and cosines mean something
            network(pixels)
    save_checkpoint(network, out)


def files_of(model: str, options: Options) -> tuple[Path, Path | str]:
    """The checkpoint, and what ONNX Runtime opens. All but small have random weights."""
    checkpoint = options.runs / "gpu" / f"{model}.safetensors"
    if model == "small":
        return cached(checkpoint, lambda out: save_checkpoint(load_checkpoint(model), out)), model
    pool = crops(options.data)
    cached(checkpoint, lambda out: untrained(model, pool, out))
    graph = checkpoint.with_suffix(".onnx")
    if not graph.exists():
        export(checkpoint, graph, target="tensorrt", crops=pool[:2])
    return checkpoint, graph


def backends(checkpoint: Path, graph: Path | str, folder: Path) -> Iterator[tuple[str, Path | str]]:
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        yield "ONNX Runtime", graph
    else:
        print("skipped: ONNX Runtime, which has no CUDA provider")
    yield "PyTorch", checkpoint
    if not importlib.util.find_spec("tensorrt"):
        return print("skipped: TensorRT, which is not installed")
    export(checkpoint, folder / "m.engine", overwrite=True)
    yield "TensorRT", folder / "m.engine"
    if checkpoint.stem == "lfasm" and plugin_path().is_file():
        export(checkpoint, folder / "m.engine", plugin=True, overwrite=True)
        yield "TensorRT, plugin", folder / "m.engine"


def each_frame(embed: Callable[..., object], frames: Sequence[tuple[object, object]]) -> Call:
    return lambda number: [embed(*frame) for frame in frames]


def serving(model: str, options: Options) -> None:
    """Frames with boxes through to vectors, beside the same network in eager PyTorch on the same GPU."""
    print(f"\n### {model}")
    checkpoint, graph = files_of(model, options)
    theirs = partial(eager, load_checkpoint(checkpoint).cuda())
    pool = crops(options.data)
    (sample,) = scenes(pool, 64, count=1)
    embedders = {}
    for name, file in backends(checkpoint, graph, options.scratch):
        started = time.perf_counter()
        embedders[name] = Embedder(file, "cuda")
        seconds = time.perf_counter() - started
        cosines = (embedders[name].embed_boxes(*sample) * theirs(*sample)).sum(1)
        print(f"{name} opens in {seconds:.1f} s; worst cosine to eager {cosines.min():.4f}")

    for load, counts in LOADS.items():
        frames = [scenes(pool[7 * turn :], count, count=1)[0] for turn, count in enumerate(counts)]
        on_gpu = [(torch.from_numpy(frame).cuda(), boxes) for frame, boxes in frames]
        candidates = {"eager": each_frame(theirs, frames)}
        for name, embedder in embedders.items():
            candidates[name] = each_frame(embedder.embed_boxes, frames)
            candidates[f"{name}, frame on the GPU"] = each_frame(embedder.embed_boxes, on_gpu)
        times = medians(candidates, *options.turns(3, 3))
        print(load)
        for name, total in times.items():
            print(
                f"  {name:36} {total / len(frames):8.2f} ms a frame {times['eager'] / total:6.1f}x",
                flush=True,
            )


def run(options: Options) -> None:
    if not driver.gpu_count():
        raise SystemExit("The NVIDIA driver shows no GPU, so nothing was run.")
    passed = checks()
    for dtype in torch.float16, torch.float32:
        for layout in torch.channels_last, torch.contiguous_format:
            kernel(dtype, layout)
    for model in "small", *DESIGNS:
        serving(model, options)
    sys.exit(0 if passed else "GPU tests failed")
