"""Timer ticks, each of which throws a thread out of the enclave."""

from collections.abc import Iterator

from ...core.statistics import Estimate
from ..observations.observed import Observations
from ..observations.uses import Account, Claims, Use
from ..result import Unjudged
from .cause import CauseDefinition

ID = "interrupts"
TICKS = Account(ID, "ticks")


def uses(seen: Observations, claims: Claims) -> Iterator[Use]:
    if seen.cpu_use.interruptible:
        tally, ticks = seen.tally, seen.cpu_use.interruptible.value / seen.tick_s
        if tally.aex is not None:
            ticks = min(ticks, max(tally.aex - tally.signals, 0))
        yield Use(TICKS, "aex", Estimate.exact(ticks))


def unjudged(seen: Observations) -> Unjudged | None:
    return None if seen.cpu_use.interruptible else seen.unjudged(ID)


CAUSE = CauseDefinition(ID, uses=uses, unjudged=unjudged)
