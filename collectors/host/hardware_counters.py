"""Chooses which of the CPU's own counters perf is to read, and adds up what it read.

They count cycles, instructions and misses of the cache and of the TLB, which holds translations of
addresses. Many virtual machines have none. A count that is not there stays None, and is never 0.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from pathlib import Path

from ...core.facts import HardwareCounts
from ..running.process import probe

# These are perf's names for the fields of `HardwareCounts`. Four events fit into the counters of
# every CPU with SGX at once, so that perf need not take turns and estimate.
_FIELD_BY_EVENT = {
    "cycles": "cycles",
    "instructions": "instructions",
    "cache-misses": "cache_misses",
    "dTLB-load-misses": "tlb_misses",
}
_EVENT_SOURCES = Path("/sys/bus/event_source/devices")
# A hybrid CPU has a row for each kind of core, such as `cpu_core/cycles/` or `cpu_atom/cycles:u/`.
_ON_ONE_KIND_OF_CORE = re.compile(r"cpu_(?:core|atom)/([\w-]+)[:/]")


@functools.cache
def events(sources: Path = _EVENT_SOURCES) -> tuple[str, ...]:
    """Return the events to ask for. perf would count nothing at all if it refused one of them."""
    if not any(sources.glob("cpu*")):
        return ()
    if not probe("perf", "stat", "-e", ",".join(_FIELD_BY_EVENT), "true"):
        return tuple(_FIELD_BY_EVENT)
    return tuple(name for name in _FIELD_BY_EVENT if not probe("perf", "stat", "-e", name, "true"))


def is_of_one_kind_of_core(event: str) -> bool:
    return bool(_ON_ONE_KIND_OF_CORE.match(event))


def from_totals(totals: Mapping[str, float]) -> HardwareCounts | None:
    """Return the counts among perf's totals by event, or None if there are none."""
    counts: dict[str, int] = {}
    for event, total in totals.items():
        hybrid = _ON_ONE_KIND_OF_CORE.match(event)
        name = _FIELD_BY_EVENT.get((hybrid[1] if hybrid else event).removeprefix("cpu-"))
        # No program runs without any of these, but some hypervisors offer counters that stay at 0.
        if name and total:
            counts[name] = counts.get(name, 0) + round(total)
    return HardwareCounts(**counts) if counts else None
