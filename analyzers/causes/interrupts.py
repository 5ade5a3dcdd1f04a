"""Sizes the overhead of the kernel's timer ticks.

Each tick throws a running thread out of the enclave, which SGX calls an asynchronous exit (AEX).
"""

from collections.abc import Iterator

from ...core.statistics import Estimate
from ..observations.observed import Observations
from ..observations.uses import Account, Claims, Use
from ..result import Unjudged
from .cause import CauseDefinition

ID = "interrupts"
# An account is a part of a cause, to which counted events are charged. This cause has only one.
TICKS = Account(ID, "ticks")


def uses(observations: Observations, claims: Claims) -> Iterator[Use]:
    """Count the ticks by the CPU time, but no more than the AEXs that signals do not explain.

    A `Use` is a count of events with the name of their unit cost. Ticks belong to no stack, so the
    `claims`, which are the stacks that each cause has taken, play no part.
    """
    cpu = observations.cpu_use.interruptible
    if not cpu:
        return
    tally = observations.tally
    ticks = cpu.value / observations.tick_s
    if tally.aex is not None:
        ticks = min(ticks, max(tally.aex - tally.signals, 0))
    yield Use(account=TICKS, cost="aex", count=Estimate.exact(ticks))


def unjudged(observations: Observations) -> Unjudged | None:
    """Report the cause as not sized if the CPU time is unknown."""
    return None if observations.cpu_use.interruptible else observations.unjudged(ID)


CAUSE = CauseDefinition(id=ID, uses=uses, unjudged=unjudged)
