"""Evicted pages that have to be loaded into the EPC again."""

from collections.abc import Iterator

from ..observations import paging
from ..observations.observed import Observations
from ..observations.uses import Account, Claims, Use, by_count
from ..result import Unjudged
from .cause import CauseDefinition

ID = "epc_paging"
RELOADS = Account(ID, "reloads")


def uses(seen: Observations, claims: Claims) -> Iterator[Use]:
    judged = paging.judge(seen)
    if judged and judged.reloads and judged.reloads.value:
        rows = [r for r in seen.stacks.time if r.stack.phase != "startup" and not r.in_handler]
        text = f"{{count}} x {{cost}}; {judged.reason}"
        yield Use(
            RELOADS,
            "epc_reload",
            judged.reloads,
            by_count(rows),
            text=text,
            was_sampled=True,
            may_hold_retries=not judged.is_counted,
        )


def unjudged(seen: Observations) -> Unjudged | None:
    judged, epc_bytes, size_bytes = (
        paging.judge(seen),
        seen.machine.epc_bytes,
        seen.enclave.size_bytes,
    )
    fits = epc_bytes and size_bytes and size_bytes <= epc_bytes
    if (judged and judged.reloads) or (fits and not judged):
        return None
    hint = "the enclave is larger than the EPC" if epc_bytes and size_bytes and not fits else None
    return seen.unjudged(ID, hint, {} if epc_bytes else {"--epc": "SIZE"})


CAUSE = CauseDefinition(ID, uses=uses, unjudged=unjudged)
