"""Child enclaves: building each, exchanging keys, and copying the parent's memory."""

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
BUILDING = Account(ID, "building")
KEY_EXCHANGE = Account(ID, "key_exchange")
COPYING = Account(ID, "copying")
LOADING = Account(ID, "loading")
HASHING = Account(ID, "hashing")


def claim(row: Samples, seen: Observations) -> Account | None:
    if row.has(Tag.KEY_EXCHANGE | Tag.FORKING):
        return KEY_EXCHANGE if row.has(Tag.KEY_EXCHANGE) else COPYING
    if not row.in_child:
        return None
    starting = row.stack.phase == "startup" or startup.is_loading(row) or row.has(Tag.BOOTING)
    return LOADING if starting else None


def uses(seen: Observations, claims: Claims) -> Iterator[Use]:
    if not (children := seen.program.children):
        return
    known = (*seen.stacks.calls, *(row for use in seen.findings.uses for row, _ in use.rows))
    forks = by_count([row for row in known if row.ocall == "create_process"])
    if seconds := seen.enclave.building_children:
        text = f"{counted(children, 'child enclave')}, built in {format_time(seconds.value / children)} each"
        yield Use(BUILDING, "", seconds, forks, text=text)
    else:
        yield from startup.building(seen, children, BUILDING, forks)
    if not seen.stacks.time and "fork" in seen.costs:
        yield Use(COPYING, "fork", Estimate.exact(children))


def unjudged(seen: Observations) -> Unjudged | None:
    sized = seen.enclave.building_children or seen.enclave.size_bytes or not seen.program.children
    return None if seen.tally.processes and sized else seen.unjudged(ID)


CAUSE = CauseDefinition(ID, claim=claim, uses=uses, unjudged=unjudged)
