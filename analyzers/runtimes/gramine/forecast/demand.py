"""Collects the events that a program would cause under Gramine on SGX, for a forecast to price.

Each kind of event, such as an OCALL (a call from the enclave to the host) or a hashed byte, has a
named unit cost. A `Use` is a number of such events, booked to an account, which is one part of one
cause of overhead. Numbers are `Estimate`s, which have a lowest, a likely and a highest value.
"""

from __future__ import annotations

import copy
from collections import defaultdict

from .....core.statistics import Estimate, total
from ....observations.observed import Tally
from ....observations.samples import Samples
from ....observations.uses import Account, Use

# These unit costs are of page faults. The SGX driver serves each under a lock on the whole enclave,
# so threads cannot overlap them.
_SERIAL_COSTS = ("first_touch", "first_touch_beyond_epc", "host_fault", "epc_reload", "edmm_page")


class Demand:
    """The events that a forecast has found so far. Every count is multiplied by `scale`."""

    def __init__(self, scale: float = 1) -> None:
        self.uses: list[Use] = []
        self._scale = scale

    def add(
        self,
        account: Account,
        cost: str,
        count: Estimate,
        *,
        row: Samples | None = None,
        within: str = "",
    ) -> None:
        """Adds `count` events of the unit cost named `cost`.

        `row` is the call stack that causes them, if one does. `within` names another unit cost that
        already contains these events, if it was measured on the target machine.
        """
        self._append(account, cost, count * self._scale, row=row, kind="", within=within)

    def add_ocalls(
        self,
        account: Account,
        kind: str,
        count: Estimate,
        *,
        row: Samples | None = None,
        within: str = "",
    ) -> None:
        """Adds `count` OCALLs of a kind such as "pwrite". The other arguments are those of `add`."""
        count *= self._scale
        if row:
            # One system call can make OCALLs of several kinds, so each kind gets its own row.
            row = copy.copy(row)
            row.ocall = kind
            row.count = max(round(count.value), 1)
        self._append(account, "ocall", count, row=row, kind=kind, within=within)

    def _append(
        self,
        account: Account,
        cost: str,
        count: Estimate,
        *,
        row: Samples | None,
        kind: str,
        within: str,
    ) -> None:
        if not count.high:
            return
        use = Use(
            account=account,
            cost=cost,
            count=count,
            rows=[(row, count.value)] if row else [],
            serial=cost in _SERIAL_COSTS,
            kind=kind,
            within=within,
        )
        self.uses.append(use)

    def tally(self, *, processes: int, traps_were_counted: bool) -> Tally:
        """Sums up the OCALLs, and the instructions that would trap if the trace counted those."""
        ocalls = [use for use in self.uses if use.cost == "ocall"]
        count_by_kind: dict[str, float] = defaultdict(float)
        for use in ocalls:
            count_by_kind[use.kind] += use.count.value
        traps = sum(use.count.value for use in self.uses if use.cost.startswith("trap_"))
        return Tally(
            source="application",
            ocalls=total(use.count for use in ocalls),
            by_kind={kind: round(count) for kind, count in count_by_kind.items() if round(count)},
            traps=round(traps) if traps_were_counted else None,
            processes=processes,
        )
