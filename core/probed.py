"""What the probe counted in the untrusted loaders of one run. It is stored with the run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import astuple, replace

_BINS_PER_DOUBLING = 4  # as in probe/calls.c
_AMOUNTS = ("eenter", "aex", "sync_signals", "async_signals", "held_s")
_S = TypeVar("_S", bound=Struct)


class Calls(Struct, kw_only=True, omit_defaults=True):
    """OCALLs of one kind."""

    count: int = 0
    bytes: int = 0
    host_s: float = 0  # working or waiting, and without the transitions
    bins: dict[int, int] = {}  # how many took the host about `bin_s(key)`

    def __sub__(self, other: Calls) -> Calls:
        bins = dict(Counter(self.bins) - Counter(other.bins))
        return Calls(
            count=self.count - other.count,
            bytes=self.bytes - other.bytes,
            host_s=self.host_s - other.host_s,
            bins=bins,
        )

    def __add__(self, other: Calls) -> Calls:
        bins = dict(Counter(self.bins) + Counter(other.bins))
        return Calls(
            count=self.count + other.count,
            bytes=self.bytes + other.bytes,
            host_s=self.host_s + other.host_s,
            bins=bins,
        )

    def quantile_s(self, share: float) -> float | None:
        """Within 13%."""
        left = share * sum(self.bins.values())
        for number in sorted(self.bins):
            if (left := left - self.bins[number]) <= 0:
                return bin_s(number)
        return None


def bin_s(number: int) -> float:
    doublings, part = divmod(number, _BINS_PER_DOUBLING)
    return (1 << doublings) * (1 + (part + 0.5) / _BINS_PER_DOUBLING) * 1e-9


class Ticks(Struct, array_like=True):
    """Periods of CPU time, by where they found a thread."""

    inside: int = 0
    trapping: int = 0  # between an exception and the enclave's handler for it
    crossing: int = 0  # outside, and in no OCALL
    host: int = 0  # in an OCALL
    asking: int = 0  # for a stack

    def __add__(self, other: Ticks) -> Ticks:
        names = self.__struct_fields__
        return Ticks(*(getattr(self, name) + getattr(other, name) for name in names))

    @property
    def total(self) -> int:
        return self.inside + self.trapping + self.crossing + self.host + self.asking


class ThreadSlot(Struct, kw_only=True, omit_defaults=True):
    """The threads that had one of an enclave's thread slots, one after the other."""

    pid: int
    slot: int | None = None  # None for a sum of lanes
    threads: int = 1
    exitless: bool = False  # the process's workers, whose OCALLs left no enclave
    calls: dict[str, Calls] = {}
    ticks: Ticks = field(default_factory=Ticks)
    eenter: int = 0
    aex: int = 0
    sync_signals: int = 0
    async_signals: int = 0
    held_s: float = 0  # waiting for its stacks to be read

    @property
    def ocalls(self) -> int:
        return sum(calls.count for calls in self.calls.values())

    def since(self, then: ThreadSlot) -> ThreadSlot:
        calls = {kind: now - then.calls.get(kind, Calls()) for kind, now in self.calls.items()}
        ticks = zip(astuple(self.ticks), astuple(then.ticks), strict=True)
        return replace(
            self,
            calls={kind: one for kind, one in calls.items() if one.count or one.host_s},
            ticks=Ticks(*(late - early for late, early in ticks)),
            **{name: getattr(self, name) - getattr(then, name) for name in _AMOUNTS},
        )


def summed(lanes: Iterable[ThreadSlot], pid: int = 0) -> ThreadSlot:
    whole = ThreadSlot(pid=pid, threads=0)
    for lane in lanes:
        whole.exitless, whole.ticks = lane.exitless, whole.ticks + lane.ticks
        for name in ("threads", *_AMOUNTS):
            setattr(whole, name, getattr(whole, name) + getattr(lane, name))
        for kind, calls in lane.calls.items():
            whole.calls[kind] = whole.calls.get(kind, Calls()) + calls
    return whole


FURTHER_FILES = "[further files]"  # the path of all that the probe had no room for


class FileUse(Struct, array_like=True):
    """A file by its path on the host, or another kind of descriptor by words in brackets."""

    path: str
    opens: int
    ocalls: int
    read_bytes: int
    written_bytes: int


class SdkEnclave(Struct, kw_only=True, omit_defaults=True):
    """All that were made from one file. Their calls are in the lanes, under names like `ecall add`."""

    name: str
    simulated: bool
    debug: bool
    created: int
    creating_s: float
    out_of_tcs: int = 0  # ECALLs that were refused
    built_bytes: int | None = None
    heap_bytes: int | None = None
    stack_bytes: int | None = None
    slots: int | None = None
    peak_heap_bytes: int | None = None
    # The runtime's own figures for switchless calls: served by a worker, and fallen back.
    switchless_ocalls: tuple[int, int] = (0, 0)
    switchless_ecalls: tuple[int, int] = (0, 0)


class Probed(Struct, kw_only=True, omit_defaults=True):
    period_s: float
    thread_slots: list[ThreadSlot] = field(default_factory=list, name="lanes")
    files: list[FileUse] = []

    @property
    def whole(self) -> ThreadSlot:
        """All enclave threads."""
        return summed(lane for lane in self.thread_slots if not lane.exitless)

    @property
    def workers(self) -> ThreadSlot:
        return summed(lane for lane in self.thread_slots if lane.exitless)

    def scaled(self, factor: float) -> Probed:
        """For so many times the work. Histograms stay, since only their shape is used."""

        def times(owner: _S, names: Sequence[str]) -> _S:
            values = ((name, getattr(owner, name)) for name in names)
            return replace(
                owner,
                **{n: round(v * factor) if isinstance(v, int) else v * factor for n, v in values},
            )

        lanes = [
            replace(
                times(lane, _AMOUNTS),
                ticks=times(lane.ticks, Ticks.__struct_fields__),
                calls={k: times(c, ("count", "bytes", "host_s")) for k, c in lane.calls.items()},
            )
            for lane in self.thread_slots
        ]
        files = [times(use, FileUse.__struct_fields__[1:]) for use in self.files]
        return Probed(period_s=self.period_s, thread_slots=lanes, files=files)

    def condensed(self) -> Probed:
        """All that a repeat of a run has to add."""
        return Probed(
            period_s=self.period_s,
            thread_slots=[lane for lane in (self.whole, self.workers) if lane.calls],
        )
