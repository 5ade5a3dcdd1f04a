"""Works out what an enclave of Open Enclave or EGo is built from, given its file's settings.

Open Enclave adds every page at the start, and an enclave never grows. Each TCS (thread control
structure) lets one thread run inside, and has a stack of its own.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...core.units import MIB, PAGE_BYTES
from ..settings_file import Settings
from . import ego

# `ego sign` always gives these two to the signer.
EGO_TCS = 32
_EGO_STACK_PAGES = 1024
# Beside its stack, a thread has four pages of control structures and one of data.
_CONTROL_PAGES = 5


@dataclass(frozen=True, kw_only=True)
class ConfiguredSizes:
    """The sizes that a file sets. Each is None if the file leaves it out, or it is invalid."""

    heap_bytes: int | None
    stack_bytes: int | None  # That of one thread.
    tcs: int | None

    @property
    def bytes_per_thread(self) -> int:
        return (self.stack_bytes or 0) + _CONTROL_PAGES * PAGE_BYTES

    @property
    def threads_bytes(self) -> int:
        return (self.tcs or 0) * self.bytes_per_thread

    @property
    def built_bytes(self) -> int:
        """The least that is built at each start. The program's own code and data come on top."""
        return (self.heap_bytes or 0) + self.threads_bytes


def number(settings: Settings, key: str, *, unit: int = 1) -> int | None:
    """Returns a setting times its unit, or None if it is no number."""
    value = settings.get(key)
    return value * unit if isinstance(value, int) else None


def of(settings: Settings) -> ConfiguredSizes:
    if settings.get("file") == ego.NAME:
        return ConfiguredSizes(
            heap_bytes=number(settings, "heapSize", unit=MIB),
            stack_bytes=_EGO_STACK_PAGES * PAGE_BYTES,
            tcs=EGO_TCS,
        )
    return ConfiguredSizes(
        heap_bytes=number(settings, "NumHeapPages", unit=PAGE_BYTES),
        stack_bytes=number(settings, "NumStackPages", unit=PAGE_BYTES),
        tcs=number(settings, "NumTCS"),
    )
