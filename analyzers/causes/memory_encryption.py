"""Sizes how much slower the application's own code runs inside the enclave than natively.

An enclave's memory is encrypted, so cache and TLB misses cost more. Nothing counts those. The cause
is what remains when the native user time is taken from the application's sampled time inside. Where
the cost of store bypass was measured, the native time is that with store bypass disabled.
"""

from dataclasses import replace

from ...core.statistics import Estimate, mean
from ...core.units import format_time
from ..observations.growth import function_name, seconds_by_function
from ..observations.observed import Observations
from ..observations.ssbd import user_times_s
from ..observations.uses import OWN_TIME, Account, Charge, by_count
from ..result import Unjudged
from . import store_bypass
from .cause import CauseDefinition

ID = "memory_encryption"
# The parts of this cause, to which stacks and counted events are charged.
SLOWER_CODE = Account(ID, "slower_code")

# A difference below this share is not counted. The runtime's C library is another build than the
# host's, and the two times come from different runs.
_SPEED_TOLERANCE = 0.05
_FUNCTIONS_SHOWN = 2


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
    native_times_s = user_times_s(observations.runs.native)
    if not (native_times_s and observations.runs.sgx) or observations.program.unfinished:
        return None
    native = mean(native_times_s).clipped() + observations.ssbd.cost
    excess = own.cpu - native * Estimate(1 - _SPEED_TOLERANCE, 1, 1 + _SPEED_TOLERANCE)
    if excess.low <= 0:
        return None
    if _may_be_mispriced(own, observations, excess=excess, native=native, priced=priced):
        return None
    evidence = (
        f"{format_time(own.cpu.value)} in the program's own code, "
        f"{format_time(native.value)} natively"
    )
    native_stacks = observations.stacks.native
    if observations.ssbd.cost.value:
        evidence += " without store bypass"
        native_stacks = list(observations.ssbd.stacks)
    elif store_bypass.may_explain_slower_code(observations):
        evidence += "; store_bypass is not judged, and may be all of it"
    if not native_stacks:
        return replace(own, account=SLOWER_CODE, cpu=excess, evidence=evidence)

    # With a native profile, the blame goes to each function by how much slower it became.
    native_s = seconds_by_function(by_count(native_stacks), native.value)
    inside_s = seconds_by_function(own.rows, own.cpu.value)
    growth_s = {name: seconds - native_s.get(name, 0) for name, seconds in inside_s.items()}
    for name in sorted(growth_s, key=lambda name: -growth_s[name])[:_FUNCTIONS_SHOWN]:
        if growth_s[name] > _SPEED_TOLERANCE * excess.value:
            before = format_time(native_s.get(name, 0))
            evidence += f"; {name} {format_time(inside_s[name])}, was {before}"
    rows = [
        (row, weight * max(growth_s[name], 0) / inside_s[name])
        for row, weight in own.rows
        if weight and (name := function_name(row))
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
