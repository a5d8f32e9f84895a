"""Serves a checkpoint on CUDA: FP16, channels-last, folded batch norms and a CUDA graph for each bucket."""

import threading
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor

from vreid_infer.backends.cuda import driver, kernels
from vreid_infer.backends.cuda.buckets import default_batch_size
from vreid_infer.backends.cuda.graphs import Enqueue
from vreid_infer.backends.cuda.slot import Slot
from vreid_infer.backends.gpu import GpuBackend
from vreid_infer.support.errors import RunError
from vreid_infer.train.inference.half_network import HalfNetwork
from vreid_infer.train.models.network import Network
from vreid_infer.train.models.perspective import PerspectiveTransformer, warp

_capturing = threading.Lock()  # torch captures one graph at a time


class TorchCudaBackend(GpuBackend):
    """A `Backend` for a network on a GPU, where it also crops and applies Retinex. It alters the network."""

    def __init__(self, network: Network, gpu: int, threads: int) -> None:
        info = replace(network.info, retinex_in_graph=bool(network.info.retinex))
        resources = driver.Resources(driver.get_device(gpu), owner=self)
        stream = torch.cuda.Stream(gpu)  # torch's own, because its allocator files memory under its streams
        with torch.cuda.device(gpu), resources.device.current():
            slot = Slot(resources, stream.cuda_stream, info, default_batch_size(info))
            runner = _Runner(network, slot, stream)
            slot.prepare(runner.for_bucket, runner.record)
        super().__init__(resources.device, threads, [slot])


def kernel_warp(maps: Tensor, homography: Tensor) -> Tensor:
    """`perspective.warp` by our kernel, for FP32 or FP16 maps on CUDA. It has no gradient."""
    channels_last = maps.is_contiguous(memory_format=torch.channels_last) and maps.shape[1] % 8 == 0
    maps = maps if channels_last else maps.contiguous()
    homography = homography.float().contiguous()
    out = torch.empty_like(maps)
    addresses = maps.data_ptr(), homography.data_ptr(), out.data_ptr()
    stream = torch.cuda.current_stream(maps.device).cuda_stream
    half = maps.dtype == torch.float16
    kernels.warp(driver.get_device(maps.get_device()), stream, addresses, maps.shape, half, channels_last)
    return out


class _Runner:
    """Runs a network between a slot's buffers."""

    def __init__(self, network: Network, slot: Slot, stream: torch.cuda.Stream) -> None:
        self._stream = stream
        self._pool = torch.cuda.graph_pool_handle()  # shared, since the graphs run in turn
        with torch.cuda.stream(stream), torch.no_grad():
            self._network = HalfNetwork(network).to(stream.device)
            self._input = _tensor_at(slot.input, (slot.batch_size, *slot.image_shape), "|u1")
            self._output = _tensor_at(slot.output, (slot.batch_size, slot.info.dim), "<f4")
            warps = [module for module in network.modules() if isinstance(module, PerspectiveTransformer)]
            if warps and kernels.can_load(driver.get_device(stream.device_index)):
                _require_agreement(network.channels[0], network.info.size // 4, stream.device)
                for module in warps:
                    module.sample = kernel_warp

    def for_bucket(self, bucket: int) -> Enqueue:
        return partial(self._run, bucket)

    def record(self, enqueue: Enqueue) -> Enqueue | None:
        """By torch, whose allocator must know what a graph uses. None if that fails."""
        graph = torch.cuda.CUDAGraph()
        with _capturing, torch.cuda.stream(self._stream):
            try:
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
                try:
                    enqueue()
                finally:
                    graph.capture_end()
            except RuntimeError:
                self._pool = torch.cuda.graph_pool_handle()  # torch still counts the old one as recording
                return None
        return partial(self._replay, graph)

    def _replay(self, graph: torch.cuda.CUDAGraph) -> None:
        with torch.cuda.stream(self._stream):
            graph.replay()

    def _run(self, bucket: int) -> None:
        with torch.cuda.stream(self._stream), torch.no_grad():
            self._output[:bucket] = self._network(self._input[:bucket])


def _tensor_at(address: int, shape: tuple[int, ...], typestr: str) -> Tensor:
    """A view of the current GPU's memory. Without its device, torch would make a copy on the host."""
    interface = {"version": 2, "data": (address, False), "shape": shape, "typestr": typestr}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")


def _require_agreement(channels: int, side: int, device: torch.device) -> None:
    """Our kernel must give torch's result on this GPU before it takes its place."""
    ramp = torch.arange(8 * side * side * channels, device=device).view(8, side, side, channels)
    maps = ramp.float().sin().half().permute(0, 3, 1, 2)
    homography = (torch.eye(3, device=device) + 0.1).expand(8, 3, 3)
    if not torch.allclose(kernel_warp(maps, homography), warp(maps, homography), atol=2e-3):
        raise RunError("the perspective kernel disagrees with PyTorch on this GPU. Use an ONNX export.")
