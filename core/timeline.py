"""The stored form of a timeline, which records what a run's threads did when.

A timeline consists of tracks. A track holds the amounts of one thing over time, in steps of equal
length. Each track has a step of its own, which is doubled when the track gets too long. So a day of
steady work takes no more room than a minute, and a rare event keeps its exact time.

A track's name says what it holds:

- The name of a state, such as "inside": the seconds that one thread spent in that state.
- "faults", "aex" or "traps": the number of page faults, of forced exits, or of trapped instructions.
- "ocall KIND": the number of OCALLs of that kind. An OCALL is a call from the enclave to the host.
- "ticks PLACE": the number of timer ticks that found a thread in that place.
- "time", "calls" or "traps", with a stack: the samples of that stack in the profile of that kind.
- "waiting", with a stack and a thread: the seconds for which the thread waited in that OCALL.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from .probed import Ticks
from .requests import SlowExchange

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import NDArray

# A running thread is inside the enclave or in the host.
RUNNING = ("inside", "host")
# A blocked thread waits without a time limit, with one, or on a descriptor.
BLOCKED = ("lock", "sleep", "io")
# A runnable thread waits for a core.
STATES = (*RUNNING, *BLOCKED, "runnable")
TICKS = tuple(f"ticks {place}" for place in Ticks.__struct_fields__)
OCALL_PREFIX = "ocall "
# This stands for the thread or the stack of a track that has none.
NONE = -1
# The length of the shortest step.
FINEST_S = 0.01

_MOST_STEPS_OF_ALL_TRACKS = 150_000
_MOST_STEPS_OF_A_TRACK = 2048
_SIGNIFICANT_DIGITS = 5
_Step = Annotated[int, Meta(ge=0, le=1 << 40)]


@dataclass(frozen=True)
class TimeRange:
    """A part of a run, in seconds since its start as reports give them. The default is all of it."""

    start_s: float = 0.0
    end_s: float = math.inf

    def clip(self, time_s: float) -> float:
        """Return the nearest moment that lies within the range."""
        return min(max(time_s, self.start_s), self.end_s)


class Track(Struct, array_like=True):
    """The amounts of one thing over time. Steps in which nothing happened are left out."""

    name: str
    # An index into the timeline's threads, or NONE.
    thread: int
    # An index into the stacks of the run's profile, or NONE.
    stack: int
    # The number of times that the step has been doubled.
    shift: Annotated[int, Meta(ge=0, le=40)]
    # The numbers of the steps, counted from the start of the run, and the amount in each.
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

    def step_bounds(self, end_s: float) -> tuple[NDArray[float64], NDArray[float64]]:
        """Return the start and the end of each step. `end_s` is the end of the run."""
        import numpy as np

        starts = np.array(self.steps) * self.step_s
        # The last step ends with the run, but keeps a tiny length so that it has room for its amount.
        ends = np.maximum(np.minimum(starts + self.step_s, end_s), starts + 1e-9)
        return starts, ends

    def reached(self, moments: NDArray[float64], end_s: float) -> NDArray[float64]:
        """Return the amount up to each moment. A step's amount is spread evenly over the step."""
        import numpy as np

        sums = np.cumsum([0, *self.amounts])
        times = np.column_stack(self.step_bounds(end_s))
        sums_at_times = np.column_stack((sums[:-1], sums[1:]))
        reached: NDArray[float64] = np.interp(moments, times.ravel(), sums_at_times.ravel())
        return reached

    def between(self, edges: NDArray[float64], end_s: float) -> NDArray[float64]:
        """Return the amount from each edge to the next."""
        import numpy as np

        return np.diff(self.reached(edges, end_s))


class Thread(Struct, array_like=True):
    """The threads that had one thread slot of an enclave, one after the other."""

    pid: int
    slot: int
    # The stack of one of its ticks, chosen at random, by which the thread is named.
    stack: int = NONE


class Timeline(Struct, kw_only=True, omit_defaults=True):
    """The clock starts with the run, and stands still while threads wait for stacks to be read."""

    seconds: float
    threads: list[Thread] = []
    tracks: list[Track] = []
    # The start and the end of the building of each enclave, in order.
    builds: list[tuple[float, float]] = []
    # The start and the end of a server's load.
    load: tuple[float, float] | None = None
    # A server's slowest requests, with the slowest first.
    slow: list[SlowExchange] = []

    def named(self, *names: str) -> list[Track]:
        return [track for track in self.tracks if track.name in names]

    def summed(self, tracks: Iterable[Track], edges: NDArray[float64]) -> NDArray[float64]:
        """Return the sum of the tracks' amounts from each edge to the next."""
        import numpy as np

        amounts = np.zeros(len(edges) - 1)
        for track in tracks:
            amounts += track.between(edges, self.seconds)
        return amounts


class ThreadEnd(Struct, kw_only=True, omit_defaults=True):
    """A thread at the moment when its run was stopped."""

    pid: int
    # A helper is one of the runtime's own threads.
    state: Literal["running", "lock", "sleep", "io", "helper"]
    # The time since its last OCALL began.
    quiet_s: float
    # Its share of a CPU over the last second or so.
    cpu_share: float
    # The time for which its registers have stayed the same, or None if they cannot be read.
    unmoved_s: float | None = None


class Ending(Struct, kw_only=True, omit_defaults=True):
    """The state of a run at the moment when it was stopped."""

    # The time since the first enclave was built or first seen, or None if it is not built yet.
    age_s: float | None
    threads: list[ThreadEnd] = []
    # The share of its pages that an enclave which is still being built already has.
    built_share: float | None = None
    # Whether the enclave had room for another thread.
    has_free_slot: bool | None = None


# A track is identified by its name, its thread and its stack.
Key = tuple[str, int, int]


class Tracks:
    """Builds the tracks of a timeline within a bound on memory. Their totals stay exact."""

    def __init__(self, most_entries: int = _MOST_STEPS_OF_ALL_TRACKS) -> None:
        self._amounts: dict[Key, dict[int, float]] = defaultdict(dict)
        self._shifts: dict[Key, int] = defaultdict(int)
        # An entry is one step of one track.
        self._entries = 0
        self._most_entries = most_entries
        self._most_steps = _MOST_STEPS_OF_A_TRACK

    def add(self, key: Key, start_s: float, end_s: float, amount: float) -> None:
        """Spread an amount evenly over a period of one track."""
        # These two are counted in the shortest steps.
        start = max(start_s, 0) / FINEST_S
        end = max(end_s, start_s, 0) / FINEST_S
        while (end - start) / (1 << self._shifts[key]) > self._most_steps:
            self._double_step(key)

        amounts = self._amounts[key]
        entries_before = len(amounts)
        width = 1 << self._shifts[key]
        first = int(start / width)
        last = int(end / width)
        for step in range(first, last + 1):
            part = amount
            if first != last:
                overlap = min(end, (step + 1) * width) - max(start, step * width)
                part = amount * overlap / (end - start)
            if part:
                amounts[step] = amounts.get(step, 0) + part
        self._entries += len(amounts) - entries_before

        self._shorten(key)
        while self._entries > self._most_entries and self._most_steps > 1:
            self._most_steps //= 2
            for other_key in self._amounts:
                self._shorten(other_key)

    def _shorten(self, key: Key) -> None:
        while len(self._amounts[key]) > self._most_steps:
            self._double_step(key)

    def _double_step(self, key: Key) -> None:
        merged: dict[int, float] = {}
        for step, amount in self._amounts[key].items():
            merged[step // 2] = merged.get(step // 2, 0) + amount
        self._entries += len(merged) - len(self._amounts[key])
        self._amounts[key] = merged
        self._shifts[key] += 1

    def build(self) -> list[Track]:
        tracks = []
        for key, amounts in self._amounts.items():
            if not amounts:
                continue
            name, thread, stack = key
            steps = sorted(amounts)
            tracks.append(
                Track(
                    name=name,
                    thread=thread,
                    stack=stack,
                    shift=self._shifts[key],
                    steps=steps,
                    amounts=[_rounded(amounts[step]) for step in steps],
                )
            )
        return tracks


def _rounded(amount: float) -> float:
    """Drop the digits that would only take room in the file. A whole number stays exact."""
    if amount == int(amount):
        return amount
    return float(f"{amount:.{_SIGNIFICANT_DIGITS}g}")
