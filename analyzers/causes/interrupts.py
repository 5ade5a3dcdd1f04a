"""Sizes the overhead of interrupts: the kernel's timer ticks, and those of devices and other cores.

Each throws a running thread out of the enclave, which SGX calls an asynchronous exit (AEX). Traps
and page faults are AEXs too, and belong to other causes. Nothing counts the interrupts of devices
and of other cores (IPIs) by themselves, so they are what is left of a run's AEXs.
"""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from ...core.facts import Run
from ...core.statistics import Estimate
from ..observations.faults import excludes_building
from ..observations.observed import Observations, sum_of
from ..observations.uses import Account, Charge, Claims, Use, by_count
from ..result import Unjudged
from .cause import CauseDefinition

ID = "interrupts"
# The parts of this cause, to which counted events are charged.
TICKS = Account(ID, "ticks")
OTHERS = Account(ID, "devices_and_ipis")

# perf reads up to seven counters 20 times a second, and interrupts each running thread for each.
_PERF_READINGS_PER_S = 7 * 20
# The kernel's count of faults and the runtime's count of AEXs do not cover quite the same time. A
# remainder within this share of the faults may come from that alone.
_FAULT_NOISE_SHARE = 0.05


def _others_in_run(run: Run, observations: Observations) -> Estimate | None:
    """Return the AEXs of one run that nothing else explains, if it has all the counts for that.

    The counts must be of the same run, since the page faults differ much from one run to the next.
    """
    aex = sum_of(run.log.counters, "aex")
    traps = sum_of(run.log.counters, "sync_signals")
    faults = observations.faults([run]) if excludes_building(run) else None
    if aex is None or traps is None or not faults or run.cpu_s is None:
        return None
    signals = traps + (sum_of(run.log.counters, "async_signals") or 0)
    ticks = run.cpu_s / observations.tick_s

    # sgxprof's own ticks cause no AEX where they come with the kernel's, and otherwise one each.
    own = run.probe.whole.ticks.inside if run.probe else 0
    own_aex = own + (_PERF_READINGS_PER_S * run.cpu_s if run.by_perf else 0)
    others = Estimate.exact(aex - signals - ticks) - faults - Estimate(0, own_aex, own_aex)
    if others.low <= _FAULT_NOISE_SHARE * faults.value:
        return Estimate.exact(0)
    return others


def _others(observations: Observations) -> Iterator[Use]:
    by_run = [_others_in_run(run, observations) for run in observations.runs.sgx]
    counts = [count for count in by_run if count]
    if not counts or not (typical := median(count.value for count in counts)):
        return
    # They strike wherever a thread runs, so their time is among the samples of all stacks alike.
    yield Use(
        account=OTHERS,
        cost="aex",
        count=Estimate(
            low=min(count.low for count in counts),
            value=typical,
            high=max(count.high for count in counts),
        ),
        rows=by_count(observations.stacks.time),
        noun="other interrupt",
        text="{count} (devices, IPIs) x {cost}",
        was_sampled=True,
    )


def uses(observations: Observations, claims: Claims) -> Iterator[Use]:
    """Count the ticks by the CPU time, but no more than the AEXs that signals do not explain.

    A `Use` is a count of events with the name of their unit cost. Interrupts belong to no stack, so
    the `claims`, which are the stacks that each cause has taken, play no part.
    """
    cpu = observations.cpu_use.interruptible
    if not cpu:
        return
    tally = observations.tally
    ticks = cpu.value / observations.tick_s
    if tally.aex is not None:
        ticks = min(ticks, max(tally.aex - tally.signals, 0))
    yield Use(account=TICKS, cost="aex", count=Estimate.exact(ticks))
    yield from _others(observations)


def adjust(charges: list[Charge], observations: Observations) -> list[Charge]:
    """Blame no function for the interrupts that happened to strike it."""
    return [replace(charge, rows=()) if charge.account == OTHERS else charge for charge in charges]


def unjudged(observations: Observations) -> Unjudged | None:
    """Report the cause as not sized if the CPU time is unknown."""
    return None if observations.cpu_use.interruptible else observations.unjudged(ID)


CAUSE = CauseDefinition(id=ID, uses=uses, unjudged=unjudged, adjust=adjust)
