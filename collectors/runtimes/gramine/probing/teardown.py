"""Works out for how long a run waited for its enclaves to be torn down.

Each enclave has a process of its own, its loader. Its teardown lasts from its last OCALL (a call
out of the enclave) until that process has ended. A *first* enclave is one that the command started,
and a *child* is one that another enclave forked.

Only a first enclave's teardown holds the command up. A child tells its parent that it has ended
before it makes its last OCALL, so the parent works on while the child is torn down.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .....core.facts import Teardown


@dataclass(frozen=True, kw_only=True)
class LoaderLife:
    """The moments in the life of one loader, on CLOCK_MONOTONIC. None means that one was not seen."""

    is_child: bool
    started_ns: int
    last_ocall_ns: int | None
    exited_ns: int | None
    cpu_s: float  # The process had used this much CPU time by its last OCALL.


def measure(lives: Sequence[LoaderLife], *, command_ended_ns: int) -> Teardown | None:
    """Return the run's teardown, or None if that of a first enclave was not seen."""
    # Each event has a time, and the changes in the numbers of first enclaves that work and that end.
    events: list[tuple[int, int, int]] = []
    all_ns = 0
    for life in lives:
        if life.last_ocall_ns is None or life.exited_ns is None:
            if life.is_child:
                continue
            return None
        all_ns += max(life.exited_ns - life.last_ocall_ns, 0)
        if not life.is_child:
            events.append((life.started_ns, 1, 0))
            events.append((life.last_ocall_ns, -1, 1))
            events.append((max(life.exited_ns, life.last_ocall_ns), 0, -1))
    if not events:
        return None

    waited_ns = 0
    working = 0
    ending = 0
    previous_ns = 0
    for time_ns, more_working, more_ending in sorted(events):
        time_ns = min(time_ns, command_ended_ns)
        if ending and not working:
            waited_ns += time_ns - previous_ns
        working += more_working
        ending += more_ending
        previous_ns = time_ns
    return Teardown(
        waited_s=waited_ns / 1e9,
        overlapped_s=(all_ns - waited_ns) / 1e9,
        cpu_before_s=sum(life.cpu_s for life in lives),
    )
