"""What the library needs from the operating system."""

import importlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]


def thread_count(threads: int | None) -> int:
    """The number asked for, or else the cores that this process may use."""
    if threads is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if threads < 1:
        raise ValueError(f"threads must be at least 1, got {threads}. Leave it out to use every core.")
    return threads


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` if, and only if, the block succeeds."""
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path}: expected a file name to write to, got a folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(6)}{path.suffix}")
    temporary.touch(exist_ok=False)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def require_extra(extra: str) -> None:
    """Name the install command if the packages of "train" or "export" are missing."""
    needed = [
        "torch",
        "timm",
        "safetensors",
        "matplotlib",
        "onnx",
        *(["onnxscript"] if extra == "export" else []),
    ]
    if missing := [name for name in needed if find_spec(name) is None]:
        raise ImportError(f"this needs {', '.join(missing)}. {install_hint(extra)}")


def require_suffix(path: PathLike, suffix: str) -> None:
    """Guards an output name, so that a slip on the command line cannot replace an input."""
    if Path(path).suffix.lower() != suffix:
        raise ValueError(f"{path}: expected an output name that ends in {suffix}")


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


def write_file(path: PathLike, content: bytes) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def format_time(seconds: float) -> str:
    try:
        return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds")
    except (ValueError, OverflowError, OSError):  # not POSIX seconds
        return f"{seconds:g}"
