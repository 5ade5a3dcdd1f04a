"""Sizes the time that the application loses because an enclave has no speculative store bypass.

In an enclave, a load waits until the addresses of all older stores are known. The cost is measured
natively, by running the program with store bypass and with it disabled (SSBD). It is a part of the
application's own time inside, and memory_encryption.py gets only what lies beyond it.
"""

from ...core.statistics import ZERO, Estimate, average
from ...core.units import format_time
from ..observations import growth, ssbd
from ..observations.observed import Observations
from ..observations.uses import OWN_TIME, Account, Charge
from ..result import Unjudged
from .cause import CauseDefinition

ID = "store_bypass"
# The parts of this cause, to which stacks and counted events are charged.
WAITING_LOADS = Account(ID, "waiting_loads")

# Code that takes no more than this factor of its native time, plus a few samples, is no slower.
_SAME_SPEED_FACTOR = 1.1
_FEW_SAMPLES_S = 0.03


def _threads_at_once(comparison: ssbd.SsbdComparison, observations: Observations) -> float | None:
    """Return how many threads shared the cost natively, where no run on SGX shows it.

    A server's wall time is its client's too, and so says nothing about that.
    """
    added_wall = comparison.wall.difference
    if observations.runs.sgx or observations.program.in_load or added_wall.low <= 0:
        return None
    return max(comparison.cpu.difference.value / added_wall.value, 1)


def _within_own_time(
    cost: Estimate, own: Charge | None, observations: Observations, native_s: float
) -> Estimate:
    """Limit the cost to the time by which the application's code really was slower on SGX."""
    if not own or not observations.runs.sgx:
        return cost
    slower = (own.cpu - Estimate.exact(native_s)).clipped()
    if slower.high >= cost.low:
        return cost.clipped(high=slower.high)
    # The enclave did not pay all of the native cost. So only its own samples can size what it did
    # pay, and their chance error is no cost.
    return slower if slower.low > 0 else ZERO


def adjust(charges: list[Charge], observations: Observations) -> list[Charge]:
    """Add a charge for the measured cost, with the stacks of the functions that slowed down."""
    comparison = observations.ssbd.comparison
    if not comparison or not comparison.cost or observations.program.unfinished:
        return charges
    before_s, after_s = average(comparison.user.before), average(comparison.user.after)
    own = next((charge for charge in charges if charge.account == OWN_TIME), None)
    cost = _within_own_time(comparison.cost, own, observations, before_s)
    if not cost.value:
        return charges
    evidence = (
        f"on this CPU, the native code takes {format_time(after_s)} without store bypass and "
        f"{format_time(before_s)} with it"
    )
    if cost.value < comparison.cost.value:
        evidence += ", clipped"
    rows = growth.slower_stacks(
        before=observations.stacks.native,
        before_s=before_s,
        after=observations.ssbd.stacks,
        after_s=after_s,
        # The enclave's own stacks have a timeline, which puts the cost into the right phase.
        preferred=[row for row, weight in own.rows if weight] if own else [],
    )
    charge = Charge(
        account=WAITING_LOADS,
        cpu=cost,
        basis="measured",
        evidence=evidence,
        rows=rows,
        threads=_threads_at_once(comparison, observations),
    )
    return [*charges, charge]


def _is_no_slower_inside(observations: Observations) -> bool:
    """Tell whether samples show that the application's code keeps its native speed on SGX."""
    stacks = observations.stacks
    native_s = ssbd.user_times_s(observations.runs.native)
    if not (observations.runs.sgx and stacks.time and native_s) or observations.program.unfinished:
        return False
    samples = sum(row.count for row in stacks.time if not (row.in_runtime or row.crossing))
    sample_s = stacks.sample_s.value if stacks.sample_s else stacks.period_s
    return samples * sample_s <= _SAME_SPEED_FACTOR * average(native_s) + _FEW_SAMPLES_S


def unjudged(observations: Observations) -> Unjudged | None:
    """Report the cause as not sized unless it was measured, or there is no room for it."""
    if not observations.ssbd.is_in_baseline and _is_no_slower_inside(observations):
        return None
    return observations.ssbd.unjudged


def may_explain_slower_code(observations: Observations) -> Unjudged | None:
    """Return the step that would tell, if this cause may be why code is slower than natively."""
    return None if observations.ssbd.is_in_baseline else unjudged(observations)


CAUSE = CauseDefinition(id=ID, unjudged=unjudged, adjust=adjust)
