"""Says how much memory the host can still give a program, and whether Linux has killed for more.

In a container, the limit that counts is that of the cgroup, and not the machine's RAM.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from ..running import cgroups

# The files of a group's limit and of its use, in the second and in the first version of cgroups.
_LIMIT_AND_USE = (
    ("memory.max", "memory.current"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),
)
# Linux frees these cached files before it kills a process.
_CACHED = re.compile(r"^(?:total_)?inactive_file (\d+)$", re.MULTILINE)
_KILLS = re.compile(r"^oom_kill (\d+)$", re.MULTILINE)


def _own_groups() -> list[Path]:
    return list(cgroups.folders(cgroups.own_membership(), controller="memory"))


def _left_in(groups: list[Path]) -> Iterator[int]:
    for group in groups:
        for limit, use in _LIMIT_AND_USE:
            with contextlib.suppress(OSError, ValueError):  # "max" stands for no limit.
                left_bytes = int((group / limit).read_text()) - int((group / use).read_text())
                cached = _CACHED.findall((group / "memory.stat").read_text())
                yield left_bytes + max(map(int, cached), default=0)


def available_bytes(groups: list[Path] | None = None) -> int:
    """Returns what a new program can take, in these cgroups or else in sgxprof's own."""
    left = _left_in(_own_groups() if groups is None else groups)
    return max(min([psutil.virtual_memory().available, *left]), 0)


def kill_count(groups: list[Path] | None = None) -> int:
    """Counts the processes that Linux has killed for memory, in the nearest group that tells."""
    files = [
        group / name
        for group in (_own_groups() if groups is None else groups)
        for name in ("memory.events", "memory.oom_control")
    ]
    for path in [*files, Path("/proc/vmstat")]:
        with contextlib.suppress(OSError):
            if match := _KILLS.search(path.read_text()):
                return int(match[1])
    return 0
