"""Sizes the CPU time inside the enclave that no count has priced, and divides it by the samples.

Counted events, such as calls out of the enclave (OCALLs), traps and page faults, have already become
charges by their unit costs. What is left of the timed runs' CPU time was spent running code inside.
The time samples of another run show which code, and so to which account, or part of a cause, it goes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ...core.statistics import ZERO, Estimate, share, total
from ...core.units import counted
from ..causes import interrupts
from ..observations.observed import Observations
from ..observations.runs import mean_of
from ..observations.samples import Samples
from ..observations.uses import OWN_TIME, Account, Charge, Claims

# The range of a timed run's time inside, relative to that of the sampled run. A timed release build
# can be much faster than a sampled debug build. These are assumptions that only bound the result:
# between them, the time comes from the timed runs' own CPU time.
LOWEST_TIMED_TO_SAMPLED = 0.5
_HIGHEST_TIMED_TO_SAMPLED = 1.1
# If the unpriced CPU time is over twice what the samples allow, most of it was not spent inside.
_MOSTLY_OUTSIDE_FACTOR = 2
# How much faster the sampled run was is measured, up to this factor. Sharing a core with a busy
# sibling thread explains no more than half the speed, so a run that was faster still did other work.
_LARGEST_SPEED_DIFFERENCE = 2

# The number of samples, which may be fractional, with which each stack counts.
Weights = dict[Samples, float]


@dataclass(frozen=True, kw_only=True)
class TimeInside:
    """The unpriced CPU time inside the enclave, and how it divides."""

    cpu: Estimate
    # The part of `cpu` that is the application's own work.
    own: Estimate
    # The samples that stand for `cpu`.
    weights: Weights
    # One charge for each account that has samples, including the application's own.
    charges: list[Charge]


def unpriced_samples(charges: list[Charge], observations: Observations, claims: Claims) -> Weights:
    """Return the time samples that are left when those of the priced events are taken out."""
    # In Gramine's own profiler a trap takes any sample that is due, so such a sample stands for
    # other time too. With sgxprof's preloaded probe, it stands only for the trap.
    sampled_by_probe = any(run.probe for run in observations.runs.sampled)
    weights = {}
    for row in observations.stacks.time:
        is_trap_time = row.in_handler and (sampled_by_probe or not row.stack.by_trap)
        if claims[row].is_uncounted or not (row.crossing or is_trap_time):
            weights[row] = float(row.count)

    fault_share = _sampled_share_of_faults(observations)
    for charge in charges:
        if not charge.was_sampled:
            continue
        rows = [row for row, _ in charge.rows if row in weights]
        samples = sum(weights[row] for row in rows)
        if not samples:
            continue
        priced_s = charge.cpu.value
        if not rows[0].stack.by_trap and charge.account != interrupts.OTHERS:
            priced_s *= fault_share
        share_left = max(1 - priced_s / observations.stacks.period_s / samples, 0)
        for row in rows:
            weights[row] *= share_left
    return {row: weight for row, weight in weights.items() if weight}


def _sampled_share_of_faults(observations: Observations) -> float:
    """Return the sampled run's page faults as a share of a timed run's, if it surely had fewer.

    Where mappings land is random, so two runs need not touch the same number of pages.
    """
    sampled = observations.faults(observations.runs.sampled)
    timed = observations.faults(observations.runs.faulting)
    if not (sampled and timed and timed.value):
        return 1
    return min(sampled.high / timed.value, 1)


def seconds_per_sample(observations: Observations) -> Estimate:
    """Return the time inside that one sample stands for, as measured or else as the timer allows.

    Gramine's profiler takes a sample at the first interrupt after each period. Where the period is a
    whole number of timer ticks, jitter makes it miss that tick about half of the time.
    """
    if observations.stacks.sample_s:
        return observations.stacks.sample_s
    period_s = observations.stacks.period_s
    tick_s = observations.tick_s
    ticks = period_s / tick_s
    if math.isclose(ticks, round(ticks), rel_tol=0.01):
        longest_s = (round(ticks) + 0.5) * tick_s
    else:
        longest_s = math.ceil(ticks) * tick_s
    return Estimate(min(period_s, tick_s), (period_s + longest_s) / 2, longest_s)


def _time_by_subtraction(
    charges: list[Charge], observations: Observations, *, host: Estimate, samples: float
) -> Estimate:
    """Return the CPU time that the charges and the host leave, within what the samples allow."""
    cpu = observations.cpu
    timed_to_sampled = Estimate(LOWEST_TIMED_TO_SAMPLED, 1, _HIGHEST_TIMED_TO_SAMPLED)
    by_samples = seconds_per_sample(observations) * timed_to_sampled * samples
    if not cpu:
        return by_samples.clipped()
    if observations.enclave.exitless_workers:
        # The host's threads that serve exitless OCALLs spin, so the CPU time is only a limit.
        return by_samples.clipped(high=cpu.value)

    remainder = cpu - total(charge.cpu for charge in charges) - host
    # Both runs have the same work outside the enclave, so their ratio shows the machine's speed.
    sampled_cpu = mean_of(observations.runs.sampled, "cpu_s")
    slowdown = cpu.value / sampled_cpu.value if sampled_cpu and sampled_cpu.value else 1
    most_s = by_samples.high * min(max(slowdown, 1), _LARGEST_SPEED_DIFFERENCE)
    if remainder.value > _MOSTLY_OUTSIDE_FACTOR * most_s:
        return by_samples
    if remainder.value > most_s:
        # A small excess more likely means that the sampled run was the faster one.
        return Estimate(by_samples.low, most_s, most_s)
    return remainder.clipped(by_samples.low, most_s)


def _without_trap_samples(charge: Charge) -> Charge:
    """Drop the samples that traps took, which are the traps' own time if their price was too low."""
    rows = [(row, weight) for row, weight in charge.rows if not row.stack.by_trap]
    share_left = sum(weight for _, weight in rows) / sum(weight for _, weight in charge.rows)
    return replace(charge, cpu=charge.cpu * share_left, rows=rows)


def split(
    charges: list[Charge],
    observations: Observations,
    *,
    claims: Claims,
    host: Estimate,
    trust_samples: bool,
) -> TimeInside | None:
    """Size the time inside and divide it among the accounts, or return None without time samples.

    `host` is the CPU time of the system calls that the program also makes without an enclave.
    `trust_samples` says that subtraction is known to give too much, so the samples alone size it.
    """
    if not observations.stacks.time or observations.program.has_host_code:
        return None
    weights = unpriced_samples(charges, observations, claims)
    all_samples = sum(weights.values())
    if trust_samples:
        cpu = seconds_per_sample(observations) * all_samples
    else:
        cpu = _time_by_subtraction(charges, observations, host=host, samples=all_samples)

    rows_by_account: dict[Account, list[tuple[Samples, float]]] = {}
    for row, weight in weights.items():
        rows_by_account.setdefault(claims[row], []).append((row, weight))
    own = ZERO
    sampled_charges = []
    for account, rows in rows_by_account.items():
        samples = min(sum(weight for _, weight in rows), all_samples)
        title = account.title or account.part.replace("_", " ")
        charge = Charge(
            account=account,
            cpu=cpu * share(samples, all_samples),
            basis="measured",
            evidence=f"{counted(samples, 'sample')} in {title}" if samples >= 1 else "",
            rows=rows,
            sampled=True,
        )
        if account == OWN_TIME:
            with_traps = charge.cpu
            charge = _without_trap_samples(charge)
            own = Estimate(charge.cpu.low, with_traps.value, with_traps.high)
        sampled_charges.append(charge)
    return TimeInside(cpu=cpu, own=own, weights=weights, charges=sampled_charges)
