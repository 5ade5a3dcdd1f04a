"""What the timeline shows: the phases of a run, its stalls, and what its threads did."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from .budget import (
    Advice,
    Cause,
    Culprit,
)
from .tables import (
    Counts,
    Hotspot,
    OcallKind,
)

Stage = Literal["startup", "work", "shutdown"]


class Phase(Struct, frozen=True, kw_only=True):
    """A period in which the program behaves alike. The figures of all phases add up to the run's."""

    name: str
    # Its place on the timeline of one run, in seconds since the start.
    start_s: float
    end_s: float
    causes: list[Cause]
    advice: list[Advice]
    stage: Stage
    # Its part of the time under SGX, which is the mean of all timed runs, or a forecast. The causes
    # are parts of this time, and not of the period on the timeline.
    wall_s: float
    counts: Counts
    ocalls_by_kind: list[OcallKind]
    hotspots: list[Hotspot]

    @property
    def title(self) -> str:
        """The name as reports show it, which says whether the phase is part of the start-up."""
        if self.stage == "startup":
            return f"start-up: {self.name}"
        return self.name


class Slice(Struct, frozen=True, kw_only=True):
    """The figures of a short period, which can be summed with those of its neighbours."""

    start_s: float
    end_s: float
    # Its part of the time under SGX, as for a phase.
    wall_s: float
    # The seconds of each cause, by its id.
    causes: dict[str, float]
    ocalls_by_kind: dict[str, int]
    # The samples of time, by function and module.
    hotspot_samples: dict[tuple[str, str], int]
    # So many stacks of equal weight would say as much as those samples do.
    effective_stacks: float = 0


class Stall(Struct, frozen=True, kw_only=True):
    """A function that takes a thread over now and then. Its length and period are medians."""

    function: str
    # The function with its file and line, as reports show it.
    place: str
    count: int
    length_s: float
    period_s: float | None
    # The times at which the first hundred began.
    starts_s: list[float]


class ThreadTimes(Struct, frozen=True, kw_only=True):
    """A thread's seconds in the enclave, in the host, blocked, and waiting for a core."""

    name: str
    inside_s: float
    host_s: float
    blocked_s: float
    runnable_s: float


class Wait(Struct, frozen=True, kw_only=True):
    """The seconds that all working threads waited. The native program may wait as long."""

    kind: Literal["lock", "gil", "sleep", "io", "cpu"]
    seconds: float
    culprits: list[Culprit]
    # The length of the run, or of the part of it, in which the waits were measured.
    measured_over_s: float | None = None
    threads: int = 1  # The number of threads whose waits are summed.
    # Whether they were measured in the only timed run, and so in no other than the one reported.
    in_timed_run: bool = False


class Concurrency(Struct, frozen=True, kw_only=True):
    """How many threads worked, how many of them ran at once, and what held the others back."""

    threads: int
    at_once: float
    held_back_by: Literal["lock", "gil", "serial", "cores"] | None = None
    culprit: Culprit | None = None
