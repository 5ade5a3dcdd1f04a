"""Unit costs as this very run shows them. Ticks say where a thread was, and need no cost to say so."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...core.costs import Cost, Costs
from ...core.probed import ThreadSlot
from ...core.statistics import Estimate, poisson
from ...core.units import format_time
from ..result import Check
from .samples import Samples, count
from .tags import Tag

# With fewer ticks a figure is surer by a calibration, or even by a published cost.
_ENOUGH_TICKS = 50
# Without stacks, a tick during an entry is not told from one inside. Entering takes about as long
# as leaving (docs/costs.md), and the enclave's own code around an OCALL takes less than either.
_WITH_ENTERING = Estimate(1, 2, 3)
# Nor is the enclave's handler for a trap, which does less than it took to get there.
_WITH_HANDLER = Estimate(1, 1, 2)


@dataclass(frozen=True)
class Bounds:
    name: str
    noun: str
    seconds: Estimate
    is_firm: bool  # its middle is a measurement, and not only its ends


def of_ocall(timed: ThreadSlot, rows: Sequence[Samples], sampled: int, period_s: float) -> Bounds:
    """`rows` are of a run with `sampled` OCALLs. Copying their data has a cost of its own."""
    outside = poisson(timed.ticks.crossing) * (period_s / timed.ocalls)
    if not (rows and sampled):
        return Bounds("ocall", "an OCALL", outside * _WITH_ENTERING, False)
    ticks = count(row for row in rows if row.crossing and not row.innermost_is(Tag.COPYING))
    seconds = outside + poisson(ticks) * (period_s / sampled)
    return Bounds("ocall", "an OCALL", seconds, timed.ticks.crossing + ticks >= _ENOUGH_TICKS)


def of_traps(
    timed: ThreadSlot, rows: Sequence[Samples], by_kind: Mapping[str, float], period_s: float
) -> Iterator[Bounds]:
    """Getting to the handler is measured in the timed runs, and the handler by the samples."""
    if not timed.sync_signals:
        return
    reaching = poisson(timed.ticks.trapping) * (period_s / timed.sync_signals)
    is_firm = timed.ticks.trapping >= _ENOUGH_TICKS
    for kind, traps in by_kind.items():
        own = (row for row in rows if row.in_handler and row.stack.trap == kind)
        ticks = count(row for row in own if not (row.stack.by_trap or row.crossing))
        seconds = (
            reaching + poisson(ticks) * (period_s / traps) if rows else reaching * _WITH_HANDLER
        )
        if traps >= max(by_kind.values()) or traps * reaching.value >= _ENOUGH_TICKS * period_s:
            yield Bounds(f"trap_{kind}", "a trap", seconds, is_firm)


def apply(costs: Costs, found: Sequence[Bounds]) -> tuple[Costs, list[Check]]:
    """A calibration is also checked, since other runs and forecasts will be priced by it."""
    changes, checks = {}, []
    for bounds in found:
        given, seconds = costs[bounds.name if bounds.name in costs else "trap"], bounds.seconds
        fits = given.seconds.low <= seconds.high and given.seconds.high >= seconds.low
        if bounds.is_firm:
            changes[bounds.name] = Cost(seconds=seconds, basis="measured")
        elif not seconds.low <= given.seconds.value <= seconds.high:
            nearest = given.seconds.clipped(seconds.low, seconds.high).value
            changes[bounds.name] = Cost(
                seconds=Estimate(seconds.low, nearest, seconds.high), basis="measured"
            )
        if given.basis == "calibrated" and bounds.name == "ocall":
            checks.append(_check(bounds, given.seconds.value, fits))
    return costs.changed(changes), checks


def _check(bounds: Bounds, calibrated_s: float, fits: bool) -> Check:
    low, high = format_time(bounds.seconds.low), format_time(bounds.seconds.high)
    text = (
        f"In this run {bounds.noun} took {low} to {high}, and the calibration has "
        f"{format_time(calibrated_s)}."
    )
    remedy = " The budget goes by this run. Run `sgxprof calibrate` again."
    return Check(f"{bounds.name}_cost", fits, text + remedy * (not fits))
