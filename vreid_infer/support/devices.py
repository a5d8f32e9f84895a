"""The device names that callers pass."""

import re
from typing import NamedTuple

from vreid_infer.support.errors import InputError


class DeviceChoice(NamedTuple):
    """A device name, taken apart."""

    kind: str  # "auto", "cpu" or "cuda"
    gpu: int  # which GPU to use, if one is used


def parse_device(device: str) -> DeviceChoice:
    """Read "auto", "cpu", "cuda" or "cuda:N". Whether that device exists is not checked."""
    name = str(device)  # so that a torch.device works too
    if name in ("auto", "cpu", "cuda"):
        return DeviceChoice(name, 0)
    if numbered := re.fullmatch(r"cuda:(\d+)", name):
        return DeviceChoice("cuda", int(numbered[1]))
    raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', got {device!r}")
