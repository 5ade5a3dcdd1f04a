"""What a run's threads did when.

Each thing that is counted has a track with a resolution of its own, which is halved when the track
gets too long. So a day of steady work takes no more room than a minute, and a rare stall stays sharp.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from .probed import Ticks

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import NDArray

# Seconds of a thread. It is blocked without a time limit, with one, or on a descriptor.
RUNNING, BLOCKED = ("inside", "host"), ("lock", "sleep", "io")
STATES = (*RUNNING, *BLOCKED, "runnable")
# Besides, there are tracks for "faults", "aex", "traps", "ocall KIND" and "ticks PLACE". A track of
# a stack is named after its kind of profile, or is "waiting": a thread's seconds in that OCALL.
TICKS = tuple(f"ticks {place}" for place in Ticks.__struct_fields__)
NONE = -1
FINEST_S = 0.01

_MOST_ENTRIES, _LONGEST_TRACK, _DIGITS = 150_000, 2048, 5
_Step = Annotated[int, Meta(ge=0, le=1 << 40)]


class Track(Struct, array_like=True):
    name: str
    thread: int
    stack: int  # an index into the stacks of that profile of the run
    shift: Annotated[int, Meta(ge=0, le=40)]
    steps: list[_Step]
    amounts: list[float]

    def __post_init__(self) -> None:
        if not self.steps or len(self.steps) != len(self.amounts):
            raise ValueError("a track has more steps or amounts than it should")

    @property
    def step_s(self) -> float:
        return FINEST_S * (1 << self.shift)

    @property
    def total(self) -> float:
        return sum(self.amounts)

    def between(self, edges: NDArray[float64], end_s: float) -> NDArray[float64]:
        """The amount from each edge to the next. It is spread evenly over its step, up to the end."""
        import numpy as np

        starts, sums = np.array(self.steps) * self.step_s, np.cumsum([0, *self.amounts])
        ends = np.maximum(np.minimum(starts + self.step_s, end_s), starts + 1e-9)
        times, so_far = np.column_stack((starts, ends)), np.column_stack((sums[:-1], sums[1:]))
        reached: NDArray[float64] = np.interp(edges, times.ravel(), so_far.ravel())
        return np.diff(reached)


class Thread(Struct, array_like=True):
    """The threads that had one slot of an enclave, one after the other."""

    pid: int
    slot: int
    stack: int = NONE  # of one of its ticks


class Timeline(Struct, kw_only=True, omit_defaults=True):
    """Its clock starts with the run, and stands still while the program waits for stacks to be read."""

    seconds: float
    threads: list[Thread] = []
    tracks: list[Track] = []
    builds: list[tuple[float, float]] = []  # of the enclaves, the first one first
    load: tuple[float, float] | None = None  # a server's

    def named(self, *names: str) -> list[Track]:
        return [track for track in self.tracks if track.name in names]

    def summed(self, tracks: Iterable[Track], edges: NDArray[float64]) -> NDArray[float64]:
        return sum((track.between(edges, self.seconds) for track in tracks), edges[1:] * 0)


class ThreadEnd(Struct, kw_only=True, omit_defaults=True):
    """A thread at the moment when its run was stopped."""

    pid: int
    state: Literal["running", "lock", "sleep", "io", "helper"]  # the last is the runtime's own
    quiet_s: float  # since its last OCALL began
    cpu_share: float  # over the last second or so
    unmoved_s: float | None = (
        None  # for which its registers have been the same, if they can be read
    )


class Ending(Struct, kw_only=True, omit_defaults=True):
    age_s: (
        float | None
    )  # since the first enclave was built, or was first seen; None if it is not built
    threads: list[ThreadEnd] = []
    built_share: float | None = None
    has_free_slot: bool | None = None


Key = tuple[str, int, int]


class Tracks:
    """Builds them within a bound on memory. Totals stay exact."""

    def __init__(self, most_entries: int = _MOST_ENTRIES) -> None:
        self._amounts: dict[Key, dict[int, float]] = defaultdict(dict)
        self._shifts: dict[Key, int] = defaultdict(int)
        self._entries, self._most_entries, self._longest = 0, most_entries, _LONGEST_TRACK

    def add(self, key: Key, start_s: float, end_s: float, amount: float) -> None:
        start, end = (max(time_s, 0) / FINEST_S for time_s in (start_s, max(end_s, start_s)))
        while (end - start) / (1 << self._shifts[key]) > self._longest:
            self._halve(key)
        amounts, width = self._amounts[key], 1 << self._shifts[key]
        first, last, before = int(start / width), int(end / width), len(amounts)
        for step in range(first, last + 1):
            overlap = min(end, (step + 1) * width) - max(start, step * width)
            if part := amount if first == last else amount * overlap / (end - start):
                amounts[step] = amounts.get(step, 0) + part
        self._entries += len(amounts) - before
        while len(self._amounts[key]) > self._longest:
            self._halve(key)
        while self._entries > self._most_entries and self._longest > 1:
            self._longest //= 2
            for one in self._amounts:
                while len(self._amounts[one]) > self._longest:
                    self._halve(one)

    def _halve(self, key: Key) -> None:
        halved: dict[int, float] = {}
        for step, amount in self._amounts[key].items():
            halved[step // 2] = halved.get(step // 2, 0) + amount
        self._entries += len(halved) - len(self._amounts[key])
        self._amounts[key] = halved
        self._shifts[key] += 1

    def build(self) -> list[Track]:
        def rounded(amount: float) -> float:
            return amount if amount == int(amount) else float(f"{amount:.{_DIGITS}g}")

        return [
            Track(*key, self._shifts[key], steps, [rounded(amounts[step]) for step in steps])
            for key, amounts in self._amounts.items()
            if (steps := sorted(amounts))
        ]
