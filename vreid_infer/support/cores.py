"""How many threads a piece of work may use."""

import functools
import math
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

from vreid_infer.support.checks import require_number

MAX_THREADS = 1024


def thread_count(threads: int | None) -> int:
    """Return `threads` once it is checked, or for None the number of cores that this process may use."""
    if threads is not None:
        require_number("threads", threads, 1, MAX_THREADS, whole=True)
        return int(threads)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _own_quota() or cores)


def cpu_quota(membership: Path, mount: Path) -> int | None:
    """The cores' worth of time that Linux grants, as `docker --cpus` sets it, rounded up; or None.

    `membership` lists a process's control groups, and `mount` holds them. A group's parents limit it too.
    """
    quotas = []
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                quotas += [_quota_of(mount / controllers / folder) for folder in (group, *group.parents)]
    return min(filter(None, quotas), default=None)


@functools.cache
def _own_quota() -> int | None:
    return cpu_quota(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))


def _quota_of(group: Path) -> int | None:
    for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:  # versions 2 and 1
        with suppress(OSError, ValueError):  # without a limit, the time is "max" or -1
            time, period = map(int, " ".join((group / name).read_text() for name in names).split())
            return math.ceil(time / period) if time > 0 else None
    return None
