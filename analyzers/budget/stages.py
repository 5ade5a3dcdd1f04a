"""From observations to seconds for each cause, in stages. docs/method.md explains them.

No stage changes what it is given, and one that lacks its measurement passes the charges on.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...core.statistics import ZERO, Estimate, total
from ...core.units import format_time
from ..causes.cause import CauseDefinition
from ..observations.observed import Observations
from ..observations.runs import mean_of, overlap
from ..observations.uses import OWN_TIME, Charge, Claims, Use, Weighted
from ..result import Check
from . import checks, inside, retries
from .inside import TimeInside
from .pricing import price

# A unit cost that must shrink below this to fit into the measured time is reported.
_FITS = 0.8
_SMALL_EXCESS = 0.05  # of the run, whose own noise is as large
_MOST_STRETCH = 2  # beyond that, the sampled run hardly shows when threads overlapped


@dataclass(frozen=True)
class Budget:
    charges: list[Charge]
    parallelism: Estimate  # apart from serial charges, while anything ran
    inside: TimeInside | None
    host: Estimate  # CPU time in host calls that the native program makes too
    checks: list[Check]
    sampled_at_once: float | None = None

    def threads(self, charge: Charge) -> Estimate:
        """That ran at once while it was incurred. The timeline says when there were more and when
        fewer, and the timed runs how many on average, since reading stacks holds threads up."""
        known = [(row.at_once, weight) for row, weight in charge.rows if row.at_once and weight]
        if charge.serial or not known or (self.sampled_at_once or 1) <= 1:
            return Estimate.exact(1) if charge.serial else self.parallelism
        at_once = sum(weight for _, weight in known) / sum(weight / n for n, weight in known)
        mean, sampled = self.parallelism.value, self.sampled_at_once or 1
        return Estimate.exact(1 + (at_once - 1) * min((mean - 1) / (sampled - 1), _MOST_STRETCH))

    def wall(self, charge: Charge) -> Estimate:
        return self.spread(charge.cpu, self.threads(charge))

    def by_stack(self, charges: Iterable[Charge]) -> Weighted:
        """Their seconds of wall time."""
        return [part for charge in charges for part in charge.shared_out(self.wall(charge).value)]

    def spread(self, cpu: Estimate, threads: Estimate | None = None) -> Estimate:
        threads = threads or self.parallelism
        return cpu * Estimate(1 / threads.high, 1 / threads.value, 1 / threads.low)


def build_budget(seen: Observations, causes: Sequence[CauseDefinition]) -> Budget:
    claims = _classify(seen, causes)
    uses = [*seen.findings.uses, *(use for c in causes if c.uses for use in c.uses(seen, claims))]
    host = _host_time(seen, uses)
    charges = price(_without_retries(uses, seen, claims, host), seen.costs)
    compared = checks.compare(charges, seen, claims, host)
    gap_s = compared.gap_s if compared else 0
    charges, fit = _fit(charges, seen, claims, host, by_samples=gap_s < 0)
    within = inside.split(charges, seen, claims, host, by_samples=gap_s > 0)
    charges = [*charges, *(within.charges if within else ())]
    for cause in causes:
        charges = cause.adjust(charges, seen) if cause.adjust else charges
    charges = list(_overhead(charges, seen))
    found = [check for check in (compared.check if compared else None, fit) if check]
    return Budget(
        charges,
        _parallelism(charges, seen, within),
        within,
        host,
        found,
        seen.stacks.mean_running_threads,
    )


def _classify(seen: Observations, causes: Sequence[CauseDefinition]) -> Claims:
    claimers, claims = [cause.claim for cause in causes if cause.claim], {}
    for row in (*seen.stacks.time, *seen.stacks.calls):
        for claim in claimers:
            if account := claim(row, seen):
                break
        claims[row] = account or OWN_TIME
    return claims


def _host_time(seen: Observations, uses: list[Use]) -> Estimate:
    if native := mean_of(seen.runs.native, "system_s"):
        return native
    if seen.cpu_use.in_host_calls:  # less what is charged to the runtime's own OCALLs
        others = total(use.count for use in uses if use.plus)
        return (
            seen.cpu_use.in_host_calls - others * seen.costs["host_call"].seconds.value
        ).clipped()
    own = sum(count for use in uses if use.is_programs_own for _, count in use.rows)
    calls = Estimate.exact(own) if seen.stacks.calls else seen.tally.ocalls
    return (calls or ZERO) * seen.costs["host_call"].seconds


def _container(seen: Observations) -> Estimate | None:
    """Return the CPU time that was measured, or the most that the wall time allows."""
    return seen.cpu or (seen.wall * (seen.program.threads or 1) if seen.wall else None)


def _taken_s(
    charges: list[Charge], seen: Observations, claims: Claims, host: Estimate, sample_s: float
) -> float:
    """Return the CPU time that measurements already account for, if a sample is worth so much."""
    weights = inside.weigh(charges, seen, claims)
    own_s = sample_s * sum(weight for row, weight in weights.items() if claims[row] == OWN_TIME)
    native = mean_of(seen.runs.native, "cpu_s") or mean_of(seen.runs.native, "wall_s")
    measured = [charge for charge in charges if charge.basis == "measured"]
    return (
        # A unit cost that ticks measured has their chance error, which is no fault of the others.
        sum(charge.cpu.value if charge.count is None else charge.cpu.low for charge in measured)
        + sample_s * sum(weights.values())
        - own_s
        + (native.low if native and not seen.program.unfinished else own_s + host.low)
    )


def _without_retries(
    uses: list[Use], seen: Observations, claims: Claims, host: Estimate
) -> list[Use]:
    """Where page faults cannot all have been reloads, count only those that there was time for.

    This comes before the fit, which would take the excess from every priced cause alike.
    """
    faults = next((use for use in uses if use.may_hold_retries), None)
    container = _container(seen)
    if not faults or not container:
        return uses
    charges = price(uses, seen.costs)
    others = [charge for charge in charges if charge.account != faults.account]
    room_s = (
        container.value
        - _taken_s(charges, seen, claims, host, sample_s=seen.stacks.period_s)
        - sum(charge.cpu.value for charge in others if charge.basis == "calibrated")
        # A published cost may be too high here, and the reloads must not pay for that.
        - sum(charge.cpu.low for charge in others if charge.basis == "published")
    )
    if room_s >= _FITS * faults.count.value * seen.costs[faults.cost].seconds.value:
        return uses
    reloads = retries.leave_out(faults, room_s, seen.costs)
    return [reloads if use is faults else use for use in uses]


def _fit(
    charges: list[Charge], seen: Observations, claims: Claims, host: Estimate, by_samples: bool
) -> tuple[list[Charge], Check | None]:
    """Shrink counts times costs until they fit into the time that was measured. The samples get
    the least that they can stand for, or with `by_samples` their full worth."""
    container = _container(seen)
    estimated = [charge for charge in charges if charge.basis != "measured"]
    asked_s = sum(charge.cpu.value for charge in estimated)
    if not container or not asked_s:
        return charges, None
    published = any(c.basis == "published" and c.cpu.value > asked_s / 2 for c in estimated)
    sample_s = seen.stacks.period_s * (1 if published else inside.FASTEST)
    sample_s = inside.sample_worth(seen).value if by_samples else sample_s
    room_s = max(container.value - _taken_s(charges, seen, claims, host, sample_s), 0)
    largest = max(estimated, key=lambda charge: charge.cpu.value)
    figures = f"they come to {format_time(asked_s)} where {format_time(room_s)} was measured"
    if asked_s <= room_s:
        return charges, Check("costs_fit", True, f"The {largest.basis} costs fit: {figures}.")
    scale = room_s / asked_s

    def fitted(charge: Charge) -> Charge:
        low, value, high = charge.cpu.low, charge.cpu.value * scale, charge.cpu.high
        cpu = Estimate(min(low * scale, value), value, max(min(high, room_s), value))
        return replace(charge, cpu=cpu, evidence=charge.evidence + ", clipped" * (scale < _FITS))

    fits = scale >= _FITS or asked_s - room_s < _SMALL_EXCESS * container.value
    verdict = "nearly fit" if fits else "do not fit this machine"
    remedy = "" if fits else f" Run `sgxprof calibrate{' --sdk' * (not seen.program.is_gramine)}`."
    text = f"The {largest.basis} costs {verdict}: {figures}, and were clipped.{remedy}"
    clipped = [charge if charge.basis == "measured" else fitted(charge) for charge in charges]
    return clipped, Check("costs_fit", fits, text)


def _overhead(charges: list[Charge], seen: Observations) -> Iterator[Charge]:
    for charge in charges:
        if charge.account != OWN_TIME:
            yield replace(
                charge, serial=charge.serial or charge.account.cause in seen.cpu_use.serial_causes
            )


def _parallelism(charges: list[Charge], seen: Observations, within: TimeInside | None) -> Estimate:
    if seen.cpu_use.parallelism:
        return seen.cpu_use.parallelism
    cpu = seen.cpu
    if seen.enclave.exitless_workers and within:  # their spinning is no part of the work
        cpu = within.cpu + total(charge.cpu for charge in charges if not charge.sampled)
    serial_s = sum(charge.cpu.value for charge in charges if charge.serial)
    return overlap(seen.runs.sgx, cpu, serial_s, seen.program.threads, seen.machine.cores)
