"""Finds the folders of the cgroups whose limits hold for a process."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


def own_membership() -> str:
    """Returns the text of sgxprof's own /proc/PID/cgroup, which the programs that it runs share."""
    path = Path("/proc/self/cgroup")
    return path.read_text(errors="replace") if path.exists() else ""


def folders(membership: str, *, controller: str, root: Path = ROOT) -> Iterator[Path]:
    """Yields the groups that may set a limit, the nearest first. Some of them do not exist.

    The limit can be any ancestor's, and a container sees its own group as the root.
    """
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / (controller if controllers else "") / folder
