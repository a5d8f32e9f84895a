"""Serves a checkpoint on CUDA: FP16, channels-last, folded batch norms and a CUDA graph for each bucket."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from vreid_infer.backends.buckets import GpuBackend, bucket_sizes, default_batch_size
from vreid_infer.backends.cuda import driver, kernels
from vreid_infer.backends.cuda.frames import DeviceImage
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.support.errors import RunError
from vreid_infer.train.inference.half_network import HalfNetwork
from vreid_infer.train.models.network import Network
from vreid_infer.train.models.perspective import PerspectiveTransformer, warp

_capturing = threading.Lock()  # torch captures one graph at a time


class TorchCudaBackend(GpuBackend):
    """A `Backend` for a network on a GPU, where it also crops and applies Retinex. It alters the network."""

    def __init__(self, network: Network, gpu: int, threads: int) -> None:
        info = replace(network.info, retinex_in_graph=bool(network.info.retinex))
        batch_size = default_batch_size(info)
        super().__init__(info, gpu, threads, batch_size, [_Slot(network, gpu, batch_size)])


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


class _Slot:
    def __init__(self, network: Network, gpu: int, batch_size: int) -> None:
        self._gpu = gpu
        self._stream = torch.cuda.Stream(gpu)
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self._pool = torch.cuda.graph_pool_handle()  # shared: each result is read before the next replay
        shape = batch_size, network.info.size, network.info.size, 3
        with torch.cuda.device(gpu), torch.cuda.stream(self._stream), torch.no_grad():
            self._network = HalfNetwork(network).cuda(gpu)
            self._pinned = torch.empty(shape, dtype=torch.uint8, pin_memory=True).numpy()
            self._input = torch.zeros(shape, dtype=torch.uint8, device=gpu)
            for module in network.modules():
                if isinstance(module, PerspectiveTransformer):
                    module.sample = self._faster_warp(network.channels[0], network.info.size // 4)
            # All at once, since another thread's wait for the device would break a later capture.
            for bucket in bucket_sizes(network.info, batch_size):
                self._capture(bucket)

    def run(self, batch: Pixels, bucket: int) -> Vectors:
        staged = self._pinned[: len(batch)]
        staged[:] = batch
        with torch.cuda.device(self._gpu), torch.cuda.stream(self._stream), torch.no_grad():
            self._input[: len(batch)].copy_(torch.from_numpy(staged), non_blocking=True)
            return self._finish(len(batch), bucket)

    def run_crops(self, crops: Sequence[DeviceImage], bucket: int) -> Vectors:
        device = driver.get_device(self._gpu)
        size = self._input.shape[1]
        with torch.cuda.device(self._gpu), torch.cuda.stream(self._stream), torch.no_grad():
            kernels.resize_crops(device, self._stream.cuda_stream, crops, self._input.data_ptr(), size)
            return self._finish(len(crops), bucket)

    def _capture(self, bucket: int) -> None:
        """Record a bucket's graph. If that fails, the bucket runs without one."""
        for _ in range(2):  # lets cuDNN and cuBLAS plan and allocate
            self._network(self._input[:bucket])
        graph = torch.cuda.CUDAGraph()
        with _capturing, contextlib.suppress(RuntimeError):
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                output = self._network(self._input[:bucket])
            self._graphs[bucket] = graph, output

    def _finish(self, count: int, bucket: int) -> Vectors:
        if bucket in self._graphs:
            graph, output = self._graphs[bucket]
            graph.replay()
        else:
            output = self._network(self._input[:bucket])
        return output[:count].cpu().numpy()

    def _faster_warp(self, channels: int, side: int) -> Callable[[Tensor, Tensor], Tensor]:
        """Our kernel or torch's, whichever is faster here. Ours must first give torch's result."""
        ramp = torch.arange(8 * side * side * channels, device=self._gpu).view(8, side, side, channels)
        maps = ramp.float().sin().half().permute(0, 3, 1, 2)
        homography = (torch.eye(3, device=self._gpu) + 0.1).expand(8, 3, 3)
        if not torch.allclose(kernel_warp(maps, homography), warp(maps, homography), atol=2e-3):
            raise RunError("the perspective kernel disagrees with PyTorch on this GPU. Use an ONNX export.")

        def seconds(sample: Callable[[Tensor, Tensor], Tensor]) -> float:
            start = time.perf_counter()
            for _ in range(10):
                sample(maps, homography)
            self._stream.synchronize()
            return time.perf_counter() - start

        return min((kernel_warp, warp), key=seconds)
