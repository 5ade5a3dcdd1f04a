"""What a runtime implements so that its enclaves can be monitored from outside.

Monitoring only reads. It never stops or signals a process, and never writes to one.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ...core.monitoring import Unreadable


class ThreadReading(NamedTuple):
    """The counters of one thread, since it began."""

    # This is the thread's place in the enclave, such as the address of its TCS. An enclave has a
    # limited number of them, and a thread keeps its own for life.
    slot: int
    tid: int
    counts: dict[str, int]  # The keys are "ocalls", "aexs" and "traps".


class OutsideCounters(Protocol):
    """The counters that a runtime keeps in the untrusted process around an enclave."""

    def read(self) -> list[ThreadReading]:
        """Reads the living threads. Raises OSError if the process has ended."""

    def close(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class OpenedEnclave:
    """A running enclave, with its counters or the reason why there are none."""

    runtime: str
    program: str  # This is a file's name, without its folder or any argument.
    size_bytes: int | None
    counters: OutsideCounters | Unreadable
