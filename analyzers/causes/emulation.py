"""Instructions that are illegal in an enclave, and that the runtime traps and emulates."""

from collections.abc import Iterator

from ...core.statistics import Estimate
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.uses import Account, Claims, Use, by_count
from ..result import Unjudged
from . import edmm
from .cause import CauseDefinition

ID = "emulation"
CPUID = Account(ID, "cpuid")
RDTSC = Account(ID, "rdtsc")
SYSCALL = Account(ID, "syscall")
OTHER = Account(ID, "other")
UNKNOWN = Account(ID, "unknown")
BY_TRAP = {account.part: account for account in (CPUID, RDTSC, SYSCALL, OTHER, UNKNOWN)}


def claim(row: Samples, seen: Observations) -> Account | None:
    # What a raw system call goes on to do would be done without the trap too.
    return BY_TRAP[row.stack.trap or "other"] if row.in_handler and not row.stack.by_trap else None


def uses(seen: Observations, claims: Claims) -> Iterator[Use]:
    for kind, count in seen.tally.traps_by_kind.items():
        known = seen.stacks.traps or seen.stacks.time
        rows = [row for row in known if row.stack.by_trap and row.stack.trap == kind]
        if kind == "unknown":  # only samples that found a thread in the handler can name one
            rows = [row for row in known if row.in_handler]
        # Every signal that the host handles is counted as a trap from outside.
        traps = Estimate(0 if seen.tally.source == "host" else count, count, count)
        # With EDMM, a page that is added on first use announces itself by a trap.
        account = edmm.OTHER if kind == "other" and seen.enclave.edmm else BY_TRAP[kind]
        yield Use(account, f"trap_{kind}", traps, by_count(rows), was_sampled=kind != "unknown")


def unjudged(seen: Observations) -> Unjudged | None:
    return seen.unjudged(ID) if seen.tally.traps is None and not seen.tally.traps_by_kind else None


CAUSE = CauseDefinition(ID, claim=claim, uses=uses, unjudged=unjudged)
