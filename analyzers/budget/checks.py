"""A sum that closes by construction checks nothing, so the time inside is measured twice."""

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

_DEVIATIONS = 1.645  # one-sided, at 5%
# A smaller gap moves no cause by much, and can be the time that it takes to end an enclave.
_SHARE_OF_CPU, _SHORTEST_S = 0.1, 0.1
# Unit costs get the blame for a gap only if they need be wrong by no more than this factor. It is
# smaller where the worth of a sample was assumed, and is as likely to be wrong.
_MOST_ERROR, _MOST_ERROR_UNMEASURED = 5, 2.5


@dataclass(frozen=True)
class CrossCheck:
    check: Check
    gap_s: float  # by which subtraction exceeds the samples, where unit costs are to blame


def compare(
    charges: list[Charge], seen: Observations, claims: Claims, host: Estimate
) -> CrossCheck | None:
    """By samples, which need no unit cost, and by taking all that was priced from the CPU time."""
    is_mixed = seen.enclave.exitless_workers or seen.program.has_host_code
    if (
        not (seen.stacks.time and seen.cpu and seen.cpu.value)
        or is_mixed
        or seen.program.unfinished
    ):
        return None
    cpu_s, samples = seen.cpu.value, sum(inside.weigh(charges, seen, claims).values())
    worth = inside.sample_worth(seen)
    # Each tick finds a thread inside or not, so the more it is inside, the surer their number.
    chance = _DEVIATIONS * math.sqrt(samples * max(1 - samples * worth.value / cpu_s, 0))
    sampled = (Estimate(samples - chance, samples, samples + chance) * worth).clipped()
    # With several processes, only the probe's run shows how much slower it was.
    if (seen.tally.processes or 1) > 1 and not seen.runs.sampled:
        sampled *= Estimate(inside.FASTEST, 1, 1)

    # The samples are of another run, and perhaps of a slower build.
    own_cpu = mean_of(seen.runs.sampled, "cpu_s") or seen.cpu
    priced_s = sum(charge.cpu.value for charge in charges if charge.basis != "measured")
    measured = total(charge.cpu for charge in charges if charge.basis == "measured")
    taken = Estimate.exact(priced_s) + measured + Estimate(0, host.value, host.high)
    left = Estimate.spanning(cpu_s, own_cpu.value) - taken
    gap_s = left.value - sampled.value
    figures = (
        f"{format_time(sampled.value)} by samples, and {format_time(max(left.value, 0))} by what "
        "the priced events leave"
    )
    apart = left.low > sampled.high or left.high < sampled.low
    if not apart or abs(gap_s) < max(_SHARE_OF_CPU * cpu_s, _SHORTEST_S):
        return CrossCheck(Check("inside_time", True, f"The time inside is {figures}."), 0)

    most_error = _MOST_ERROR if seen.stacks.sample_s else _MOST_ERROR_UNMEASURED
    if -priced_s < gap_s < (most_error - 1) * priced_s:
        text = (
            f"The time inside is {figures}. So the unit costs are probably too "
            f"{'low' if gap_s > 0 else 'high'} here, and the budget goes by the samples."
        )
        return CrossCheck(Check("inside_time", False, text), gap_s)
    if not seen.stacks.sample_s:  # then it is the worth of a sample that is in doubt
        return None
    text = f"The time inside is {figures}. The runs probably did different work."
    return CrossCheck(Check("inside_time", False, text), 0)
