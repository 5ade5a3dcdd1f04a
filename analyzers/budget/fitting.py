"""Shrinks estimated overhead until it fits into the CPU time that was measured.

A count of events times a calibrated or published unit cost is only an estimate, and the estimates
together can exceed the time that the run took. The room for them is the run's CPU time, less all that
measurements already account for. Throughout, `claims` gives the account of each sampled stack, and
`host` is the CPU time of the system calls that the program also makes without an enclave.
"""

from __future__ import annotations

from dataclasses import replace

from ...core.statistics import Estimate, average
from ...core.units import format_time
from ..observations.observed import Observations
from ..observations.runs import mean_of
from ..observations.uses import OWN_TIME, Charge, Claims, Use
from ..result import Check
from . import inside, retries
from .pricing import price

_CHECK_ID = "costs_fit"
# Estimates that must shrink to less than this share of their size are reported as not fitting.
_SMALLEST_FITTING_SCALE = 0.8
# An excess below this share of the run is not reported, since the run's own noise is as large.
_NOISE_SHARE = 0.05


def _available_cpu(observations: Observations) -> Estimate | None:
    """Return the CPU time that was measured, or else the most that the wall time allows."""
    if observations.cpu and observations.program.has_host_code:
        # Its samples and its enclaves' creation go by the clock, and so include waiting for a core.
        waits_s = [run.contention.queued_s for run in observations.runs.sgx if run.contention]
        return observations.cpu + Estimate.exact(average(waits_s) if waits_s else 0)
    if observations.cpu:
        return observations.cpu
    if observations.wall:
        return observations.wall * (observations.program.threads or 1)
    return None


def _measured_s(
    charges: list[Charge],
    observations: Observations,
    *,
    claims: Claims,
    host: Estimate,
    sample_s: float,
) -> float:
    """Return the CPU time that measurements account for, if each sample stands for `sample_s`."""
    in_samples = charges
    if observations.program.has_host_code:
        # No cause claims such a program's samples, so only those that the priced events cannot have
        # taken even at their highest cost are known to be its own work.
        in_samples = [replace(charge, cpu=Estimate.exact(charge.cpu.high)) for charge in charges]
    weights = inside.unpriced_samples(in_samples, observations, claims)
    own_s = sample_s * sum(weight for row, weight in weights.items() if claims[row] == OWN_TIME)
    native_runs = observations.runs.native
    native = mean_of(native_runs, "cpu_s") or mean_of(native_runs, "wall_s")
    # The program's own work is best known from a run without an enclave, if both did all of it.
    work_s = native.low if native and not observations.program.unfinished else own_s + host.low
    # Without store bypass that work takes longer, as far as the samples bear it out.
    slower_s = observations.ssbd.cost.low
    if observations.stacks.time:
        slower_s = min(slower_s, max(own_s + host.low - work_s, 0))
    work_s += slower_s
    # A unit cost that was measured by ticks has their chance error, which must not squeeze the others.
    charged_s = sum(
        charge.cpu.value if charge.count is None else charge.cpu.low
        for charge in charges
        if charge.basis == "measured"
    )
    return charged_s + sample_s * sum(weights.values()) - own_s + work_s


def without_retries(
    uses: list[Use], observations: Observations, *, claims: Claims, host: Estimate
) -> list[Use]:
    """Where page faults cannot all have been reloads, count only those that there was time for.

    This comes before `fit`, which would take the excess from every priced cause alike.
    """
    faults = next((use for use in uses if use.may_hold_retries), None)
    available = _available_cpu(observations)
    if not faults or not available:
        return uses
    costs = observations.costs
    charges = price(uses, costs)
    others = [charge for charge in charges if charge.account != faults.account]
    period_s = observations.stacks.period_s
    room_s = (
        available.value
        - _measured_s(charges, observations, claims=claims, host=host, sample_s=period_s)
        - sum(charge.cpu.value for charge in others if charge.basis == "calibrated")
        # A published cost may be too high here, and the reloads must not pay for that.
        - sum(charge.cpu.low for charge in others if charge.basis == "published")
    )
    if room_s >= _SMALLEST_FITTING_SCALE * faults.count.value * costs[faults.cost].seconds.value:
        return uses
    reloads = retries.leave_out(faults, room_s, costs)
    return [reloads if use is faults else use for use in uses]


def fit(
    charges: list[Charge],
    observations: Observations,
    *,
    claims: Claims,
    host: Estimate,
    trust_samples: bool,
) -> tuple[list[Charge], Check | None]:
    """Return the charges, with the estimated ones shrunk to fit, and a check that says how they fit.

    The samples are given the least time that they can stand for, or with `trust_samples` all of it.
    """
    available = _available_cpu(observations)
    estimated = [charge for charge in charges if charge.basis != "measured"]
    estimated_s = sum(charge.cpu.value for charge in estimated)
    if not available or not estimated_s:
        return charges, None
    largest = max(estimated, key=lambda charge: charge.cpu.value)

    if trust_samples:
        sample_s = inside.seconds_per_sample(observations).value
    elif largest.basis == "published" and largest.cpu.value > estimated_s / 2:
        # Another machine's cost deserves less benefit of the doubt than this machine's samples.
        sample_s = observations.stacks.period_s
    else:
        sample_s = observations.stacks.period_s * inside.LOWEST_TIMED_TO_SAMPLED
    measured_s = _measured_s(charges, observations, claims=claims, host=host, sample_s=sample_s)
    room_s = max(available.value - measured_s, 0)

    subject = f"The {largest.basis} costs"
    figures = f"they come to {format_time(estimated_s)} where {format_time(room_s)} was measured"
    if estimated_s <= room_s:
        return charges, Check(id=_CHECK_ID, passed=True, text=f"{subject} fit: {figures}.")

    scale = room_s / estimated_s
    fitted = [
        charge if charge.basis == "measured" else _shrunk(charge, scale=scale, room_s=room_s)
        for charge in charges
    ]
    if scale >= _SMALLEST_FITTING_SCALE or estimated_s - room_s < _NOISE_SHARE * available.value:
        text = f"{subject} nearly fit: {figures}, and were clipped."
        return fitted, Check(id=_CHECK_ID, passed=True, text=text)
    command = "sgxprof calibrate" if observations.program.is_gramine else "sgxprof calibrate --sdk"
    text = f"{subject} do not fit this machine: {figures}, and were clipped. Run `{command}`."
    return fitted, Check(id=_CHECK_ID, passed=False, text=text)


def _shrunk(charge: Charge, *, scale: float, room_s: float) -> Charge:
    """Scale a charge down. Its upper end stays, since it alone might have taken all the room."""
    value_s = charge.cpu.value * scale
    cpu = Estimate(
        low=min(charge.cpu.low * scale, value_s),
        value=value_s,
        high=max(min(charge.cpu.high, room_s), value_s),
    )
    evidence = charge.evidence
    if scale < _SMALLEST_FITTING_SCALE:
        evidence += ", clipped"
    return replace(charge, cpu=cpu, evidence=evidence)
