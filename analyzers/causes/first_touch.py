"""Sizes the overhead of fresh memory in an enclave.

Each page faults when it is first touched, and the runtime zeroes all the memory that it hands out.
"""

from collections.abc import Iterator

from ...core.statistics import Estimate
from ..observations import paging, samples
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..observations.uses import Account, Claims, Use, by_count
from ..result import Unjudged
from .cause import CauseDefinition

ID = "first_touch"
# The parts of this cause, to which stacks and counted events are charged.
FAULTS = Account(ID, "faults")
ZEROING = Account(ID, "zeroing")


def divide_among_causes(
    observations: Observations, claims: Claims, *, account: Account, cost: str, pages: Estimate
) -> Iterator[Use]:
    """Charge the faults on fresh pages to whichever causes asked for the memory.

    A page is first touched where it is zeroed, so the pages are divided by the samples in zeroing.
    Those that no other cause asked for go to `account`. `cost` names the unit cost of one page.
    """
    rows_by_account: dict[Account, list[Samples]] = {}
    for row in observations.stacks.time:
        payer = account if claims[row].cause == account.cause else claims[row]
        # Where pages are added on demand (EDMM), the code that adds them counts as well.
        if row.has(Tag.ZEROING) or (observations.enclave.edmm and payer == account):
            rows_by_account.setdefault(payer, []).append(row)
    if not rows_by_account:
        rows_by_account[account] = []
    all_samples = sum(samples.count(rows) for rows in rows_by_account.values())
    for payer, rows in rows_by_account.items():
        share = samples.count(rows) / all_samples if all_samples else 1
        yield Use(
            account=payer, cost=cost, count=pages * share, rows=by_count(rows), was_sampled=True
        )


def claim(row: Samples, observations: Observations) -> Account | None:
    """Claim the stacks that zero memory."""
    return ZEROING if row.has(Tag.ZEROING) else None


def uses(observations: Observations, claims: Claims) -> Iterator[Use]:
    """Count the first touches. With EDMM they are added pages, which edmm.py counts."""
    faults = paging.judge(observations)
    if not faults or observations.enclave.edmm:
        return
    # An enclave that exceeds the EPC, the memory that holds enclaves, has had pages evicted before it
    # first touches them, so that each touch costs more.
    epc_bytes = observations.machine.epc_bytes
    exceeds_epc = epc_bytes and (observations.enclave.size_bytes or 0) > epc_bytes
    cost = "first_touch"
    if exceeds_epc and "first_touch_beyond_epc" in observations.costs:
        cost = "first_touch_beyond_epc"
    yield from divide_among_causes(
        observations, claims, account=FAULTS, cost=cost, pages=faults.touches
    )


def unjudged(observations: Observations) -> Unjudged | None:
    """Report the cause as not sized if it applies and the page faults are unknown."""
    if observations.enclave.edmm or paging.judge(observations):
        return None
    return observations.unjudged(ID)


CAUSE = CauseDefinition(id=ID, claim=claim, uses=uses, unjudged=unjudged)
