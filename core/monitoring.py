"""The running totals of a machine's enclaves, from which the metrics for Prometheus are made."""

from typing import Literal

from msgspec import Struct

# Why an enclave's own counters cannot be read: it is still being built, its process's memory may
# not be read, this build of its runtime is not understood, its runtime keeps no counters, or its
# threads end too soon.
Unreadable = Literal["starting", "permission", "build", "runtime", "short_threads"]


class EventTotals(Struct, kw_only=True, frozen=True):
    """What an enclave has done so far. None of these ever goes down."""

    # These come from the kernel, and are of the whole process.
    cpu_s: float = 0
    faults: int = 0
    # These come from the runtime. The asynchronous exits (AEXs) include the traps.
    ocalls: int = 0
    aexs: int = 0
    traps: int = 0
    # Threads used this much CPU time after they were last read, and then ended. The runtime's
    # counts have at best an estimate of what happened in that time.
    uncounted_cpu_s: float = 0


class MonitoredEnclave(Struct, kw_only=True, frozen=True):
    """One process with an enclave, at one moment."""

    pid: int
    program: str  # This is a file's name, and never has arguments. It is empty if unknown.
    runtime: str
    container_id: str  # It is empty outside a container.
    started_s: float  # This is a Unix time.
    size_bytes: int | None
    threads: int
    # If there is a reason here, only the kernel's part of `totals` is known.
    unreadable: Unreadable | None
    totals: EventTotals


class MachineReading(Struct, kw_only=True, frozen=True):
    """All the enclaves of a machine, at one moment."""

    enclaves: list[MonitoredEnclave]
    # These processes' mappings may not be read, so they could have an enclave that is not listed.
    uninspected_processes: int
    # The kernel's thread ksgxd evicts pages when the memory for enclaves is full.
    ksgxd_cpu_s: float | None
