"""Our device names as PyTorch's devices."""

import torch

from vreid_infer.support.devices import parse_device
from vreid_infer.support.errors import RunError


def torch_device(device: str) -> torch.device:
    """The device for "auto", "cpu", "cuda" or "cuda:N". A GPU that is asked for and missing is an error."""
    choice = parse_device(device)
    if choice.kind != "cpu" and choice.gpu < torch.cuda.device_count():
        return torch.device("cuda", choice.gpu)
    if choice.kind == "cuda":
        raise RunError(
            f"asked for {device}, but PyTorch sees {torch.cuda.device_count()} GPUs. "
            "Check `nvidia-smi` and that torch is a CUDA build, or use the device 'cpu'."
        )
    return torch.device("cpu")
