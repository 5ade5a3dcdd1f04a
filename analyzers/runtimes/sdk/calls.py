"""The calls of one run, by their names in the EDL."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from ....core.facts import Run
from ....core.probed import Calls
from ...budget import culprits
from ...observations.samples import Samples
from ...result import Call

Kind = Literal["ecall", "ocall"]

_SWITCHLESS = "switchless "
_OF_MUTEXES = "sgx_thread_"
_OF_WORKERS = ("sl_init_switchless", "sl_run_switchless_tworker")


@dataclass
class NamedCall:
    kind: Kind
    name: str
    calls: Calls = field(default_factory=Calls)
    is_switchless: bool = False
    served_by_workers: float = 0  # so many of them crossed no boundary
    rows: list[Samples] = field(default_factory=list)

    @property
    def crossings(self) -> float:
        return self.calls.count - self.served_by_workers

    @property
    def _bare_name(self) -> str:
        return self.name.rpartition(":")[2]

    @property
    def is_mutex_call(self) -> bool:
        return self._bare_name.startswith(_OF_MUTEXES)

    @property
    def is_worker_loop(self) -> bool:
        """Its time is that of a switchless worker, which spins."""
        return self._bare_name in _OF_WORKERS


def named_calls(run: Run, rows: list[Samples]) -> list[NamedCall]:
    """The runtime tells only how many of all switchless ECALLs fell back, so each gets its share."""
    by_key = defaultdict(list)
    for row in rows:
        by_key[row.leaf.function].append(row)
    served, missed = (sum(one.switchless_ecalls[n] for one in run.enclaves) for n in (0, 1))
    # Without workers, an OCALL outside any ECALL comes from a thread that the enclave started.
    has_workers = any(sum(one.switchless_ocalls) for one in run.enclaves)
    whole = run.probe.whole.calls if run.probe else {}
    asked = sum(one.count for key, one in whole.items() if key.startswith(f"{_SWITCHLESS}ecall"))
    found: dict[tuple[Kind, str], NamedCall] = {}
    for key, calls in whole.items():
        word, _, name = key.removeprefix(_SWITCHLESS).partition(" ")
        kind: Kind = "ecall" if word == "ecall" else "ocall"
        one = found.setdefault((kind, name), NamedCall(kind, name))
        one.calls, one.rows = one.calls + calls, one.rows + by_key[key]
        if key.startswith(_SWITCHLESS) and (kind == "ecall" or has_workers):
            share = 1 if kind == "ocall" else max(1 - missed / asked, 0) if served else 0
            one.is_switchless, one.served_by_workers = True, share * calls.count
    return sorted(found.values(), key=lambda one: (-one.calls.count, one.name))


def call_table(named: list[NamedCall]) -> list[Call]:
    """Callers are weighed by the time of their calls."""
    return [
        Call(
            *(one.kind, one.name, one.calls.count, one.calls.host_s if one.calls.bins else None),
            *(one.calls.quantile_s(0.5), one.calls.quantile_s(0.99)),
            []
            if one.is_worker_loop
            else culprits.of_timed_calls((row, row.stack.host_s) for row in one.rows),
            round(one.served_by_workers),
        )
        for one in named
        if one.calls.count
    ]
