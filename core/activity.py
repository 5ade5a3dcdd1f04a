"""The types of what `sgxprof top --format json` prints: the enclaves that are running right now.

They are public, so fields may only be added. None means unknown.
"""

from typing import Literal

from msgspec import Struct


class EnclaveActivity(Struct, kw_only=True):
    """One process that has an enclave."""

    pid: int
    command: str
    # The use of the processor is in CPUs, so one busy thread gives 1.
    cpu: float
    syscalls_per_s: float | None
    faults_per_s: float
    size_bytes: int | None


class Activity(Struct, kw_only=True):
    """All enclaves of the machine, over one interval."""

    schema: Literal[1]
    # The size of the EPC, which is the protected memory that all enclaves share.
    epc_bytes: int | None
    # The CPUs that ksgxd uses. That kernel thread evicts enclave pages when the EPC is full.
    ksgxd_cpu: float | None
    # This says which system calls the rates include. Without a tracer, Linux counts only some.
    syscalls_counted: Literal["all", "reads and writes"]
    enclaves: list[EnclaveActivity]
