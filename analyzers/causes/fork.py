"""Sizes the overhead of forking in an enclave.

Each child needs an enclave of its own. The runtime builds it, exchanges keys with it, and sends it an
encrypted copy of the parent's memory.
"""

from collections.abc import Iterator

from ...core.statistics import Estimate
from ...core.units import counted, format_time
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..observations.uses import Account, Claims, Use, by_count
from ..result import Unjudged
from . import startup
from .cause import CauseDefinition

ID = "fork"
# The parts of this cause, to which stacks and counted events are charged.
BUILDING = Account(ID, "building")
EVICTING = Account(ID, "evicting")
KEY_EXCHANGE = Account(ID, "key_exchange")
COPYING = Account(ID, "copying")
LOADING = Account(ID, "loading")
HASHING = Account(ID, "hashing")


def claim(row: Samples, observations: Observations) -> Account | None:
    """Claim the stacks of the fork itself, and those of a child that is still starting."""
    if row.has(Tag.KEY_EXCHANGE):
        return KEY_EXCHANGE
    if row.has(Tag.FORKING):
        return COPYING
    if not row.in_child:
        return None
    is_starting = row.stack.phase == "startup" or startup.is_loading(row) or row.has(Tag.BOOTING)
    return LOADING if is_starting else None


def uses(observations: Observations, claims: Claims) -> Iterator[Use]:
    """Count the building of the children and, where no samples show it, the rest of each fork."""
    children = observations.program.children
    if not children:
        return
    rows = list(observations.stacks.calls)
    for use in observations.findings.uses:
        rows.extend(row for row, _ in use.rows)
    forking_rows = by_count([row for row in rows if row.ocall == "create_process"])
    if seconds := observations.enclave.building_children:
        each = format_time(seconds.value / children)
        text = f"{counted(children, 'child enclave')}, built in {each} each"
        yield Use(account=BUILDING, cost="", count=seconds, rows=forking_rows, text=text)
    else:
        yield from startup.building_by_size(
            observations, enclaves=children, account=BUILDING, rows=forking_rows
        )
        yield from startup.evicting_by_size(
            observations, enclaves=children, account=EVICTING, rows=forking_rows
        )
    if not observations.stacks.time and "fork" in observations.costs:
        yield Use(account=COPYING, cost="fork", count=Estimate.exact(children))


def unjudged(observations: Observations) -> Unjudged | None:
    """Report the cause as not sized if the number of children, or their cost, is unknown."""
    enclave = observations.enclave
    can_price = enclave.building_children or enclave.size_bytes or not observations.program.children
    return None if observations.tally.processes and can_price else observations.unjudged(ID)


CAUSE = CauseDefinition(id=ID, claim=claim, uses=uses, unjudged=unjudged)
