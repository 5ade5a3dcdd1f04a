"""What a runtime must tell the session that counts its calls by name.

The probe, sgxprof's library in the host program, knows calls and enclaves only by numbers and paths.
A debug enclave is one whose memory a debugger may read. A TCS is an enclave's structure for a thread.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ....core.probed import CountedEnclave, StackPeak
from .memory import CallRecord, CallSlotRecord, EnclaveRecord


class FrameRegisters(NamedTuple):
    """The program counter, stack pointer and frame pointer from which a stack is unwound."""

    pc: int
    sp: int
    fp: int


@dataclass(frozen=True, kw_only=True)
class DebugEnclave(ABC):
    """A debug enclave in a running process. Any method may raise one of the errors in GARBAGE."""

    base: int  # The enclave's file is loaded at this address.
    path: bytes

    @abstractmethod
    def ocall_caller(self, slot: CallSlotRecord) -> FrameRegisters | None:
        """Return the registers of the code that made a thread's OCALL, or None if it is in none."""

    @abstractmethod
    def saved_by_aex(self, *, tcs: int) -> FrameRegisters:
        """Return the registers that the CPU saved when an interrupt took a thread out."""

    def peak_heap_bytes(self) -> int | None:
        """Return the most that the heap has held, if the runtime keeps that figure."""
        return None

    def stack_peaks(self, *, deadline_s: float) -> dict[int, StackPeak | None]:
        """Return each stack's peak, or None if it cannot be read, by the offset of its TCS."""
        return {}


class DebugEnclaveList(ABC):
    """Finds the debug enclaves of one process."""

    @abstractmethod
    def enclaves(self) -> Iterator[DebugEnclave]:
        """Yield those that exist now. Raises an error in GARBAGE if they change meanwhile."""


class CallName(NamedTuple):
    """A call's name in the enclave's interface file (EDL), and the file that was asked for it."""

    name: str | None  # This is None if the file has no symbols.
    path: bytes


@dataclass(frozen=True, kw_only=True)
class RuntimeCode:
    """Tells the runtime's frames in a stack from the user's."""

    # The names of the runtime's functions, and of its shared libraries, begin with one of these.
    function_prefixes: tuple[str, ...]
    library_prefixes: tuple[str, ...] = ()
    # These functions of its C library in the enclave are its own, and so is all that they call.
    c_library: tuple[str, ...] = ()
    # The generated function that calls the user's ECALL has its name, with this in front.
    ecall_bridge_prefix: str
    # If the runtime has debug information, this finds its source files among those of all frames.
    own_sources: Callable[[set[str]], set[str]] = lambda files: set()


class ProbedRuntime(ABC):
    """A runtime for which there is a probe."""

    library_name: str  # This is the probe's name in setup.py.
    simulating: str  # This tells the user how to put a program into simulation mode.
    code: RuntimeCode

    @abstractmethod
    def why_no_enclave(self, *, trouble: int) -> str:
        """Say why the probe may have missed an enclave. `trouble` is what it reported, or 0."""

    @abstractmethod
    def name_call(self, call: CallRecord, enclave: EnclaveRecord) -> CallName:
        """Name one of an enclave's ECALLs or OCALLs."""

    @abstractmethod
    def debug_enclaves(self, pid: int, records: list[EnclaveRecord]) -> DebugEnclaveList:
        """Return the list of a process's debug enclaves. `records` are those of the whole run."""

    @abstractmethod
    def add_sizes(self, enclave: CountedEnclave, record: EnclaveRecord) -> None:
        """Fill in the sizes that the enclave's signed file gives."""
