"""Joins the other processes of a `torchrun` launch, if there are any."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import distributed

from vreid_infer.train.inference.devices import torch_device

VALIDATION_TIMEOUT = timedelta(hours=2)  # the others wait while the first process validates


@dataclass(frozen=True)
class Process:
    """This process's device, and its place among those that train together."""

    device: torch.device
    rank: int = 0
    count: int = 1


@contextmanager
def joined(device: str) -> Iterator[Process]:
    """Yield this process, as a member of its `torchrun` group while the block runs, or else alone."""
    where = torch_device(device)
    several = int(os.environ.get("WORLD_SIZE", "1")) > 1
    if where.type == "cuda":
        where = torch_device(f"cuda:{os.environ['LOCAL_RANK']}") if several else where
        torch.cuda.set_device(where)
    if not several:
        yield Process(where)
        return
    distributed.init_process_group("nccl" if where.type == "cuda" else "gloo", timeout=VALIDATION_TIMEOUT)
    try:
        yield Process(where, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
