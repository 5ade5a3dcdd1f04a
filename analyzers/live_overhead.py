"""Prices the events of a running enclave, one reading after another, for monitoring.

The overhead is each count times its unit cost. Without stacks or a native run there is no more to
go by, so the causes are coarser than those of `explain`.
"""

from __future__ import annotations

from msgspec import Struct

from ..core.costs import Costs
from ..core.monitoring import EventTotals, MachineReading

# This has the name of the unit cost for each cause.
UNIT_COSTS = {
    "transitions": "ocall",
    "emulation": "trap",
    "page_faults": "first_touch",
    "interrupts": "aex",
}
# The kernel updates a running thread's CPU time only at each timer tick, so events can show before
# their time does. They may use up to this much CPU time that earlier readings had to spare.
_MOST_SPARE_CPU_S = 0.05


def _new_events(now: EventTotals, before: EventTotals) -> dict[str, int]:
    """Returns how many events each cause had between two readings.

    Traps, page faults and interrupts each cause an asynchronous exit (AEX). The kernel's count of
    faults also has those outside the enclave, so no more are taken than there are AEXs for.
    """
    traps = now.traps - before.traps
    other_aexs = max(now.aexs - before.aexs - traps, 0)
    faults = min(now.faults - before.faults, other_aexs)
    return {
        "transitions": now.ocalls - before.ocalls,
        "emulation": traps,
        "page_faults": faults,
        "interrupts": other_aexs - faults,
    }


class LiveOverhead(Struct, kw_only=True):
    """The seconds that one enclave's events have cost so far. They never go down."""

    seconds_by_cause: dict[str, float] = {}
    # This much was cut off, because the events would have cost more than the CPU time that was used.
    overpriced_s: float = 0
    priced: EventTotals = EventTotals()
    spare_cpu_s: float = 0

    def advance(self, totals: EventTotals, costs: Costs) -> None:
        """Prices what has happened since the last call."""
        new_seconds = {
            cause: count * costs[UNIT_COSTS[cause]].seconds.value
            for cause, count in _new_events(totals, self.priced).items()
        }
        price_s = sum(new_seconds.values())
        cpu_s = totals.cpu_s - self.priced.cpu_s + self.spare_cpu_s
        charged_s = min(price_s, cpu_s)
        scale = charged_s / price_s if price_s else 1
        for cause, seconds in new_seconds.items():
            self.seconds_by_cause[cause] = self.seconds_by_cause.get(cause, 0) + seconds * scale
        self.overpriced_s += price_s - charged_s
        self.spare_cpu_s = min(cpu_s - charged_s, _MOST_SPARE_CPU_S)
        self.priced = totals


class PricedReading(Struct, kw_only=True, frozen=True):
    """All the enclaves of a machine at one moment, with what their events have cost."""

    machine: MachineReading
    overheads: dict[int, LiveOverhead]  # This is by pid, and has each enclave that can be read.
    costs_by_runtime: dict[str, Costs]
    epc_bytes: int | None
