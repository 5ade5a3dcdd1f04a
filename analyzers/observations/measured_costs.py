"""Measures what one OCALL and one trap cost in the recorded run itself.

An OCALL is a call out of the enclave, and a trap is an instruction that the enclave cannot execute,
so that the runtime emulates it. sgxprof's preloaded library counts both. At each timer tick it also
notes where the thread is, so the ticks on the way out and back, divided by the count, give a cost.
"""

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

# A count of 50 ticks has a 95% interval of about 30% either way. With fewer, a calibrated cost
# is more precise.
_ENOUGH_TICKS = 50
# With 10 ticks the interval is a factor of two either way, which a published cost does not beat.
_TICKS_TO_OUTWEIGH_PUBLISHED = 10
# Without stacks, only the ticks outside the enclave can be told apart, and these factors add the part
# inside. Entering takes about as long as leaving (docs/costs.md), and the enclave's own code around
# an OCALL takes less than either. The handler of a trap does less than it took to get there.
_FACTOR_FOR_ENTERING = Estimate(1, 2, 3)
_FACTOR_FOR_HANDLER = Estimate(1, 1, 2)


@dataclass(frozen=True, kw_only=True)
class MeasuredCost:
    """The seconds that one event took in this run."""

    # The name of the cost in `Costs`, such as "ocall" or "trap_cpuid".
    name: str
    seconds: Estimate
    # Whether there were enough ticks to trust the value. Otherwise only the range is used.
    is_precise: bool
    # If only the part outside the enclave was measured, this has the least and the most that the
    # whole can be by those ticks, apart from their noise.
    bounds_s: tuple[float, float] | None = None


def _of_ocall_without_stacks(
    timed: ThreadSlot, *, outside: Estimate, period_s: float
) -> MeasuredCost:
    """Add an assumed part inside the enclave, which cannot exceed all the time that was spent there."""
    at_most = poisson(timed.ticks.crossing + timed.ticks.inside) * (period_s / timed.ocalls)
    assumed = outside * _FACTOR_FOR_ENTERING
    seconds = Estimate(
        low=assumed.low,
        value=min(assumed.value, at_most.value),
        high=min(assumed.high, at_most.high),
    )
    bounds_s = None
    if timed.ticks.crossing >= _TICKS_TO_OUTWEIGH_PUBLISHED:
        bounds_s = outside.value, min(outside.value * _FACTOR_FOR_ENTERING.high, at_most.value)
    return MeasuredCost(name="ocall", seconds=seconds, is_precise=False, bounds_s=bounds_s)


def of_ocall(
    timed: ThreadSlot, rows: Sequence[Samples], sampled_ocalls: int, period_s: float
) -> MeasuredCost:
    """Measure an OCALL's round trip, without the copying of its data, which is priced separately.

    `timed` has the counts of the timed runs, summed over their threads. `rows` are the time samples
    of another run, which made `sampled_ocalls` OCALLs. A tick stands for `period_s`.
    """
    outside = poisson(timed.ticks.crossing) * (period_s / timed.ocalls)
    if not (rows and sampled_ocalls):
        return _of_ocall_without_stacks(timed, outside=outside, period_s=period_s)
    ticks_inside = count(row for row in rows if row.crossing and not row.innermost_is(Tag.COPYING))
    return MeasuredCost(
        name="ocall",
        seconds=outside + poisson(ticks_inside) * (period_s / sampled_ocalls),
        is_precise=timed.ticks.crossing + ticks_inside >= _ENOUGH_TICKS,
    )


def of_traps(
    timed: ThreadSlot, rows: Sequence[Samples], traps_by_kind: Mapping[str, float], period_s: float
) -> Iterator[MeasuredCost]:
    """Measure the commonest kind of trap, and each other kind that took enough time.

    The timed runs give the time to reach the enclave's handler, and `rows` the time in the handler.
    """
    if not timed.sync_signals:
        return
    reaching_handler = poisson(timed.ticks.trapping) * (period_s / timed.sync_signals)
    for kind, traps in traps_by_kind.items():
        if rows:
            handling = (row for row in rows if row.in_handler and row.stack.trap == kind)
            ticks = count(row for row in handling if not (row.stack.by_trap or row.crossing))
            seconds = reaching_handler + poisson(ticks) * (period_s / traps)
        else:
            seconds = reaching_handler * _FACTOR_FOR_HANDLER
        is_commonest = traps >= max(traps_by_kind.values())
        if is_commonest or traps * reaching_handler.value >= _ENOUGH_TICKS * period_s:
            yield MeasuredCost(
                name=f"trap_{kind}",
                seconds=seconds,
                is_precise=timed.ticks.trapping >= _ENOUGH_TICKS,
            )


def apply(costs: Costs, measurements: Sequence[MeasuredCost]) -> tuple[Costs, list[Check]]:
    """Return the costs as corrected by the measurements, and a check of the calibration, if any.

    A precise measurement replaces a cost. An imprecise one only moves it into the measured range.
    Ticks see only a bare OCALL, so the budget adds its after-effect to a measured one later.
    """
    changes = {}
    checks = []
    for measurement in measurements:
        given = costs[measurement.name if measurement.name in costs else "trap"]
        bare = costs.bare_ocall if measurement.name == "ocall" else given.seconds
        measured = measurement.seconds
        is_contradicted = not measured.low <= given.seconds.value <= measured.high
        # Half a measurement of this machine says more than a figure from another.
        bounds_s = measurement.bounds_s if given.basis == "published" else None
        if measurement.is_precise:
            changes[measurement.name] = Cost(seconds=measured, basis="measured")
        elif is_contradicted or bounds_s:
            least_s, most_s = bounds_s or (measured.low, measured.high)
            nearest_s = bare.clipped(least_s, most_s).value
            moved = Estimate(measured.low, nearest_s, measured.high)
            changes[measurement.name] = Cost(seconds=moved, basis="measured")
        if given.basis == "calibrated" and measurement.name == "ocall":
            checks.append(_check_ocall_cost(measured=measured, calibrated=bare))
    return costs.changed(changes), checks


def _check_ocall_cost(*, measured: Estimate, calibrated: Estimate) -> Check:
    """Check the calibration against this run, since other runs and forecasts are priced by it."""
    ranges_overlap = calibrated.low <= measured.high and calibrated.high >= measured.low
    text = (
        f"In this run an OCALL took {format_time(measured.low)} to {format_time(measured.high)}, "
        f"and the calibration has {format_time(calibrated.value)}."
    )
    if not ranges_overlap:
        text += " The budget goes by this run. Run `sgxprof calibrate` again."
    return Check(id="ocall_cost", passed=ranges_overlap, text=text)
