"""What `record --prove` stores: the times of runs in which chosen events were made slower.

The events are OCALLs, which are calls from the enclave to the host, or traps, which are instructions
that the enclave cannot execute. A *round* is one run at each of three levels of delay: none, half
and full. A *series* holds all the rounds of one choice of events.
"""

from __future__ import annotations

from msgspec import Struct

# The delays of a round, as shares of the longest.
LEVELS = (0, 0.5, 1)


class DelayTarget(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The events that are delayed. With no field set, these are all OCALLs."""

    traps: bool = False  # All traps are delayed, and no OCALL.
    kinds: tuple[str, ...] = ()  # Only these kinds of OCALL are, such as "pwrite".
    file: str = ""  # Only the OCALLs on this path, or on a socket such as "[socket on port 80]".


class Delay(Struct, frozen=True, kw_only=True):
    """What the probe is asked to add to each event in one run."""

    target: DelayTarget
    seconds: float


class ThreadWork(Struct, kw_only=True):
    """One thread's CPU time in a run, and its number of the target's events."""

    cpu_s: float
    events: int


class DelayedRun(Struct, kw_only=True, omit_defaults=True):
    """One run of the user's own enclave, with a delay that may be zero."""

    wall_s: float  # For a server, this is the time of its load.
    fixed_s: float = 0  # This part went on building and ending the enclave, which no delay reaches.
    events: int
    spent_s: float  # The probe measured that it spent this long on all the delays together.
    # A server's requests or, if those are unknown, the bytes through its sockets.
    work: int | None = None
    threads: list[ThreadWork] = []  # The busiest threads, which only a run without delay has.


class DelaySeries(Struct, kw_only=True, omit_defaults=True):
    """The rounds of one target. Each has one run for each of `LEVELS`, in that order."""

    target: DelayTarget
    rounds: list[list[DelayedRun]] = []
    # Longer delays were tried first, and the time did not rise in a straight line with them.
    was_narrowed: bool = False
