"""The counts that the probe took in one run, as a recording stores them.

The probe is the library that sgxprof preloads into the untrusted part of a program. It counts the
calls across the enclave's boundary, and under Gramine also files and ticks of CPU time.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

# This must agree with `bin_of` in probe/common/clock.h.
_BINS_PER_DOUBLING = 4
# These fields of a thread slot grow with the work that its threads do.
_SLOT_AMOUNTS = ("eenter", "aex", "sync_signals", "async_signals", "held_s", "delayed", "delay_s")
# All the files that the probe had no room for are counted under this path.
FURTHER_FILES = "[further files]"
# The probe gives this name to a socket or a pipe that it did not see being opened.
INHERITED_SOCKET = "[inherited socket]"

_Record = TypeVar("_Record", bound=Struct)


def bin_s(number: int, *, position: float = 0.5) -> float:
    """Return the duration in the middle of a histogram's bin, or at another share of its width."""
    doublings, part = divmod(number, _BINS_PER_DOUBLING)
    return (1 << doublings) * (1 + (part + position) / _BINS_PER_DOUBLING) * 1e-9


class Calls(Struct, kw_only=True, omit_defaults=True):
    """The totals of one kind of call, such as all `pwrite` OCALLs."""

    count: int = 0
    bytes: int = 0
    # The host worked or waited for this long in the calls. It leaves out the transitions.
    host_s: float = 0
    # This histogram has the number of calls that took about `bin_s(key)` each.
    bins: dict[int, int] = {}

    def __sub__(self, other: Calls) -> Calls:
        return Calls(
            count=self.count - other.count,
            bytes=self.bytes - other.bytes,
            host_s=self.host_s - other.host_s,
            bins=dict(Counter(self.bins) - Counter(other.bins)),
        )

    def __add__(self, other: Calls) -> Calls:
        return Calls(
            count=self.count + other.count,
            bytes=self.bytes + other.bytes,
            host_s=self.host_s + other.host_s,
            bins=dict(Counter(self.bins) + Counter(other.bins)),
        )

    def quantile_s(self, share: float) -> float | None:
        """Return the duration that this share of the calls stayed within, to the nearest 13%."""
        timed = sum(self.bins.values())
        if timed == self.count == 1 and self.host_s:
            return self.host_s
        rank = max(math.ceil(share * timed), 1)
        passed = 0
        for number in sorted(self.bins):
            passed += self.bins[number]
            if passed >= rank:
                # The calls from this rank on took at least as long each, and must fit into the total.
                longest_s = self.host_s / (timed - rank + 1)
                if bin_s(number, position=0) <= longest_s < bin_s(number):
                    return longest_s
                return bin_s(number)
        return None


class Ticks(Struct, array_like=True):
    """Counts of ticks, which are periods of a thread's CPU time, by where they found the thread."""

    inside: int = 0  # It was in the enclave.
    trapping: int = 0  # It was between an exception and the enclave's handler for that.
    crossing: int = 0  # It was outside, but in no OCALL.
    host: int = 0  # It was in an OCALL.
    asking: int = 0  # It was asking sgxprof to read its stack.

    @classmethod
    def from_counts(cls, counts: Iterable[int]) -> Ticks:
        """Make ticks from five counts in the order of the fields."""
        inside, trapping, crossing, host, asking = counts
        return cls(inside=inside, trapping=trapping, crossing=crossing, host=host, asking=asking)

    def __add__(self, other: Ticks) -> Ticks:
        return Ticks.from_counts(
            getattr(self, place) + getattr(other, place) for place in self.__struct_fields__
        )

    def since(self, earlier: Ticks) -> Ticks:
        """Return the ticks that have been added since an earlier reading."""
        return Ticks.from_counts(
            max(getattr(self, place) - getattr(earlier, place), 0)
            for place in self.__struct_fields__
        )

    @property
    def total(self) -> int:
        return self.inside + self.trapping + self.crossing + self.host + self.asking


class ThreadSlot(Struct, kw_only=True, omit_defaults=True):
    """The counts of the threads that had one of an enclave's thread slots, one after the other."""

    pid: int
    slot: int | None = None  # This is the slot's number, or None for a sum of several slots.
    threads: int = 1
    # If this is set, the counts are those of the worker threads that make a process's exitless
    # OCALLs, for which no thread leaves the enclave.
    exitless: bool = False
    calls: dict[str, Calls] = {}
    ticks: Ticks = field(default_factory=Ticks)
    # Gramine's loader counts entries, asynchronous exits, traps, and signals from outside.
    eenter: int = 0
    aex: int = 0
    sync_signals: int = 0
    async_signals: int = 0
    held_s: float = 0  # The threads waited this long for sgxprof to read their stacks.
    # `record --prove` delayed this many of their events, by this long in all.
    delayed: int = 0
    delay_s: float = 0

    @property
    def ocalls(self) -> int:
        return sum(calls.count for calls in self.calls.values())

    def since(self, earlier: ThreadSlot) -> ThreadSlot:
        """Return what has been added since an earlier reading of the same slot."""
        new_calls = {}
        for kind, calls in self.calls.items():
            added = calls - earlier.calls.get(kind, Calls())
            if added.count or added.host_s:
                new_calls[kind] = added
        amounts = {name: getattr(self, name) - getattr(earlier, name) for name in _SLOT_AMOUNTS}
        return replace(self, calls=new_calls, ticks=self.ticks.since(earlier.ticks), **amounts)


def summed(slots: Iterable[ThreadSlot], pid: int = 0) -> ThreadSlot:
    """Add thread slots up. The sum is `exitless` if the last of them is."""
    total = ThreadSlot(pid=pid, threads=0)
    for slot in slots:
        total.exitless = slot.exitless
        total.ticks += slot.ticks
        for name in ("threads", *_SLOT_AMOUNTS):
            setattr(total, name, getattr(total, name) + getattr(slot, name))
        for kind, calls in slot.calls.items():
            total.calls[kind] = total.calls.get(kind, Calls()) + calls
    return total


class FileUse(Struct, array_like=True):
    """The counts of one file, or of another kind of descriptor."""

    # This is a path on the host, or words in brackets such as "[socket on port 80]".
    path: str
    opens: int
    ocalls: int
    read_bytes: int
    written_bytes: int


class StackPeak(Struct, kw_only=True):
    """The most that was used of one stack in a debug enclave."""

    bytes: int
    is_exact: bool  # False for a lower bound, where the stack could not be read in full at its end.


class HardwareEvents(Struct, kw_only=True, omit_defaults=True):
    """What happened in an enclave on hardware, after its creation and before its destruction.

    With EDMM, an enclave's pages are added and removed while it runs. Each added page is a fault.
    """

    faults: int = 0  # Threads had this many page faults inside, on the host's memory too.
    unplaced_faults: int = 0  # These further ones may have been inside or outside.
    traps: int = 0  # These are the exceptions that did not ask for a page, such as CPUID's.
    # Stacks grew at this many exceptions, by this many pages.
    stack_exceptions: int = 0
    stack_pages: int = 0
    # Memory from `sgx_mm_alloc` is added either by an exception for each page, or at once.
    demanded_pages: int = 0
    allocated_pages: int = 0
    removed_pages: int = 0
    added_threads: int = 0  # This many thread slots were added.
    # The runtime made this many OCALLs of its own to change pages, which took this CPU time.
    memory_calls: int = 0
    memory_calls_ns: int = 0

    def since(self, earlier: HardwareEvents) -> HardwareEvents:
        """Return what has been added since an earlier reading."""
        names = self.__struct_fields__
        return HardwareEvents(
            **{name: getattr(self, name) - getattr(earlier, name) for name in names}
        )


class CountedEnclave(Struct, kw_only=True, omit_defaults=True):
    """All the enclaves that a host program made from one file.

    Their calls are in the run's thread slots, under names such as `ecall add`.
    """

    name: str
    simulated: bool
    debug: bool
    created: int  # This many were made, which took `creating_s` in all.
    creating_s: float
    out_of_tcs: int = 0  # This many ECALLs were refused because no thread slot was free.
    # This counts the ECALLs that failed in any other way, by the runtime's error code.
    failed_ecalls: dict[int, int] = {}
    # The next four come from the signed file. `stack_bytes` is for each of the thread slots.
    built_bytes: int | None = None
    heap_bytes: int | None = None
    stack_bytes: int | None = None
    slots: int | None = None
    # This is HeapMaxSize. With EDMM the heap can grow to it from `heap_bytes`, its size as built.
    most_heap_bytes: int | None = None
    peak_heap_bytes: int | None = None
    # With --memory, this has an entry for each thread slot, which is None if it could not be read.
    stack_peaks: list[StackPeak | None] = []
    # Each pair has the switchless calls that a worker served, and those that fell back to an
    # ordinary call. The figures are the runtime's own.
    switchless_ocalls: tuple[int, int] = (0, 0)
    switchless_ecalls: tuple[int, int] = (0, 0)
    events: HardwareEvents | None = None  # This is None where the probe could not see them.
    uses_edmm: bool = False
    # These matter only with EDMM: HeapMinSize, to which the heap is cut after the creation, how
    # far reserved memory can grow, what an added thread slot starts with, and TCSMinPool.
    least_heap_bytes: int | None = None
    reserved_growth_bytes: int | None = None
    added_thread_bytes: int | None = None
    pooled_slots: int | None = None

    def scaled(self, factor: float) -> CountedEnclave:
        """Return the enclave with the events that `factor` times the work would give."""
        if not self.events:
            return self
        return replace(self, events=_multiplied(self.events, self.events.__struct_fields__, factor))


def _multiplied(record: _Record, names: Sequence[str], factor: float) -> _Record:
    """Return a copy with the named fields multiplied. Whole numbers stay whole."""
    changes = {}
    for name in names:
        value = getattr(record, name)
        changes[name] = round(value * factor) if isinstance(value, int) else value * factor
    return replace(record, **changes)


class Probed(Struct, kw_only=True, omit_defaults=True):
    """All that the probe counted in one run."""

    period_s: float  # One tick stands for this much CPU time.
    # Recordings store this field under the key "lanes".
    thread_slots: list[ThreadSlot] = field(default_factory=list, name="lanes")
    files: list[FileUse] = []

    @property
    def whole(self) -> ThreadSlot:
        """The sum over all of the enclaves' threads, without the exitless workers."""
        return summed(slot for slot in self.thread_slots if not slot.exitless)

    @property
    def workers(self) -> ThreadSlot:
        """The sum over the workers that make exitless OCALLs."""
        return summed(slot for slot in self.thread_slots if slot.exitless)

    def scaled(self, factor: float) -> Probed:
        """Return the counts that `factor` times the work would give.

        The histograms stay as they are, since only their shape is used.
        """
        slots = []
        for slot in self.thread_slots:
            scaled_slot = _multiplied(slot, _SLOT_AMOUNTS, factor)
            scaled_slot.ticks = _multiplied(slot.ticks, Ticks.__struct_fields__, factor)
            scaled_slot.calls = {
                kind: _multiplied(calls, ("count", "bytes", "host_s"), factor)
                for kind, calls in slot.calls.items()
            }
            slots.append(scaled_slot)
        file_amounts = ("opens", "ocalls", "read_bytes", "written_bytes")
        files = [_multiplied(use, file_amounts, factor) for use in self.files]
        return Probed(period_s=self.period_s, thread_slots=slots, files=files)

    def condensed(self) -> Probed:
        """Return only the sums over the slots, which is all that is kept of a repeated run."""
        sums = [total for total in (self.whole, self.workers) if total.calls]
        return Probed(period_s=self.period_s, thread_slots=sums)
