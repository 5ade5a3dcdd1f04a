"""Allows for the threads that ended while `record --pid` observed an enclave.

Gramine counts for each thread, and a thread's counters vanish with it. The counts then lack what it
did after its last reading. The host's system calls, which the kernel counts, lack nothing.
"""

from __future__ import annotations

import dataclasses

from ....core.facts import UnreadWork
from ...causes import emulation, interrupts, transitions
from ...observations.observed import Tally
from ...result import LowerBound, Unjudged
from .. import host


def with_ocalls_from_host(tally: Tally, syscalls: dict[str, int]) -> Tally:
    """Replace the OCALLs that were read by the estimate from the host's calls, if it is surely higher."""
    estimate = host.count(syscalls, through_libc=False, launch={}).ocalls
    if not tally.ocalls or not estimate or estimate.low <= tally.ocalls.value:
        return tally
    warning = (
        f"The threads' counters gave only {tally.ocalls.value:,.0f} OCALLs. By the host's system "
        f"calls there were {estimate.low:,.0f} to {estimate.high:,.0f}."
    )
    return dataclasses.replace(
        tally, ocalls=estimate, ocalls_are_from_host=True, warnings=[*tally.warnings, warning]
    )


def lower_bound(unread: UnreadWork, tally: Tally, *, command: str) -> LowerBound:
    """Say which counts are too low. `command` makes a recording that counts every thread."""
    return LowerBound(
        of=["aex", "traps"] if tally.ocalls_are_from_host else ["ocalls", "aex", "traps"],
        unread_cpu_s=unread.cpu_s,
        unread_cpu_share=unread.cpu_share,
        is_far_off=unread.is_much,
        command=command,
    )


def unjudged(bound: LowerBound) -> dict[str, Unjudged]:
    """Return the causes that are sized from a count which may be far too low, by their ids."""
    causes = [emulation.ID, interrupts.ID]
    if "ocalls" in bound.of:
        causes.append(transitions.ID)
    return {cause: Unjudged(id=cause, command=bound.command) for cause in causes}
