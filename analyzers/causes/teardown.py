"""Sizes the overhead of ending: the kernel removes each page of an enclave, used or not.

That lies between the enclave's last OCALL (a call out of it) and the end of its process. The kernel
may also put the work off until after that, and then nobody waits for it. So a run on SGX is never
charged by the enclave's size, but only with what was measured. A forecast goes by the size.
"""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from ...core.statistics import ZERO, Estimate
from ...core.units import GIB, format_size, format_time
from ..observations.observed import Observations
from ..observations.runs import mean_of
from ..observations.uses import Account, Charge, Claims, Use
from ..result import Unjudged
from . import startup
from .cause import CauseDefinition

ID = "teardown"
# An account is a part of a cause, to which counted events are charged. This cause has only one.
REMOVING = Account(ID, "removing")

# A native process pays for its pages too, as they are freed. On one virtual machine that took
# 0.09 s for each GiB of small pages. Huge pages take next to nothing, and the upper end is assumed.
_NATIVE_FREEING_S_PER_GIB = Estimate(0, 0.09, 0.2)
# Less than this is not worth a word in the evidence.
_NOTABLE_S = 0.005


def _native_exit(observations: Observations) -> Estimate:
    """Estimate what the native process spends on giving its memory back, which is system time."""
    resident = mean_of(observations.runs.native, "max_rss_bytes")
    system = mean_of(observations.runs.native, "system_s")
    if not resident or not system:
        return ZERO
    return (_NATIVE_FREEING_S_PER_GIB * (resident.value / GIB)).clipped(high=system.value)


def uses(observations: Observations, claims: Claims) -> Iterator[Use]:
    """Charge the time for which the timed runs waited, less that of the native program's exit."""
    teardowns = [run.teardown for run in observations.runs.sgx if run.teardown]
    if not teardowns:
        return
    waits_s = [teardown.waited_s for teardown in teardowns]
    waited = Estimate(min(waits_s), median(waits_s), max(waits_s))
    text = f"{format_time(waited.value)} from the last OCALL to the end of the process"

    native = _native_exit(observations)
    if native.value >= _NOTABLE_S:
        text += f", less about {format_time(native.value)} natively"
    overlapped_s = median(teardown.overlapped_s for teardown in teardowns)
    if overlapped_s >= _NOTABLE_S:
        text += f"; {format_time(overlapped_s)} more went on beside other enclaves' work"
        if (observations.machine.cores or 1) <= (observations.program.threads or 1):
            # No core was free for it, so it may have held that work up.
            waited += Estimate(0, 0, overlapped_s)
    yield Use(account=REMOVING, cost="", count=(waited - native).clipped(), text=text)


def _removed_bytes(observations: Observations) -> int | None:
    """Return the memory that the first enclave has when it ends, at most."""
    enclave = observations.enclave
    return enclave.peak_bytes if enclave.edmm else enclave.size_bytes


def by_size(observations: Observations) -> Iterator[Use]:
    """Count the GiB that a forecast's first enclave gives back. Nobody waits for a child's."""
    removed_bytes = _removed_bytes(observations)
    if removed_bytes and not observations.program.in_load:
        yield Use(
            account=REMOVING,
            cost="teardown_gib",
            count=Estimate.exact(removed_bytes / GIB),
            text=f"{format_size(removed_bytes)} to remove, each GiB at {{cost}}",
            # `calibrate` times whole runs of two sizes, so its cost of building has the teardown.
            within="build_gib",
        )


def adjust(charges: list[Charge], observations: Observations) -> list[Charge]:
    """Take a forecast's teardown out of its building, whose published times are of whole runs."""
    predicted = [c.cpu for c in charges if c.account == REMOVING and c.basis != "measured"]
    if not predicted:
        return charges
    removing = predicted[0]

    def without_teardown(charge: Charge) -> Charge:
        # Each end is taken from the same end, so that the range of the two together stays the same.
        rest = Estimate.spanning(
            charge.cpu.value - removing.value,
            charge.cpu.low - removing.low,
            charge.cpu.high - removing.high,
        )
        return replace(charge, cpu=rest.clipped(), evidence=f"{charge.evidence}, less teardown")

    return [without_teardown(c) if c.account == startup.BUILDING else c for c in charges]


def unjudged(observations: Observations) -> Unjudged | None:
    """Report the cause as not sized if it lies within the runs' time, and was not measured."""
    runs = observations.runs.sgx
    # The time of a server's load, or of a run that was stopped, ends before any teardown.
    if observations.program.in_load or (runs and all(run.stopped for run in runs)):
        return None
    if any(run.teardown for run in runs):
        return None
    return observations.unjudged(ID)


CAUSE = CauseDefinition(id=ID, uses=uses, unjudged=unjudged, adjust=adjust)
