"""How much memory a process and a GPU are using."""

import re
from pathlib import Path

from vreid_infer.backends.cuda import driver
from vreid_infer.support.devices import parse_device


def peak_memory() -> int:
    """The most bytes that this process has held."""
    status = Path("/proc/self/status")
    if status.is_file():  # on Linux, getrusage counts the parent's peak too
        (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", status.read_text())
        return 1024 * int(kibibytes)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def free_gpu_memory(device: str) -> int | None:
    """The bytes that are free on a device such as "cuda:0", or None if it is no GPU."""
    choice = parse_device(device)
    if choice.kind != "cuda":
        return None
    with driver.get_device(choice.gpu).current():
        return int(driver.call("cuMemGetInfo"))
