"""Says how much a program computed, trapped and made OCALLs over time, where no stacks say more.

An OCALL is a call from the enclave to the host, and a trap is an instruction that the enclave cannot
execute. The probe's timer ticks find each thread in one of the three. An enclave that was running
already has no probe, so there they are worked out from the counts and their unit costs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ...core.costs import Costs
from ...core.timeline import OCALL_PREFIX, RUNNING
from ..runtimes.aligned_timeline import AlignedTimeline

if TYPE_CHECKING:
    from ..runtimes.aligned_timeline import Amounts

COMPUTING = "computing"
_TRAPPING = "trapping"
_CALLING = "making OCALLs"
_OUTSIDE = "outside the enclave"

_TICKS_OF_KIND = {
    COMPUTING: ("ticks inside",),
    _TRAPPING: ("ticks trapping",),
    _CALLING: ("ticks crossing", "ticks host"),
}
# Sums are raised to this before they divide, so that an empty cell gives a share of 0.
_TINY_S = 1e-12


def by_cell(timeline: AlignedTimeline, edges: Amounts, *, costs: Costs) -> dict[str, Amounts]:
    """Return the amount of each kind of work from each edge to the next, all in the same unit."""
    if not timeline.has_ticks:
        return _from_counts(timeline, edges, costs)
    has_run = timeline.amounts(edges, *RUNNING) > 0
    return {
        kind: np.where(has_run, timeline.amounts(edges, *tracks), 0)
        for kind, tracks in _TICKS_OF_KIND.items()
    }


def _from_counts(timeline: AlignedTimeline, edges: Amounts, costs: Costs) -> dict[str, Amounts]:
    calls = {track.name for track in timeline.stored.tracks if track.name.startswith(OCALL_PREFIX)}
    calling = timeline.amounts(edges, *calls) * costs["ocall"].seconds.value
    trapping = timeline.amounts(edges, "traps") * costs["trap"].seconds.value
    faulting = timeline.amounts(edges, "faults") * costs["first_touch"].seconds.value
    priced = calling + trapping + faulting

    # The events took at least the time in the host, and at most all the time that threads ran.
    running = timeline.amounts(edges, *RUNNING)
    outside = np.clip(priced, timeline.amounts(edges, "host"), running)
    scale = outside / np.maximum(priced, _TINY_S)

    # A program that makes ECALLs, the calls into an enclave, also has code of its own in the host.
    name_of_calling = _OUTSIDE if timeline.has_ecalls else _CALLING
    return {
        COMPUTING: np.maximum(running - scale * (calling + trapping), 0),
        _TRAPPING: scale * trapping,
        name_of_calling: scale * calling,
    }
