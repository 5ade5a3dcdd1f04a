"""Sizes the overhead of adding pages to a running enclave, and of removing them.

SGX calls this EDMM, for enclave dynamic memory management. Without it, all pages are added when the
enclave is built.
"""

from collections.abc import Iterator

from ...core.statistics import Estimate
from ...core.units import PAGE_BYTES
from ..observations import paging
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..observations.uses import Account, Claims, Use, by_count
from ..result import Unjudged
from . import first_touch
from .cause import CauseDefinition

ID = "edmm"
# The parts of this cause, to which stacks and counted events are charged.
PAGES = Account(ID, "pages")
OTHER = Account(ID, "other")


def claim(row: Samples, observations: Observations) -> Account | None:
    """Claim the stacks that add pages, zero them, or handle the fault that asks for one."""
    if not observations.enclave.edmm:
        return None
    return PAGES if row.has(Tag.EDMM | Tag.ZEROING) or row.stack.trap == "other" else None


def uses(observations: Observations, claims: Claims) -> Iterator[Use]:
    """Count the pages that were added, by their first touches, and those that were removed."""
    faults = paging.judge(observations)
    if not (faults and observations.enclave.edmm):
        return
    yield from first_touch.divide_among_causes(
        observations, claims, account=PAGES, cost="edmm_page", pages=faults.touches
    )
    peaks = observations.enclave.peaks
    if peaks and "edmm_remove" in observations.costs:
        # Whatever was added beyond the peak of memory in use must also have been removed.
        removed = (faults.touches - Estimate.exact(sum(peaks) / PAGE_BYTES)).clipped()
        rows = by_count([row for row in observations.stacks.time if claims[row].cause == ID])
        yield Use(account=PAGES, cost="edmm_remove", count=removed, rows=rows, was_sampled=True)


def unjudged(observations: Observations) -> Unjudged | None:
    """Report the cause as not sized if EDMM is on and the page faults are unknown."""
    if observations.enclave.edmm and not paging.judge(observations):
        return observations.unjudged(ID)
    return None


CAUSE = CauseDefinition(id=ID, claim=claim, uses=uses, unjudged=unjudged)
