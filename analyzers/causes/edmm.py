"""Pages added to and removed from the enclave while it runs."""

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
PAGES = Account(ID, "pages")
OTHER = Account(ID, "other")


def claim(row: Samples, seen: Observations) -> Account | None:
    adding = seen.enclave.edmm and (row.has(Tag.EDMM | Tag.ZEROING) or row.stack.trap == "other")
    return PAGES if adding else None


def uses(seen: Observations, claims: Claims) -> Iterator[Use]:
    judged, peaks = paging.judge(seen), seen.enclave.peaks
    if judged and seen.enclave.edmm:
        yield from first_touch.spread(seen, claims, Use(PAGES, "edmm_page", judged.touches))
        removed = (judged.touches - Estimate.exact(sum(peaks) / PAGE_BYTES)).clipped()
        if peaks and "edmm_remove" in seen.costs:
            rows = by_count([row for row in seen.stacks.time if claims[row].cause == ID])
            yield Use(PAGES, "edmm_remove", removed, rows, was_sampled=True)


def unjudged(seen: Observations) -> Unjudged | None:
    return seen.unjudged(ID) if seen.enclave.edmm and not paging.judge(seen) else None


CAUSE = CauseDefinition(ID, claim=claim, uses=uses, unjudged=unjudged)
