"""The words in which one runtime names its own calls and settings.

A TCS (thread control structure) is the slot that one thread needs to run in an enclave.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class SizeSetting:
    """A setting that gives a size, in bytes or in a larger unit such as pages."""

    key: str
    unit_bytes: int = 1

    def of(self, size_bytes: int) -> dict[str, str | int]:
        """Return the setting for this size. Bytes are written in hexadecimal, as is the custom."""
        if self.unit_bytes == 1:
            return {self.key: hex(size_bytes)}
        return {self.key: -(-size_bytes // self.unit_bytes)}


@dataclass(frozen=True, kw_only=True)
class RuntimeTerms:
    # The OCALLs with which locks put threads to sleep and wake them begin with one of these.
    lock_ocall_prefixes: tuple[str, ...]
    # With these two a thread goes to sleep. The second also wakes another thread first.
    wait_ocall: str
    wake_and_wait_ocall: str
    # These functions take a lock, and the last one tries to without sleeping.
    locking_functions: tuple[str, ...]
    try_lock_function: str
    # These functions handle an exception in the enclave.
    exception_handlers: tuple[str, ...] = ()
    # These ECALLs set up or run a switchless worker.
    worker_ecalls: tuple[str, ...]
    # With these OCALLs a switchless worker goes to sleep, or is woken.
    worker_ocalls: tuple[str, ...] = ()
    # Whether the probe counts a switchless ECALL that falls back as an ordinary one of that name.
    counts_fallbacks_apart: bool = False
    # For "ecall" and for "ocall", this says how to get a worker that serves such calls.
    adding_a_worker: dict[str, str]

    settings_file: str
    heap: SizeSetting
    # If a heap can grow, this is its size at the start.
    initial_heap: SizeSetting | None = None
    # If a heap can shrink, this is the least that it keeps.
    least_heap: SizeSetting | None = None
    stack: SizeSetting
    tcs_key: str
    # An ECALL that finds no free TCS fails with this.
    out_of_tcs_error: str
    # These are the names of the other errors that ECALLs usually fail with, by their codes.
    error_names: dict[int, str]
    # An ECALL fails with this code if the enclave's heap has no room for it.
    out_of_memory_code: int

    # This says how to record on hardware what has been recorded in simulation mode.
    running_on_hardware: str
