"""Sizes the overhead of reloading enclave pages that the kernel had evicted.

Enclaves live in the EPC, a limited part of the RAM. When it is full, the kernel encrypts pages and
moves them out, and the next access to such a page has to wait until it is loaded again.
"""

from collections.abc import Iterator

from ..observations import paging
from ..observations.observed import Observations
from ..observations.uses import Account, Claims, Use, by_count
from ..result import Unjudged
from .cause import CauseDefinition

ID = "epc_paging"
# The parts of this cause, to which stacks and counted events are charged.
RELOADS = Account(ID, "reloads")


def uses(observations: Observations, claims: Claims) -> Iterator[Use]:
    """Count the reloads. They are spread over the stacks that ran after start-up."""
    faults = paging.judge(observations)
    if not (faults and faults.reloads and faults.reloads.value):
        return
    rows = [
        row
        for row in observations.stacks.time
        if row.stack.phase != "startup" and not row.in_handler
    ]
    yield Use(
        account=RELOADS,
        cost="epc_reload",
        count=faults.reloads,
        rows=by_count(rows),
        text="{count} x {cost}; " + faults.reason,
        was_sampled=True,
        may_hold_retries=not faults.is_counted,
    )


def unjudged(observations: Observations) -> Unjudged | None:
    """Report the cause as not sized unless the page faults, or the enclave's size, settle it."""
    faults = paging.judge(observations)
    if faults and faults.reloads is not None:
        return None
    epc_bytes = observations.machine.epc_bytes
    size_bytes = observations.enclave.size_bytes
    if not epc_bytes:
        return observations.unjudged(ID, options={"--epc": "SIZE"})
    if size_bytes and size_bytes > epc_bytes:
        return observations.unjudged(ID, hint="the enclave is larger than the EPC")
    if size_bytes and not faults:
        # The enclave fits, and no count of faults speaks against that.
        return None
    return observations.unjudged(ID)


CAUSE = CauseDefinition(id=ID, uses=uses, unjudged=unjudged)
