"""The warp kernel beside PyTorch's grid_sample."""

from collections.abc import Callable

import torch

from benchmarks.gpu.machine import Machine
from benchmarks.timing import compare
from vreid_infer.bench.timing import Call
from vreid_infer.train.inference.cuda_backend import kernel_warp
from vreid_infer.train.models.perspective import sampling_grid, warp

LAUNCHES = 50


def repeated(work: Callable[[], object]) -> Call:
    """Replays many launches as a graph, so that the GPU is timed rather than Python."""
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(LAUNCHES):
            work()

    def replay(number: int) -> None:
        graph.replay()
        torch.cuda.synchronize()

    return replay


def measure(dtype: torch.dtype, layout: torch.memory_format, machine: Machine) -> None:
    device = machine.torch_device
    maps = torch.rand(64, 64, 64, 64, device=device).to(dtype, memory_format=layout)
    homographies = torch.eye(3, device=device) + 0.05 * torch.randn(64, 3, 3, device=device)
    grid = sampling_grid(homographies, 64, 64).to(dtype)
    works = {
        "our kernel": lambda: kernel_warp(maps, homographies),
        "grid_sample, with its grid and casts": lambda: warp(maps, homographies),
        "grid_sample alone": lambda: torch.nn.functional.grid_sample(maps, grid, align_corners=False),
        "a plain copy": maps.clone,
    }
    if machine.stand_ins:  # the kernel takes PyTorch's stream
        calls = {name: lambda number, work=work: work() for name, work in list(works.items())[1:]}
    else:
        calls = {name: repeated(work) for name, work in works.items()}
    compare(f"{LAUNCHES} warps, {dtype}, {layout}", calls, *machine.turns)


def run(machine: Machine) -> None:
    for dtype in (torch.float32,) if machine.stand_ins else (torch.float16, torch.float32):
        for layout in torch.channels_last, torch.contiguous_format:
            measure(dtype, layout, machine)
