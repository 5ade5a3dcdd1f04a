"""Checks the unit costs by measuring the CPU time inside the enclave in two independent ways.

The first way multiplies the number of time samples by the time that each stands for, and needs no
unit cost. The second starts from the whole CPU time, and subtracts the host's share and all the
charges, which are mostly counts of events times their unit costs. A gap points at wrong costs.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from ...core.statistics import Estimate, total
from ...core.units import format_time
from ..observations.observed import Observations
from ..observations.runs import mean_of
from ..observations.uses import Charge, Claims
from ..result import Check
from . import inside

_CHECK_ID = "inside_time"
# A normal variable is more than this many standard deviations too high in 5% of cases.
_STANDARD_DEVIATIONS = 1.645
# A gap below either limit moves no cause by much, and can be the time it takes to end an enclave.
_SMALLEST_GAP_SHARE = 0.1
_SMALLEST_GAP_S = 0.1
# Unit costs get the blame for a gap only if they need be wrong by no more than this factor. The
# factor is smaller where the time per sample was assumed, since that is as likely to be wrong. Both
# are judgements of what is plausible, and not measurements.
_LARGEST_COST_ERROR = 5
_LARGEST_COST_ERROR_WITH_ASSUMED_SAMPLES = 2.5


@dataclass(frozen=True, kw_only=True)
class CrossCheck:
    """The outcome of comparing the two measurements."""

    check: Check
    # The time by subtraction less the time by samples, or 0 unless the unit costs are to blame.
    gap_s: float = 0


def compare(
    charges: list[Charge], observations: Observations, *, claims: Claims, host: Estimate
) -> CrossCheck | None:
    """Compare the two measurements, or return None where the evidence does not allow that.

    `host` is the CPU time of the system calls that the program also makes without an enclave.
    """
    cpu = observations.cpu
    if not (observations.stacks.time and cpu and cpu.value) or observations.program.unfinished:
        return None
    if observations.enclave.exitless_workers or observations.program.has_host_code:
        # The CPU time includes work outside the enclave that nothing has measured.
        return None
    samples = sum(inside.unpriced_samples(charges, observations, claims).values())
    by_samples = _time_by_samples(observations, samples=samples, cpu_s=cpu.value)

    priced_s = sum(charge.cpu.value for charge in charges if charge.basis != "measured")
    measured = total(charge.cpu for charge in charges if charge.basis == "measured")
    accounted_for = Estimate.exact(priced_s) + measured + Estimate(0, host.value, host.high)
    # The samples are of another run, and perhaps of a slower build, so the range spans both runs.
    sampled_cpu = mean_of(observations.runs.sampled, "cpu_s") or cpu
    by_subtraction = Estimate.spanning(cpu.value, sampled_cpu.value) - accounted_for

    gap_s = by_subtraction.value - by_samples.value
    text = (
        f"The time inside is {format_time(by_samples.value)} by samples, and "
        f"{format_time(max(by_subtraction.value, 0))} by what the priced events leave."
    )
    ranges_overlap = by_subtraction.low <= by_samples.high and by_subtraction.high >= by_samples.low
    if ranges_overlap or abs(gap_s) < max(_SMALLEST_GAP_SHARE * cpu.value, _SMALLEST_GAP_S):
        return CrossCheck(check=Check(id=_CHECK_ID, passed=True, text=text))

    is_sample_measured = observations.stacks.sample_s is not None
    largest_error = (
        _LARGEST_COST_ERROR if is_sample_measured else _LARGEST_COST_ERROR_WITH_ASSUMED_SAMPLES
    )
    if -priced_s < gap_s < (largest_error - 1) * priced_s:
        direction = "low" if gap_s > 0 else "high"
        text += (
            f" So the unit costs are probably too {direction} here, and the budget goes by the "
            "samples."
        )
        return CrossCheck(check=Check(id=_CHECK_ID, passed=False, text=text), gap_s=gap_s)
    if not is_sample_measured:
        # The assumed time per sample is the likelier error, so the comparison shows nothing.
        return None
    if observations.runs.sampled == observations.runs.sgx:
        text += " Both are of one run, so the ticks missed some work, or the unit costs are wrong."
    else:
        text += " The runs probably did different work."
    return CrossCheck(check=Check(id=_CHECK_ID, passed=False, text=text))


def _time_by_samples(observations: Observations, *, samples: float, cpu_s: float) -> Estimate:
    per_sample = inside.seconds_per_sample(observations)
    # Each tick finds a thread either inside or outside, so the number of samples is binomial.
    share_outside = max(1 - samples * per_sample.value / cpu_s, 0)
    margin = _STANDARD_DEVIATIONS * math.sqrt(samples * share_outside)
    seconds = (Estimate(samples - margin, samples, samples + margin) * per_sample).clipped()
    if (observations.tally.processes or 1) > 1 and not observations.runs.sampled:
        # The sampled run's CPU time is unknown, so it may have been much slower than a timed one.
        seconds *= Estimate(inside.LOWEST_TIMED_TO_SAMPLED, 1, 1)
    return seconds
