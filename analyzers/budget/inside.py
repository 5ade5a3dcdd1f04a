"""The CPU time inside the enclave that no count has priced, and its split by samples."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ...core.statistics import ZERO, Estimate, share, total
from ...core.units import counted
from ..observations.observed import Observations
from ..observations.runs import mean_of
from ..observations.samples import Samples
from ..observations.uses import OWN_TIME, Account, Charge, Claims

# A timed release build can be this much faster inside than the debug build that was sampled, and
# any run this much slower than the sampled one.
FASTEST, _SLOWEST = 0.5, 1.1
# With this many times what the samples allow, most of the unpriced CPU time is not inside.
_MOSTLY_OUTSIDE = 2
# A sampled run that was faster than this did other work. A busy sibling core costs up to 1.75x.
_MOST_DRIFT = 2

Weights = dict[Samples, float]


@dataclass(frozen=True)
class TimeInside:
    cpu: Estimate
    own: Estimate  # the application's part of it
    weights: Weights  # the samples that stand for it
    charges: list[Charge]


def weigh(charges: list[Charge], seen: Observations, claims: Claims) -> Weights:
    """The samples that are left when those of priced events are taken out."""
    # Gramine's own sampler lets a trap take a sample that is due, so those stand for other time too.
    only_traps = any(run.probe for run in seen.runs.sampled)
    weights = {
        row: float(row.count)
        for row in seen.stacks.time
        if claims[row].is_uncounted
        or not (row.crossing or (row.in_handler and (only_traps or not row.stack.by_trap)))
    }
    # Where mappings land is random, so the sampled run may have had fewer faults, if that is sure.
    sampled, timed = map(seen.faults, (seen.runs.sampled, seen.runs.faulting))
    faulted = min(sampled.high / timed.value, 1) if sampled and timed and timed.value else 1
    for charge in charges:
        rows = [row for row, _ in charge.rows if row in weights] if charge.was_sampled else []
        if held := sum(weights[row] for row in rows):
            sampled_s = charge.cpu.value * (1 if rows[0].stack.by_trap else faulted)
            kept = max(1 - sampled_s / seen.stacks.period_s / held, 0)
            for row in rows:
                weights[row] *= kept
    return {row: weight for row, weight in weights.items() if weight}


def sample_worth(seen: Observations) -> Estimate:
    """The time inside that a sample stands for, if it was not measured: one is taken at the first
    AEX after each period, and where a tick and the period coincide, jitter makes it miss some."""
    period_s, tick_s = seen.stacks.period_s, seen.tick_s
    ticks = period_s / tick_s
    coincide = math.isclose(ticks, round(ticks), rel_tol=0.01)
    longest = (round(ticks) + 0.5 if coincide else math.ceil(ticks)) * tick_s
    return seen.stacks.sample_s or Estimate(
        min(period_s, tick_s), (period_s + longest) / 2, longest
    )


def _size(charges: list[Charge], seen: Observations, host: Estimate, samples: float) -> Estimate:
    bounds = sample_worth(seen) * Estimate(FASTEST, 1, _SLOWEST) * samples
    # Exitless workers spin on the host, so then the CPU time says nothing about the inside.
    if not seen.cpu or seen.enclave.exitless_workers:
        return bounds.clipped(high=seen.cpu.value if seen.cpu else math.inf)
    rest = seen.cpu - total(charge.cpu for charge in charges) - host
    # Time outside the enclave is in both runs, so their ratio is the machine's drift.
    sampled = mean_of(seen.runs.sampled, "cpu_s")
    drift = seen.cpu.value / sampled.value if sampled and sampled.value else 1
    most_s = bounds.high * min(max(drift, 1), _MOST_DRIFT)
    if rest.value > _MOSTLY_OUTSIDE * most_s:  # only the samples can tell
        return bounds
    if rest.value > most_s:  # more likely, the sampled run was the faster one
        return Estimate(bounds.low, most_s, most_s)
    return rest.clipped(bounds.low, most_s)


def _untrapped(own: Charge) -> Charge:
    """A sample that a trap took may stand for the trap's own time, if its price was too low."""
    rows = [(row, weight) for row, weight in own.rows if not row.stack.by_trap]
    part = sum(weight for _, weight in rows) / sum(weight for _, weight in own.rows)
    return replace(own, cpu=own.cpu * part, rows=rows)


def split(
    charges: list[Charge], seen: Observations, claims: Claims, host: Estimate, by_samples: bool
) -> TimeInside | None:
    """With `by_samples`, what the charges leave over is known to be too much."""
    if not seen.stacks.time or seen.program.has_host_code:
        return None
    weights = weigh(charges, seen, claims)
    whole, groups = sum(weights.values()), dict[Account, list[tuple[Samples, float]]]()
    cpu = sample_worth(seen) * whole if by_samples else _size(charges, seen, host, whole)
    own, parts = ZERO, []
    for row, weight in weights.items():
        groups.setdefault(claims[row], []).append((row, weight))
    for account, rows in groups.items():
        weight = min(sum(weight for _, weight in rows), whole)
        where = account.title or account.part.replace("_", " ")
        text = f"{counted(weight, 'sample')} in {where}" if weight >= 1 else ""
        charge = Charge(account, cpu * share(weight, whole), "measured", text, rows, sampled=True)
        if account == OWN_TIME:
            every, charge = charge.cpu, _untrapped(charge)
            own = Estimate(charge.cpu.low, every.value, every.high)
        parts.append(charge)
    return TimeInside(cpu, own, weights, parts)
