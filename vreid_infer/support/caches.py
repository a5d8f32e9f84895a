"""Where files that can be made again are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """This library's folder under $XDG_CACHE_HOME, or else under ~/.cache. It may not exist yet."""
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(caches, "vreid-infer")
