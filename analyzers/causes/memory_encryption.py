"""Sizes how much slower the application's own code runs inside the enclave than natively.

An enclave's memory is encrypted, so cache and TLB misses cost more. Nothing counts those. The cause
is what remains when the native user time is taken from the application's sampled time inside.
"""

from dataclasses import replace

from ...core.statistics import Estimate, mean
from ...core.units import format_time
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.uses import OWN_TIME, Account, Charge, Weighted, by_count
from ..result import Unjudged
from .cause import CauseDefinition

ID = "memory_encryption"
# The parts of this cause, to which stacks and counted events are charged.
SLOWER_CODE = Account(ID, "slower_code")

# A difference below this share is not counted. The runtime's C library is another build than the
# host's, and the two times come from different runs.
_SPEED_TOLERANCE = 0.05
_FUNCTIONS_SHOWN = 2


def _function_name(row: Samples) -> str:
    """Return a name for the running function that the enclave's and the native profile share.

    The native profile is perf's, which has no inlined frames, and other offsets for nameless code.
    """
    frames = (frame for frame in row.outwards() if not frame.inlined and frame.owner != "pal")
    frame = next(frames, row.leaf)
    if frame.named:
        return frame.function
    return frame.module or frame.function


def _seconds_by_function(rows: Weighted, total_s: float) -> dict[str, float]:
    total_weight = sum(weight for _, weight in rows)
    seconds: dict[str, float] = {}
    for row, weight in rows:
        name = _function_name(row)
        seconds[name] = seconds.get(name, 0) + total_s * weight / total_weight
    return seconds


def _may_be_mispriced(
    own: Charge,
    observations: Observations,
    *,
    excess: Estimate,
    native: Estimate,
    priced: list[Charge],
) -> bool:
    """Tell whether the excess would vanish if the priced events cost twice as much as was assumed.

    The samples can rule that out, after taking off the page faults, whose time they contain.
    """
    shortest_sample_s = min(observations.stacks.period_s, observations.tick_s)
    least_own_s = sum(weight for _, weight in own.rows) * shortest_sample_s
    faults_s = sum(charge.cpu.value for charge in priced if charge.was_sampled)
    if least_own_s - faults_s > native.high * (1 + _SPEED_TOLERANCE):
        return False
    return excess.value <= sum(charge.cpu.high for charge in priced)


def _excess_over_native(
    own: Charge, observations: Observations, priced: list[Charge]
) -> Charge | None:
    """Return the application's time inside less its native user time, if that is surely positive."""
    user_times_s = [
        run.cpu_s - run.system_s
        for run in observations.runs.native
        if run.cpu_s is not None and run.system_s is not None
    ]
    if not (user_times_s and observations.runs.sgx) or observations.program.unfinished:
        return None
    native = mean(user_times_s).clipped()
    excess = own.cpu - native * Estimate(1 - _SPEED_TOLERANCE, 1, 1 + _SPEED_TOLERANCE)
    if excess.low <= 0:
        return None
    if _may_be_mispriced(own, observations, excess=excess, native=native, priced=priced):
        return None
    evidence = (
        f"{format_time(own.cpu.value)} in the program's own code, "
        f"{format_time(native.value)} natively"
    )
    if not observations.stacks.native:
        return replace(own, account=SLOWER_CODE, cpu=excess, evidence=evidence)

    # With a native profile, the blame goes to each function by how much slower it became.
    native_s = _seconds_by_function(by_count(observations.stacks.native), native.value)
    inside_s = _seconds_by_function(own.rows, own.cpu.value)
    growth_s = {name: seconds - native_s.get(name, 0) for name, seconds in inside_s.items()}
    for name in sorted(growth_s, key=lambda name: -growth_s[name])[:_FUNCTIONS_SHOWN]:
        if growth_s[name] > _SPEED_TOLERANCE * excess.value:
            before = format_time(native_s.get(name, 0))
            evidence += f"; {name} {format_time(inside_s[name])}, was {before}"
    rows = [
        (row, weight * max(growth_s[name], 0) / inside_s[name])
        for row, weight in own.rows
        if weight and (name := _function_name(row))
    ]
    return replace(own, account=SLOWER_CODE, cpu=excess, evidence=evidence, rows=rows)


def adjust(charges: list[Charge], observations: Observations) -> list[Charge]:
    """Add a charge for the part of the application's own time that exceeds its native time."""
    priced = [charge for charge in charges if charge.basis != "measured"]
    adjusted = list(charges)
    for charge in charges:
        if charge.account != OWN_TIME:
            continue
        if excess := _excess_over_native(charge, observations, priced):
            adjusted.append(excess)
    return adjusted


def unjudged(observations: Observations) -> Unjudged | None:
    """Report the cause as not sized unless there are both time samples and native runs."""
    if not observations.stacks.time:
        return observations.unjudged(ID)
    if not observations.runs.native:
        return observations.unjudged(ID, options={"--native": "CMD"})
    return None


CAUSE = CauseDefinition(id=ID, unjudged=unjudged, adjust=adjust)
