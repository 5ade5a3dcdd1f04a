"""The rest of the runtime's own code, and its locks."""

from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..observations.uses import Account
from .cause import CauseDefinition

ID = "libos"
THREADS = Account(ID, "threads")
POINTER_CHECKS = Account(ID, "pointer_checks")
LOCKS = Account(ID, "locks")
OTHER = Account(ID, "other", "the rest of Gramine")


def claim(row: Samples, seen: Observations) -> Account | None:
    if row.has(Tag.THREADS):
        return THREADS
    if row.crossing or not row.in_runtime or row.stack.by_trap:
        return None
    if row.has(Tag.POINTER_CHECKS):
        return POINTER_CHECKS
    return LOCKS if row.has(Tag.LOCK) else OTHER


CAUSE = CauseDefinition(ID, claim=claim)
