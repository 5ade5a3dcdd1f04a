"""Removes the SGX driver's retries from a count of page faults, so that only reloads are priced.

A reload brings back a page that was evicted from the EPC, the limited memory that holds enclaves.
The driver never evicts a page while it handles a fault. If no page is free it returns, and the
access faults again, so one reload can take many faults. The unit cost of a reload already holds
that waiting. Only root can count the reloads themselves; for others the faults are an upper bound,
and the measured time is a second one.
"""

from __future__ import annotations

from dataclasses import replace

from ...core.costs import Costs
from ...core.statistics import Estimate
from ..observations.uses import Use


def leave_out(faults: Use, room_s: float, costs: Costs) -> Use:
    """Keep as many of the faults as there was time to reload, in `room_s` seconds of CPU time."""
    reload_s = costs[faults.cost].seconds
    # Even a retried fault takes an exit from the enclave (AEX), so some time is always left.
    room_s = max(room_s, faults.count.value * costs["aex"].seconds.low)
    reloads = room_s / reload_s.value
    if reloads >= faults.count.value:
        return faults
    text = (
        f"{faults.text}; the time leaves no room for more, so the rest of {faults.count.value:,.0f} "
        "faults were retries, or a reload costs less here"
    )
    count = Estimate(min(faults.count.low, reloads), reloads, reloads)
    return replace(faults, count=count, text=text)
