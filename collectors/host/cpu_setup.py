"""Reads from sysfs how the CPUs that a program may use are set up, as far as that affects its time.

Whatever the kernel does not show, as in many virtual machines, is None or left out.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from pathlib import Path

from ...core.facts import CpuSetup

_CPUS = Path("/sys/devices/system/cpu")


def _read(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        return path.read_text().strip()
    return None


def describe(allowed_cpus: Collection[int], root: Path = _CPUS) -> CpuSetup:
    """Return the set-up of the CPUs with these numbers."""
    folders = [root / f"cpu{number}" for number in allowed_cpus]
    # A list of a core's threads is a single number, or else has the form "0,64" or "0-1".
    siblings = [_read(folder / "topology/thread_siblings_list") for folder in folders]
    known_siblings = [threads for threads in siblings if threads]
    hyper_threading = None
    if known_siblings:
        hyper_threading = not all(threads.isdigit() for threads in known_siblings)
    governors = (_read(folder / "cpufreq/scaling_governor") for folder in folders)
    nodes = {link.name for folder in folders for link in folder.glob("node[0-9]*")}
    return CpuSetup(
        hyper_threading=hyper_threading,
        governors=sorted({governor for governor in governors if governor}),
        allowed_nodes=len(nodes) or None,
    )


def cores_by_node(allowed_cpus: Collection[int], root: Path = _CPUS) -> list[list[list[int]]]:
    """Return the NUMA nodes, each as a list of its cores, and each core as a list of its CPUs."""
    nodes: dict[str, dict[str, list[int]]] = {}
    for number in sorted(allowed_cpus):
        folder = root / f"cpu{number}"
        node = next((link.name for link in folder.glob("node[0-9]*")), "")
        core = _read(folder / "topology/thread_siblings_list") or str(number)
        nodes.setdefault(node, {}).setdefault(core, []).append(number)
    return [list(cores.values()) for cores in nodes.values()]
