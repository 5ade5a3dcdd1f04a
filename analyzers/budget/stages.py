"""Builds the budget, which says how many seconds of an enclave's overhead each cause has.

Each sampled stack is assigned to an account, which is one part of one cause. Counted events (uses)
are priced into seconds of CPU time (charges), checked, and fitted into the measured time. The rest
of the time is divided by the samples. docs/method.md explains these stages. No stage changes what it
is given, and one that lacks its measurement passes the charges on.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...core.statistics import ZERO, Estimate, total
from ..causes.cause import CauseDefinition
from ..observations.observed import Observations
from ..observations.runs import mean_of, overlap
from ..observations.uses import OWN_TIME, Charge, Claims, Use, Weighted
from ..result import Check
from . import checks, fitting, inside, refills
from .inside import TimeInside
from .pricing import price

# The sampled run's overlap of threads is scaled up to the timed runs' by at most this factor. If it
# falls shorter than that, it hardly shows when the threads overlapped.
_LARGEST_OVERLAP_SCALE = 2


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The overhead in seconds of CPU time, with what is needed to convert those to wall time."""

    charges: list[Charge]
    # The mean number of threads that ran at once in the timed runs, apart from serial charges.
    parallelism: Estimate
    # The time inside the enclave that was divided by samples, or None without samples.
    inside: TimeInside | None
    # The CPU time of the system calls that the program also makes without an enclave.
    host: Estimate
    checks: list[Check]
    # The mean number of threads that ran at once in the sampled run, if it has a timeline.
    sampled_parallelism: float | None = None

    def threads(self, charge: Charge) -> Estimate:
        """Return how many threads ran at once while the charge was incurred.

        The sampled run's timeline says when there were more and when fewer. The timed runs say how
        many there were on average, since reading stacks holds threads up.
        """
        if charge.serial:
            return Estimate.exact(1)
        if charge.threads:
            return Estimate.exact(charge.threads)
        sampled_mean = self.sampled_parallelism or 1
        stacks = [(row.at_once, weight) for row, weight in charge.rows if row.at_once and weight]
        if not stacks or sampled_mean <= 1:
            return self.parallelism
        cpu_weight = sum(weight for _, weight in stacks)
        wall_weight = sum(weight / threads for threads, weight in stacks)
        scale = min((self.parallelism.value - 1) / (sampled_mean - 1), _LARGEST_OVERLAP_SCALE)
        return Estimate.exact(1 + (cpu_weight / wall_weight - 1) * scale)

    def wall(self, charge: Charge) -> Estimate:
        """Return the charge in seconds of wall time."""
        return self.spread(charge.cpu, self.threads(charge))

    def by_stack(self, charges: Iterable[Charge]) -> Weighted:
        """Return the stacks of these charges, each with its seconds of wall time."""
        return [part for charge in charges for part in charge.shared_out(self.wall(charge).value)]

    def spread(self, cpu: Estimate, threads: Estimate | None = None) -> Estimate:
        """Return the wall time that this CPU time takes on so many threads, by default the mean."""
        threads = threads or self.parallelism
        return cpu * Estimate(1 / threads.high, 1 / threads.value, 1 / threads.low)


def build_budget(observations: Observations, causes: Sequence[CauseDefinition]) -> Budget:
    """Attribute the observed time to the causes. A stack goes to the first cause that claims it."""
    claims = classify(observations, causes)
    uses = list(observations.findings.uses)
    for cause in causes:
        if cause.uses:
            uses.extend(cause.uses(observations, claims))
    host = _host_time(observations, uses)
    uses = fitting.without_retries(uses, observations, claims=claims, host=host)
    charges = price(uses, observations.costs)

    # A negative gap shows that the unit costs are too high, and a positive one that they are too low.
    cross_check = checks.compare(charges, observations, claims=claims, host=host)
    gap_s = cross_check.gap_s if cross_check else 0
    charges, fit_check = fitting.fit(
        charges, observations, claims=claims, host=host, trust_samples=gap_s < 0
    )
    time_inside = inside.split(
        charges, observations, claims=claims, host=host, trust_samples=gap_s > 0
    )
    if time_inside:
        charges = [*charges, *time_inside.charges]
    for cause in causes:
        if cause.adjust:
            charges = cause.adjust(charges, observations)
    charges = refills.add(charges, uses, observations)
    charges = list(_overhead_only(charges, observations))

    all_checks = [cross_check.check] if cross_check else []
    if fit_check:
        all_checks.append(fit_check)
    return Budget(
        charges=charges,
        parallelism=_parallelism(charges, observations, time_inside),
        inside=time_inside,
        host=host,
        checks=all_checks,
        sampled_parallelism=observations.stacks.mean_running_threads,
    )


def classify(observations: Observations, causes: Sequence[CauseDefinition]) -> Claims:
    """Give each stack its account. One that no cause claims is the application's own time."""
    claim_functions = [cause.claim for cause in causes if cause.claim]
    claims = {}
    for row in (*observations.stacks.time, *observations.stacks.calls):
        for claim in claim_functions:
            if account := claim(row, observations):
                claims[row] = account
                break
        else:
            claims[row] = OWN_TIME
    return claims


def _host_time(observations: Observations, uses: list[Use]) -> Estimate:
    """Return the CPU time of the program's own system calls, from the best evidence at hand."""
    if native_system_time := mean_of(observations.runs.native, "system_s"):
        return native_system_time
    host_call = observations.costs["host_call"].seconds
    if in_host_calls := observations.cpu_use.in_host_calls:
        # The runtime's own calls out of the enclave (OCALLs) are charged for their host time already.
        runtime_calls = total(use.count for use in uses if use.plus)
        return (in_host_calls - runtime_calls * host_call.value).clipped()
    if observations.stacks.calls:
        own_calls = sum(count for use in uses if use.is_programs_own for _, count in use.rows)
        return Estimate.exact(own_calls) * host_call
    return (observations.tally.ocalls or ZERO) * host_call


def _overhead_only(charges: list[Charge], observations: Observations) -> Iterator[Charge]:
    """Drop the application's own time, and mark the charges during which only one thread runs."""
    for charge in charges:
        if charge.account != OWN_TIME:
            serial = charge.serial or charge.account.cause in observations.cpu_use.serial_causes
            yield replace(charge, serial=serial)


def _parallelism(
    charges: list[Charge], observations: Observations, time_inside: TimeInside | None
) -> Estimate:
    if observations.cpu_use.parallelism:
        return observations.cpu_use.parallelism
    cpu = observations.cpu
    if observations.enclave.exitless_workers and time_inside:
        # The host's threads that serve exitless OCALLs spin, which is no part of the work.
        cpu = time_inside.cpu + total(charge.cpu for charge in charges if not charge.sampled)
    return overlap(
        observations.runs.sgx,
        cpu=cpu,
        serial_s=sum(charge.cpu.value for charge in charges if charge.serial),
        threads=observations.program.threads,
        cores=observations.machine.cores,
    )
