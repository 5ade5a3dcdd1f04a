"""Charges OCALLs with their after-effect, where the run itself measured only their round trip.

Leaving an enclave flushes the TLB and disturbs the caches, so the program's own code runs slower
after each OCALL. A calibrated or published cost of an OCALL includes that time. One that was measured
by timer ticks does not, since those ticks find the thread back in the program's code.
"""

from __future__ import annotations

from dataclasses import replace

from ...core.statistics import Estimate
from ..causes import memory_encryption, transitions
from ..observations.observed import Observations
from ..observations.runs import mean_of
from ..observations.uses import OWN_TIME, Charge, Use
from .pricing import price


def add(charges: list[Charge], uses: list[Use], observations: Observations) -> list[Charge]:
    """Return the charges with one for the refills, as far as the measured time has room for it."""
    costs = observations.costs
    if "ocall_refill" not in costs or costs["ocall"].basis != "measured":
        return charges
    refill_uses = [
        Use(account=transitions.OCALLS, cost="ocall_refill", count=use.count, rows=use.rows)
        for use in uses
        if use.cost == "ocall" and use.account == transitions.OCALLS
    ]
    if not refill_uses:
        return charges
    (refills,) = price(refill_uses, costs)

    if observations.stacks.time and observations.runs.native:
        return _out_of_slower_code(refills, charges)
    # Without a native run nothing bounds the slowdown, so only this machine's own figure is believed.
    if refills.basis != "calibrated" and not mean_of(observations.runs.native, "cpu_s"):
        return charges
    refills = _limited(refills, _uncharged_s(charges, observations))
    return [*charges, refills] if refills.cpu.value else charges


def _out_of_slower_code(refills: Charge, charges: list[Charge]) -> list[Charge]:
    """Take the refills from the time by which the program's own code was slower than natively."""
    slower = next(
        (charge for charge in charges if charge.account == memory_encryption.SLOWER_CODE), None
    )
    if not slower or not refills.cpu.value:
        return charges
    refills = _limited(refills, slower.cpu.value)
    rest = (slower.cpu - refills.cpu).clipped()
    others = [charge for charge in charges if charge is not slower]
    if rest.value:
        others.append(replace(slower, cpu=rest))
    return [*others, refills]


def _uncharged_s(charges: list[Charge], observations: Observations) -> float:
    """Return the CPU time that is neither overhead already nor known to be needed natively."""
    if not observations.cpu:
        return 0
    if observations.stacks.time:
        return sum(charge.cpu.value for charge in charges if charge.account == OWN_TIME)
    native = mean_of(observations.runs.native, "cpu_s")
    needed = native or observations.cpu_use.in_host_calls or Estimate.exact(0)
    charged_s = sum(charge.cpu.value for charge in charges)
    return max(observations.cpu.value - charged_s - needed.value, 0)


def _limited(refills: Charge, most_s: float) -> Charge:
    evidence = refills.evidence
    if refills.cpu.value > most_s:
        evidence += ", clipped"
    return replace(refills, cpu=refills.cpu.clipped(high=most_s), evidence=evidence)
