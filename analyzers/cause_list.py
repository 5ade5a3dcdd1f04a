"""Turns the charges of a budget into the causes that a report lists.

A charge is the CPU time that one kind of event cost, such as the OCALLs that were made for hashing.
Each charge belongs to a cause, such as the start-up. This module sums each cause's charges as wall
time, decides whether the cause is large enough to list, and words its evidence.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ..core.statistics import Estimate, total
from ..core.units import format_time
from .budget import culprits, files
from .budget.stages import Budget
from .causes import startup, teardown, transitions
from .observations.uses import Charge, Weighted
from .result import Cause

# A cause is listed if it is this share of the run, or this share of the overhead and long enough
# for a few samples. Smaller ones are within the noise, and count as unexplained.
_SHARE_OF_RUN = 0.02
_SHARE_OF_OVERHEAD = 0.1
_SHORTEST_S = 0.03
_ALWAYS_A_LITTLE = (teardown.ID, transitions.ID)
# A forecast has no noise, so it lists every cause that has this share of its overhead.
_SHARE_OF_FORECAST = 0.01

_MOST_EVIDENCE = 4
# A charge is given as evidence if it has this share of the cause's largest charge.
_NOTABLE_CHARGE = 0.1
# A file is given as evidence if it has this share of the start-up.
_NOTABLE_FILE = 0.05
# With fewer threads at a time than this, it is not worth saying that they shared the cost.
_NOTABLE_THREADS = 1.1


@dataclass(frozen=True, kw_only=True)
class TimedCharge:
    """A charge, with the wall time that it took."""

    charge: Charge
    wall: Estimate
    # The number of threads that ran at once, and so shared the charge's CPU time.
    threads: Estimate


def timed_charges(budget: Budget) -> list[TimedCharge]:
    return [
        TimedCharge(charge=charge, wall=budget.wall(charge), threads=budget.threads(charge))
        for charge in budget.charges
    ]


def group_by_cause(charges: Iterable[TimedCharge]) -> dict[str, list[TimedCharge]]:
    """Return the charges of each cause by its id, with the largest first."""
    groups: dict[str, list[TimedCharge]] = defaultdict(list)
    for timed in charges:
        groups[timed.charge.account.cause].append(timed)
    return {
        cause_id: sorted(group, key=lambda timed: -timed.charge.cpu.value)
        for cause_id, group in groups.items()
    }


def sum_of_walls(charges: Iterable[TimedCharge]) -> Estimate:
    return total(timed.wall for timed in charges)


def upper_limit(*, wall: Estimate | None, overhead: Estimate | None) -> Estimate:
    """Return the time that no cause can exceed."""
    measured = overhead or wall
    if not measured:
        return Estimate.exact(math.inf)
    return measured.clipped()


def share_that_fits(charges: list[TimedCharge], *, wall: Estimate | None) -> float:
    """Return the share of the estimated charges for which the run has room beside the building."""
    building_s = fitted_s(charges, share_that_fits=0)
    estimated_s = sum_of_walls(charges).value - building_s
    if not wall or estimated_s <= 0:
        return 1
    return min(max(wall.value - building_s, 0) / estimated_s, 1)


def fitted_s(charges: Iterable[TimedCharge], *, share_that_fits: float) -> float:
    """Return the seconds of these charges. A building that was timed keeps all of its own."""
    seconds = 0.0
    for timed in charges:
        was_timed = timed.charge.account == startup.BUILDING and timed.charge.basis == "measured"
        seconds += timed.wall.value * (1 if was_timed else share_that_fits)
    return seconds


def smallest_listed_s(
    charges: Iterable[TimedCharge],
    *,
    wall: Estimate | None,
    overhead: Estimate | None,
    is_forecast: bool,
) -> float:
    """Return the seconds below which a cause is negligible."""
    if wall and overhead:
        notable_s = max(_SHARE_OF_OVERHEAD * overhead.value, _SHORTEST_S)
        return min(notable_s, _SHARE_OF_RUN * wall.value)
    if is_forecast:
        return _SHARE_OF_FORECAST * sum_of_walls(charges).value
    if wall:
        return _SHARE_OF_RUN * wall.value
    return 0


def is_worth_listing(
    charges: list[TimedCharge], *, seconds: float, smallest_s: float, parallelism: Estimate
) -> bool:
    """Tell whether the cause to which these charges belong is to be listed."""
    if seconds <= 0:
        return False
    if charges[0].charge.account.cause == startup.ID:
        return True
    # A handful of samples is no finding, however long each is taken to be.
    if seconds < _SHORTEST_S and all(timed.charge.sampled for timed in charges):
        return False
    # Nor is a short time that was measured and not counted. Every process takes a few milliseconds
    # to end, and a few ticks find it in the host's system calls as it starts.
    largest = max((timed.charge for timed in charges), key=lambda charge: charge.cpu.value)
    is_timed = largest.basis == "measured" and largest.account.cause in _ALWAYS_A_LITTLE
    if seconds < _SHORTEST_S and is_timed:
        return False
    # The cause takes longest if as few threads share it as the evidence allows.
    return seconds * parallelism.value / parallelism.low >= smallest_s


def describe(
    charges: list[TimedCharge],
    *,
    seconds: float,
    highest_s: float,
    with_culprits: bool = True,
    name_every_part: bool = False,
) -> Cause:
    """Return the cause to which these charges belong. The largest charge must come first.

    `seconds` is less than the sum of the charges if that did not fit into the measured time.
    """
    largest = charges[0]
    cause_id = largest.charge.account.cause
    charged = sum_of_walls(charges)

    parts: dict[str, float] = defaultdict(float)
    for timed in charges:
        parts[timed.charge.account.part] += timed.wall.value * seconds / charged.value

    evidence = _evidence([timed.charge for timed in charges], name_every_part=name_every_part)
    blamed = []
    if with_culprits and cause_id == startup.ID:
        by_stack = [part for timed in charges for part in timed.charge.shared_out(timed.wall.value)]
        evidence[1:1] = _evidence_of_files(by_stack, charged.value)
        blamed = files.imports(by_stack, charged.value)
    elif with_culprits:
        blamed = culprits.find(timed.charge for timed in charges)
    evidence += _evidence_of_threads(largest)

    return Cause(
        id=cause_id,
        seconds=seconds,
        low_s=min(charged.low, seconds),
        high_s=max(min(charged.high, highest_s), seconds),
        basis=largest.charge.basis,
        evidence=evidence,
        parts=dict(parts),
        culprits=blamed,
    )


def largest_first(causes: Iterable[Cause]) -> list[Cause]:
    return sorted(causes, key=lambda cause: -cause.seconds)


def total_of(causes: Iterable[Cause]) -> Estimate:
    return total(
        Estimate(low=cause.low_s, value=cause.seconds, high=cause.high_s) for cause in causes
    )


def _evidence(charges: list[Charge], *, name_every_part: bool) -> list[str]:
    """Return the evidence of the largest charges.

    Where two read alike but for their numbers, each says which part of the cause it is for.
    """
    smallest_s = _NOTABLE_CHARGE * charges[0].cpu.value
    notable = [charge for charge in charges if charge.evidence and charge.cpu.value >= smallest_s]
    without_numbers = [charge.evidence.partition(" ")[2] for charge in notable]
    has_several_parts = len({charge.account.part for charge in notable}) > 1
    texts = []
    for charge, wording in zip(notable[:_MOST_EVIDENCE], without_numbers, strict=False):
        is_counted = charge.count is not None
        reads_alike = without_numbers.count(wording) > 1
        if reads_alike or (name_every_part and has_several_parts and is_counted):
            texts.append(f"{charge.evidence} ({charge.account.part.replace('_', ' ')})")
        else:
            texts.append(charge.evidence)
    return texts


def _evidence_of_files(seconds_by_stack: Weighted, startup_s: float) -> list[str]:
    """Return one line on the files that took longest in the start-up, or none."""
    notable = []
    for path, stacks in files.by_file(seconds_by_stack).items():
        file_s = sum(seconds for _, seconds in stacks)
        if file_s >= max(_NOTABLE_FILE * startup_s, _SHORTEST_S):
            notable.append(f"{format_time(file_s)} for {files.short_path(path)}")
    if not notable:
        return []
    return [", ".join(notable[:_MOST_EVIDENCE])]


def _evidence_of_threads(timed: TimedCharge) -> list[str]:
    """Return one line on the threads that shared the charge, or none."""
    if timed.charge.serial:
        return []
    if timed.threads.high > timed.threads.value:
        return [f"spread over an unknown share of {timed.threads.high:.0f} threads"]
    if timed.threads.value >= _NOTABLE_THREADS:
        return [f"spread over {timed.threads.value:.1f} threads at a time"]
    return []
