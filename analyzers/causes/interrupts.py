"""Timer ticks, each of which throws a thread out of the enclave."""

from collections.abc import Iterable

from ...core.statistics import Estimate
from ..evidence import Evidence
from ..pricing import Charge, Claims, priced
from ..result import Unjudged
from ..samples import Samples

ID = "interrupts"


def claim(row: Samples, evidence: Evidence) -> str | None:
    return None


def price(evidence: Evidence, claims: Claims) -> Iterable[Charge]:
    if evidence.cpu:
        tally, ticks = evidence.tally, evidence.cpu.value / evidence.tick_s
        if tally.aex is not None:
            ticks = min(ticks, max(tally.aex - tally.signals, 0))
        yield priced(ID, "ticks", Estimate.exact(ticks), "timer tick", evidence.costs["aex"])


def unjudged(evidence: Evidence) -> Unjudged | None:
    return None if evidence.cpu else Unjudged(ID, evidence.record_command())
