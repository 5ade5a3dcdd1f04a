"""Judges the settings of a machine that make an enclave slower, or its times less steady.

`sgxprof doctor` shows each check that applies to the machine, and a report names those that failed.
A NUMA node is a set of CPUs with the memory that is nearest to them, usually one socket. A governor
is the kernel's rule for choosing the CPUs' clock frequency.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .facts import CpuSetup, Machine

PIN_TO_ONE_NODE = "numactl --cpunodebind=0 --membind=0"
_PINNING_WRAPPERS = ("numactl", "taskset")


class MachineCheck(NamedTuple):
    name: str
    ok: bool
    finding: str
    remedy: str  # This applies only if the check failed.


def places_itself(command: Sequence[str]) -> bool:
    """Say whether a command chooses its CPUs."""
    return any(wrapper in word for wrapper in _PINNING_WRAPPERS for word in command)


def spanned_nodes(machine: Machine, command: Sequence[str] = ()) -> int:
    """Return over how many NUMA nodes a command can spread. One that places itself counts as 1."""
    if places_itself(command):
        return 1
    allowed_nodes = machine.cpu_setup.allowed_nodes if machine.cpu_setup else None
    return allowed_nodes or machine.numa_nodes or 1


def check(
    machine: Machine, command: Sequence[str] = (), *, has_threads: bool = True
) -> Iterator[MachineCheck]:
    """Yield a check for each setting that the machine has, and that is known.

    `has_threads` is false for a program with only one thread, which cannot compete with itself.
    """
    setup = machine.cpu_setup or CpuSetup()
    if setup.hyper_threading and has_threads:
        yield MachineCheck(
            name="Hyper-threading",
            ok=False,
            finding="hyper-threading is on, so two threads can share a core",
            remedy="Give each busy thread a core of its own with taskset (`lscpu -e` lists them). "
            "Put exitless workers on the cores' second threads.",
        )
    if setup.governors:
        others = [governor for governor in setup.governors if governor != "performance"]
        yield MachineCheck(
            name="Governor",
            ok=not others,
            finding=f"the frequency governor is {' and '.join(others or setup.governors)}",
            remedy="The clock then varies with the load. For steady times, run `sudo cpupower "
            "frequency-set -g performance`.",
        )
    if (machine.numa_nodes or 1) > 1:
        nodes = spanned_nodes(machine, command)
        finding = f"programs are kept to one of {machine.numa_nodes} NUMA nodes"
        if nodes > 1:
            finding = f"threads and memory can spread over {nodes} NUMA nodes"
        yield MachineCheck(
            name="NUMA",
            ok=nodes == 1,
            finding=finding,
            remedy=f"Keep an enclave on one: {PIN_TO_ONE_NODE} gramine-sgx APP",
        )
