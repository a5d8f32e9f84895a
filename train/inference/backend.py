"""Runs a checkpoint in plain FP32 PyTorch: for validation, as the reference of exports, and on the CPU."""

import functools
import os
from pathlib import Path

import torch

from vreid_infer.backends.protocol import Backend
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.train.inference.cuda_backend import TorchCudaBackend
from vreid_infer.train.inference.devices import torch_device
from vreid_infer.train.models.checkpoint import load_checkpoint
from vreid_infer.train.models.network import Network


class TorchBackend:
    """A `Backend` for a network as it is. It uses torch's thread pool, which belongs to the whole process."""

    lanes = 1
    cropper = None

    def __init__(self, network: Network, device: str) -> None:
        self.device = str(torch_device(device))
        self.info = network.info
        self.batch_size = 8 if self.device == "cpu" else 64
        self._network = network.to(self.device).eval()

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        """The (N, D) vectors of a prepared batch."""
        with torch.no_grad():
            vectors: Vectors = self._network(torch.from_numpy(batch).to(self.device)).cpu().numpy()
        return vectors


def open_checkpoint(path: Path, device: str, threads: int) -> Backend:
    """The backend that serves a checkpoint on a device: FP32 on the CPU, FP16 on a GPU."""
    _one_thread_after_a_fork()
    where = torch_device(device)
    network = load_checkpoint(path)
    if where.type == "cuda":
        return TorchCudaBackend(network, where.index, threads)
    return TorchBackend(network, "cpu")


@functools.cache
def _one_thread_after_a_fork() -> None:
    """A child's OpenMP pool would wait for ever for its parent's threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
