"""Sizes the overhead of instructions that are illegal in an enclave, such as CPUID and SYSCALL.

Each of them traps: the CPU leaves the enclave, and the runtime's handler emulates the instruction.
"""

from collections.abc import Iterator

from ...core.statistics import Estimate
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.uses import Account, Claims, Use, by_count
from ..result import Unjudged
from . import edmm
from .cause import CauseDefinition

ID = "emulation"
# The parts of this cause, to which stacks and counted events are charged.
CPUID = Account(ID, "cpuid")
RDTSC = Account(ID, "rdtsc")
SYSCALL = Account(ID, "syscall")
OTHER = Account(ID, "other")
UNKNOWN = Account(ID, "unknown")
BY_TRAP = {account.part: account for account in (CPUID, RDTSC, SYSCALL, OTHER, UNKNOWN)}


def claim(row: Samples, observations: Observations) -> Account | None:
    """Claim the stacks in the handler, by the instruction that trapped."""
    # What a raw system call goes on to do would be done without the trap too.
    if row.in_handler and not row.stack.by_trap:
        return BY_TRAP[row.stack.trap or "other"]
    return None


def uses(observations: Observations, claims: Claims) -> Iterator[Use]:
    """Count the traps of each kind, with the stacks at which they happened."""
    stacks = observations.stacks.traps or observations.stacks.time
    for kind, count in observations.tally.traps_by_kind.items():
        if kind == "unknown":
            # Only the samples that found a thread in the handler can name a function.
            rows = [row for row in stacks if row.in_handler]
        else:
            rows = [row for row in stacks if row.stack.by_trap and row.stack.trap == kind]
        # From the host, every signal looks like a trap, so there may have been none.
        fewest = 0 if observations.tally.source == "host" else count
        # Where pages are added on first use (EDMM), each announces itself by a trap.
        account = edmm.OTHER if kind == "other" and observations.enclave.edmm else BY_TRAP[kind]
        yield Use(
            account=account,
            cost=f"trap_{kind}",
            count=Estimate(fewest, count, count),
            rows=by_count(rows),
            was_sampled=kind != "unknown",
        )


def unjudged(observations: Observations) -> Unjudged | None:
    """Report the cause as not sized if no traps were counted."""
    tally = observations.tally
    return observations.unjudged(ID) if tally.traps is None and not tally.traps_by_kind else None


CAUSE = CauseDefinition(id=ID, claim=claim, uses=uses, unjudged=unjudged)
