"""Where files that can be made again are kept, and how each is made only once."""

import os
from collections.abc import Callable
from pathlib import Path

from vreid_infer.support.files import atomic_path


def cache_folder() -> Path:
    """This library's folder under $XDG_CACHE_HOME, or else under ~/.cache. It may not exist yet."""
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(caches, "vreid-infer").absolute()


def cached(path: Path, make: Callable[[Path], object]) -> Path:
    """Return `path`, which `make` first writes if it is missing. Others that need it meanwhile wait."""
    if path.is_file():
        return path

    from filelock import FileLock

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(f"{path}.lock").acquire()
    except OSError as error:
        raise type(error)(
            f"{path.parent}: cannot be written ({error.strerror}). Set XDG_CACHE_HOME to a folder that can."
        ) from error
    with lock:
        if not path.is_file():
            with atomic_path(path) as temporary:
                make(temporary)
    return path
