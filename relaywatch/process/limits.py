"""The cores and memory that this process may use.

Containers, Slurm and systemd set limits through control groups, on the process's own group or on
any group above it. Versions 1 and 2 of that interface are both read.
"""

from __future__ import annotations

import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

_ROOT = Path("/")
_SPARE_SHARE = 0.8
# The file with the limit, and the line of `memory.stat` with the memory that cannot be reclaimed.
_MEMORY_FILES = (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"))
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def cores(root: Path = _ROOT) -> int:
    """Return the number of cores that this process may run on, within its CPU quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    counts = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    for group in _control_groups(root, "cpu"):
        for names in _QUOTA_FILES:
            with suppress(OSError, ValueError):  # the other version, or "max" for no limit
                text = " ".join((group / name).read_text() for name in names)
                quota, period = map(int, text.split())
                counts += [math.ceil(quota / period)] if quota > 0 else []
    return min(counts)


def available_memory(root: Path = _ROOT) -> int:
    """Return the bytes that could be allocated now, within the machine and every limit."""
    amounts = [int(psutil.virtual_memory().available)]
    for group in _control_groups(root, "memory"):
        for name, held in _MEMORY_FILES:
            with suppress(OSError, ValueError):
                amounts.append(int((group / name).read_text()) - _statistic(group, held))
    for limit, field in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
        if (cap := resource.getrlimit(limit)[0]) != resource.RLIM_INFINITY:  # as `ulimit` sets
            amounts.append(cap - getattr(psutil.Process().memory_info(), field, 0))
    return max(0, min(amounts))


@cache
def spare_memory() -> int:
    """Return the bytes that parallel tasks may share. It is measured once, before any begins."""
    return int(available_memory() * _SPARE_SHARE)


def _statistic(group: Path, name: str) -> int:
    with suppress(OSError, ValueError):
        lines = (group / "memory.stat").read_text().splitlines()
        return int(dict(line.split() for line in lines).get(name, 0))
    return 0


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's group, and of those above it. Some may not exist.

    A container often sees its own group at the top, whatever `/proc/self/cgroup` calls it.
    """
    mount = root / "sys/fs/cgroup"
    yield from (mount, mount / controller)
    with suppress(OSError):
        for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
                yield from (mount / controllers / group for group in (own, *own.parents))
