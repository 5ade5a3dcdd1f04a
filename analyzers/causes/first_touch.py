"""The first fault on each page of the enclave, and the zeroing of fresh memory."""

from collections.abc import Iterator

from ..observations import paging, samples
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..observations.uses import Account, Claims, Use, by_count
from ..result import Unjudged
from .cause import CauseDefinition

ID = "first_touch"
FAULTS = Account(ID, "faults")
ZEROING = Account(ID, "zeroing")


def spread(seen: Observations, claims: Claims, pages: Use) -> Iterator[Use]:
    """Fresh pages are touched where they are zeroed, so their faults go to whatever asked."""
    own, groups = pages.account, dict[Account, list[Samples]]()
    for row in seen.stacks.time:
        account = own if claims[row].cause == own.cause else claims[row]
        if row.has(Tag.ZEROING) or (seen.enclave.edmm and account == own):
            groups.setdefault(account, []).append(row)
    everywhere = sum(map(samples.count, groups.values()))
    for account, rows in (groups or {own: []}).items():
        count = pages.count * (samples.count(rows) / everywhere if everywhere else 1)
        yield Use(account, pages.cost, count, by_count(rows), was_sampled=True)


def claim(row: Samples, seen: Observations) -> Account | None:
    return ZEROING if row.has(Tag.ZEROING) else None


def uses(seen: Observations, claims: Claims) -> Iterator[Use]:
    if (judged := paging.judge(seen)) and not seen.enclave.edmm:
        # An enclave that is larger than the EPC has had pages evicted before it first touches them.
        epc_bytes, slower = seen.machine.epc_bytes, "first_touch_beyond_epc"
        beyond = epc_bytes and (seen.enclave.size_bytes or 0) > epc_bytes and slower in seen.costs
        yield from spread(
            seen, claims, Use(FAULTS, slower if beyond else "first_touch", judged.touches)
        )


def unjudged(seen: Observations) -> Unjudged | None:
    return None if seen.enclave.edmm or paging.judge(seen) else seen.unjudged(ID)


CAUSE = CauseDefinition(ID, claim=claim, uses=uses, unjudged=unjudged)
