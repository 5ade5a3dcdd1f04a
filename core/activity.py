"""What `top --format json` prints. Public: fields may only be added. Null means unknown."""

from typing import Literal

from msgspec import Struct


class EnclaveActivity(Struct, kw_only=True):
    pid: int
    command: str
    cpu: float  # in CPUs, so 1 is one busy thread
    syscalls_per_s: float | None
    faults_per_s: float
    size_bytes: int | None


class Activity(Struct, kw_only=True):
    schema: Literal[1]
    epc_bytes: int | None
    ksgxd_cpu: float | None
    syscalls_counted: Literal["all", "reads and writes"]
    enclaves: list[EnclaveActivity]
