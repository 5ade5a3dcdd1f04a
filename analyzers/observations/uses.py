"""Defines the bookkeeping types with which overhead is attributed to its causes.

An `Account` is one part of one cause, such as the hashing during start-up. A `Use` says that an
account had so many events of a kind that has a unit cost. A `Charge` is the seconds that an account
is found to have taken, whether by pricing a use or by measuring.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from ...core.costs import Basis
from ...core.statistics import Estimate
from .samples import Samples

# Call stacks, each with its weight relative to the others.
Weighted = Sequence[tuple[Samples, float]]


class Account(NamedTuple):
    """One part of one cause of overhead."""

    cause: str
    part: str
    # The words for it in a sentence, where the part's name would not do.
    title: str = ""
    # Whether its calls out of the enclave (OCALLs) have no count, so that samples must size them.
    is_uncounted: bool = False


# The account of the samples that no cause claims, which are the application's own work. They are
# overhead only where they exceed the time without an enclave.
OWN_TIME = Account("", "application")

# The account to which each stack belongs.
Claims = dict[Samples, Account]


@dataclass(frozen=True)
class Use:
    """A number of like events that are to be priced and charged to one account."""

    account: Account
    # The name of the unit cost in `Costs`. If it is empty, `count` is already in measured seconds.
    cost: str
    count: Estimate
    # The stacks at which the events happened.
    rows: Weighted = ()
    _: KW_ONLY
    # What to call one event, where the usual word for its cost does not say enough.
    noun: str = ""
    # The template of the evidence that is shown to the user.
    text: str = "{count} x {cost}"
    # Whether the events' time is also among the samples of `rows`, as that of traps and page faults
    # is. Those samples are taken out, or the same second would be counted twice.
    was_sampled: bool = False
    # Whether only one thread runs during these events.
    serial: bool = False
    # Whether these are OCALLs for system calls that the program makes without an enclave too.
    is_programs_own: bool = False
    # The name of a second unit cost that each event also has.
    plus: str = ""
    # The bytes that these OCALLs together copied into or out of the enclave.
    copied_bytes: int = 0
    # The name of the OCALL, such as "pwrite".
    kind: str = ""
    # The name of a larger cost, such as "start", that already contains this use if it is calibrated.
    within: str = ""
    # Whether `count` is of page faults, some of which may be the driver's retries of one reload.
    may_hold_retries: bool = False


@dataclass(frozen=True, kw_only=True)
class Charge:
    """CPU time that is attributed to one account."""

    account: Account
    # The seconds of CPU time, summed over all threads.
    cpu: Estimate
    # Whether the seconds were measured, or come from a calibrated or a published unit cost.
    basis: Basis
    # How the seconds were arrived at, in words for the user.
    evidence: str = ""
    # The stacks at which the time was spent.
    rows: Weighted = ()
    # Whether it prices events whose time is also among the samples, as in `Use`.
    was_sampled: bool = False
    # Whether it was sized by its share of the samples, rather than by a count or a clock.
    sampled: bool = False
    # Whether only one thread ran meanwhile, so that its CPU time is also wall time.
    serial: bool = False
    # The number of events, if it comes from pricing a use.
    count: float | None = None
    # The number of threads that shared this time, if that was measured for this charge alone.
    threads: float | None = None

    def shared_out(self, seconds: float) -> Weighted:
        """Divide `seconds` among the stacks in proportion to their weights."""
        total_weight = sum(weight for _, weight in self.rows)
        if not total_weight:
            return []
        return [(row, seconds * weight / total_weight) for row, weight in self.rows]


def by_count(rows: Sequence[Samples]) -> Weighted:
    """Weight each stack by its number of samples."""
    return [(row, row.count) for row in rows]
