"""Recognises the time in the runtime's own code that no more specific cause has claimed.

Gramine is a library operating system (LibOS): it serves the program's system calls inside the enclave.
"""

from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..observations.uses import Account
from .cause import CauseDefinition

ID = "libos"
# The parts of this cause, to which stacks and counted events are charged.
THREADS = Account(ID, "threads")
POINTER_CHECKS = Account(ID, "pointer_checks")
LOCKS = Account(ID, "locks")
OTHER = Account(ID, "other", title="the rest of Gramine")


def claim(row: Samples, observations: Observations) -> Account | None:
    """Return the part of this cause that the stack belongs to, or None if it belongs to none."""
    if row.has(Tag.THREADS):
        return THREADS
    # Leaving the enclave and trapping are priced by their counts, under other causes.
    if row.crossing or not row.in_runtime or row.stack.by_trap:
        return None
    if row.has(Tag.POINTER_CHECKS):
        return POINTER_CHECKS
    return LOCKS if row.has(Tag.LOCK) else OTHER


CAUSE = CauseDefinition(id=ID, claim=claim)
