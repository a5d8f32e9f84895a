"""What the library needs from the operating system."""

import importlib
import os
import re
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vreid_infer.support.checks import require_number

MAX_THREADS = 1024


def thread_count(threads: int | None) -> int:
    """The number asked for, or else the cores that this process may use."""
    if threads is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    require_number("threads", threads, 1, MAX_THREADS, whole=True)
    return int(threads)


def peak_memory() -> int:
    """The most bytes that this process has held."""
    if (status := Path("/proc/self/status")).is_file():  # on Linux, getrusage counts the parent's peak too
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def require_extra(extra: str) -> None:
    """Name the install command if the packages of "train" or "export" are missing."""
    needed = ["torch", "timm", "safetensors"] + ["onnxscript"] * (extra == "export")
    if missing := [name for name in needed if find_spec(name) is None]:
        raise ImportError(f"this needs {', '.join(missing)}. {install_hint(extra)}")


def import_extra(module: str, extra: str) -> Any:
    """Import an optional package, or name the install command."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"this needs {module} ({error}). {install_hint(extra)}") from error


def install_hint(extra: str) -> str:
    return f"In the vreid-infer checkout, run: pip install '.[{extra}]'"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vreid-infer")


def format_time(seconds: float) -> str:
    try:
        return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds")
    except (ValueError, OverflowError, OSError):  # not POSIX seconds
        return f"{seconds:g}"
