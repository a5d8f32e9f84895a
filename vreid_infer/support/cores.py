"""How many threads a piece of work may use."""

import os

from vreid_infer.support.checks import require_number

MAX_THREADS = 1024


def thread_count(threads: int | None) -> int:
    """Return `threads` once it is checked, or for None the number of cores that this process may use."""
    if threads is not None:
        require_number("threads", threads, 1, MAX_THREADS, whole=True)
        return int(threads)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
