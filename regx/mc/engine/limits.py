"""The memory and the cores that this process may use, in a container or a SLURM job too."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")

# For cgroups v2 and v1: the limit, the use, and the cached files in that use that Linux can drop.
_MEMORY_FILES = [
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
]


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of all above it. Any may set a limit."""
    for line in _words(_MEMBERSHIP):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            yield from (_CGROUPS / controllers / part for part in (own, *own.parents))


def _words(*files: Path) -> list[str]:
    try:
        return [word for file in files for word in file.read_text().split()]
    except OSError:
        return []


def _slurm(name: str) -> int:
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdigit() else 0


def free_memory() -> int:
    """The bytes that this process can still allocate."""
    room = [psutil.virtual_memory().available]
    for group in _groups("memory"):
        for limit, use, cached in _MEMORY_FILES:
            with contextlib.suppress(ValueError):  # The files are missing, or say "max".
                most, used = map(int, _words(group / limit, group / use))
                words = _words(group / "memory.stat")
                figures = dict(zip(words[::2], words[1::2], strict=True))
                room.append(most - used + int(figures.get(cached, 0)))
    # Without control groups, SLURM watches a job's memory itself.
    cpus = _slurm("CPUS_ON_NODE") or _slurm("CPUS_PER_TASK") or 1
    if megabytes := _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * cpus:
        room.append(megabytes * 2**20 - psutil.Process().memory_info().rss)
    return max(0, min(room))


def cores() -> int:
    """The number of threads that can run at once."""
    process = psutil.Process()
    counts = [len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()]
    counts += [_slurm("CPUS_PER_TASK"), _slurm("CPUS_ON_NODE")]
    return min((count for count in (*counts, *_quotas()) if count and count > 0), default=1)


@functools.cache
def _quotas() -> list[int]:
    counts = []
    for group in _groups("cpu"):
        for files in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with contextlib.suppress(ValueError):
                quota, period = map(int, _words(*(group / file for file in files)))
                counts.append(math.ceil(quota / period))
    return counts
