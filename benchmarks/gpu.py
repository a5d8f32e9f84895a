"""All the GPU tests and benchmarks, with whatever backends are installed, on both full-size models."""

import importlib.util
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from benchmarks.int8 import eager
from benchmarks.options import Options
from benchmarks.scenes import crops, scenes
from benchmarks.timing import medians
from vreid_infer import Embedder
from vreid_infer.backends.cuda import driver
from vreid_infer.backends.cuda.plugin import plugin_path
from vreid_infer.export.convert import export
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.support.arrays import Pixels
from vreid_infer.train.inference.cuda_backend import kernel_warp
from vreid_infer.train.models.checkpoint import create_network, load_checkpoint, save_checkpoint
from vreid_infer.train.models.perspective import warp
from vreid_infer.train.recipes import resolve

Row = tuple[str, str, str]  # what, result, target
PYTEST = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", str(Path(__file__).parents[1] / "tests")]
LAUNCHES = 50


def checks() -> Iterator[Row]:
    def outcome(command: list[str]) -> str:
        return "FAILED" if subprocess.run(command, check=False).returncode else "passed"

    yield "GPU tests", outcome(PYTEST), "passed"
    sanitizer = shutil.which("compute-sanitizer")
    # Without torch's allocator, a read past a tensor is a read past an allocation.
    command = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", str(sanitizer), "--error-exitcode=1", *PYTEST]
    result = outcome([*command, "-k", "warp_kernel"]) if sanitizer else "not installed"
    yield "kernel under compute-sanitizer", result, "passed"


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


def kernel(dtype: torch.dtype, layout: torch.memory_format) -> Iterator[Row]:
    maps = torch.rand(64, 64, 64, 64, device="cuda").to(dtype, memory_format=layout)
    homographies = torch.eye(3, device="cuda") + 0.05 * torch.randn(64, 3, 3, device="cuda")
    works = {"ours": lambda: kernel_warp(maps, homographies), "torch": lambda: warp(maps, homographies)}
    times = medians({name: repeated(work) for name, work in (works | {"copy": maps.clone}).items()})
    name = f"warp, {dtype}, {layout}".replace("torch.", "")
    yield f"{name}: against grid_sample", f"{times['torch'] / times['ours']:.1f}x", "2x"
    yield f"{name}: share of copy bandwidth", f"{times['copy'] / times['ours']:.0%}", "60%"


def backends(checkpoint: Path, folder: Path) -> Iterator[tuple[str, Embedder]]:
    served = Embedder(checkpoint, "cuda")
    yield "PyTorch", served
    if "CUDAExecutionProvider" in importlib.import_module("onnxruntime").get_available_providers():
        export(checkpoint, folder / "m.onnx", target="tensorrt")
        yield "ONNX Runtime FP16", Embedder(folder / "m.onnx", "cuda")
    if importlib.util.find_spec("tensorrt"):
        export(checkpoint, folder / "m.engine")
        yield "TensorRT FP16", Embedder(folder / "m.engine", "cuda")
        if served.info.options.get("ptn") and plugin_path().is_file():
            export(checkpoint, folder / "m.engine", plugin=True)
            yield "TensorRT FP16, plugin", Embedder(folder / "m.engine", "cuda")


def serving(name: str, embedder: Embedder, checkpoint: Path, pool: list[Pixels], boxes: int) -> Row:
    network, frames = load_checkpoint(checkpoint).cuda(), scenes(pool, boxes, count=4)
    times = medians(
        {
            "ours": lambda n: embedder.embed_boxes(*frames[n % 4]),
            "eager": lambda n: eager(network, *frames[n % 4]),
        }
    )
    cosine = (embedder.embed_boxes(*frames[0]) * eager(network, *frames[0])).sum(1).mean()
    result = f"{times['ours']:.2f} ms, {times['eager'] / times['ours']:.1f}x, cosine {cosine:.4f}"
    return f"{network.info.architecture}, {name}, {boxes} boxes", result, f"{5 if boxes == 1 else 4}x, 0.999"


def untrained(model: str, pool: list[Pixels], folder: Path) -> Path:
    network = create_network(resolve(model, size=256)[0]).cuda()
    pixels = torch.from_numpy(prepare_batch(pool[:32], network.info)).cuda()
    with torch.no_grad():
        for _ in range(50):  # fits the batch norms, so that vectors differ and cosines mean something
            network(pixels)
    save_checkpoint(network, folder / f"{model}.safetensors")
    return folder / f"{model}.safetensors"


def run(options: Options) -> None:
    if not driver.gpu_count():
        raise SystemExit("The NVIDIA driver shows no GPU, so nothing was run.")
    pool, rows = crops(options.data), list(checks())
    for dtype in torch.float16, torch.float32:
        for layout in torch.channels_last, torch.contiguous_format:
            rows += kernel(dtype, layout)
    for model in "sdlau", "lfasm":
        checkpoint = untrained(model, pool, options.scratch)
        for name, embedder in backends(checkpoint, options.scratch):
            rows += (serving(name, embedder, checkpoint, pool, boxes) for boxes in (1, 64))
    print(f"\n| {torch.cuda.get_device_name()} | result | target |\n|---|---|---|")
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")
    sys.exit(any(result == "FAILED" for _, result, _ in rows))
