"""Uses, which are counts of things with a unit cost, and the charges that the budget makes of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...core.costs import Basis
from ...core.statistics import Estimate
from .samples import Samples

Weighted = Sequence[tuple[Samples, float]]  # stacks, with their relative weights


class Account(NamedTuple):
    cause: str
    part: str
    title: str = ""  # where the part's name would not do in a sentence
    is_uncounted: bool = False  # its OCALLs have no count, so their samples stand for them


# The samples that no cause claims. They are overhead only where they exceed the native time.
OWN_TIME = Account("", "application")

Claims = dict[Samples, Account]


@dataclass(frozen=True)
class Use:
    account: Account
    cost: str  # its name among the unit costs; without one, `count` is measured seconds
    count: Estimate
    rows: Weighted = ()
    noun: str = ""  # where the cost's own does not say enough
    text: str = "{count} x {cost}"
    # Time in traps and page faults advances the sampling clock, so it has samples of its own among
    # `rows`. They are taken out, or the same second would be counted twice.
    was_sampled: bool = False
    serial: bool = False  # threads take turns at it
    is_programs_own: bool = False  # an OCALL whose host call the native program makes too
    plus: str = ""  # a further cost of each
    copied_bytes: int = 0
    kind: str = ""  # of an OCALL
    within: str = ""  # a cost that, where it is calibrated, already contains this
    may_hold_retries: bool = False  # it counts page faults, of which the driver repeats some


@dataclass(frozen=True)
class Charge:
    account: Account
    cpu: Estimate  # seconds of CPU time, over all threads
    basis: Basis
    evidence: str = ""
    rows: Weighted = ()
    was_sampled: bool = False
    sampled: bool = False  # sized by samples, rather than by a count or a clock
    serial: bool = False
    count: float | None = None  # of the events that were priced

    def shared_out(self, seconds: float) -> Weighted:
        whole = sum(weight for _, weight in self.rows)
        return [(row, seconds * weight / whole) for row, weight in self.rows] if whole else []


def by_count(rows: Sequence[Samples]) -> Weighted:
    return [(row, row.count) for row in rows]
