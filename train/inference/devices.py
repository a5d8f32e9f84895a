"""Our device names as PyTorch's devices, and what they compute in."""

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


def half_type(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that the device computes natively, if any."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    abilities = torch.cpu.get_capabilities()
    return torch.bfloat16 if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else None
