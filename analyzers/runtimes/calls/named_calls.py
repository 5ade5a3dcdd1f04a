"""Collects the calls that a run of a host program made into and out of its enclaves, by name.

An ECALL is a call from the host into an enclave, and an OCALL is a call out of one. Their names are
those in the enclave's interface file (EDL). A "switchless" call is handed to a worker thread on the
other side. If no worker is free, it falls back to crossing the enclave's boundary like any other.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from ....core.facts import Run
from ....core.probed import Calls
from ...budget import culprits
from ...observations.samples import Samples
from ...result import Call
from .terms import RuntimeTerms

CallKind = Literal["ecall", "ocall"]

# A run's calls are recorded under labels such as "ocall log" and "switchless ecall add".
_SWITCHLESS_PREFIX = "switchless "


@dataclass(kw_only=True)
class NamedCall:
    """All the calls of one function of an enclave's interface."""

    kind: CallKind
    # This may have an enclave's name and a colon in front.
    name: str
    # This has the number of the calls and their durations.
    calls: Calls = field(default_factory=Calls)
    is_switchless: bool = False
    # The runtime's locks make this call, to put a thread to sleep or to wake it.
    is_mutex_call: bool = False
    # This call sets up or runs a switchless worker, whose time is spent waiting.
    is_worker_loop: bool = False
    # This many of the calls were served by a worker, and so did not cross the boundary.
    served_by_workers: float = 0
    # These are the call stacks from which the function was called, each with its count.
    rows: list[Samples] = field(default_factory=list)

    @property
    def crossings(self) -> float:
        """The number of the calls that crossed the enclave's boundary."""
        return self.calls.count - self.served_by_workers


def _share_of_ecalls_served(run: Run, calls_by_label: dict[str, Calls]) -> float:
    """Returns the share of the switchless ECALLs that a worker served.

    The runtime counts only how many fell back in all, so every function is given the same share.
    """
    served = 0
    fallen_back = 0
    for enclave in run.enclaves:
        enclave_served, enclave_fallen_back = enclave.switchless_ecalls
        served += enclave_served
        fallen_back += enclave_fallen_back
    requested = sum(
        calls.count
        for label, calls in calls_by_label.items()
        if label.startswith(f"{_SWITCHLESS_PREFIX}ecall")
    )
    if not served or not requested:
        return 0
    return max(1 - fallen_back / requested, 0)


def _new_call(kind: CallKind, name: str, terms: RuntimeTerms) -> NamedCall:
    function = name.rpartition(":")[2]
    return NamedCall(
        kind=kind,
        name=name,
        is_mutex_call=function.startswith(terms.lock_ocall_prefixes),
        is_worker_loop=function in terms.worker_ecalls,
    )


def of_run(run: Run, rows: list[Samples], terms: RuntimeTerms) -> list[NamedCall]:
    """Returns the functions that a run called, the most frequent first.

    `rows` are the stacks of the calls. The innermost frame of each is the label of its call.
    """
    calls_by_label = run.probe.whole.calls if run.probe else {}
    rows_by_label = defaultdict(list)
    for row in rows:
        rows_by_label[row.leaf.function].append(row)
    share_of_ecalls_served = 1.0
    if not terms.counts_fallbacks_apart:
        share_of_ecalls_served = _share_of_ecalls_served(run, calls_by_label)
    # An OCALL is labelled switchless if it is made outside any ECALL. Where there are no workers,
    # such a call comes from a thread that the enclave started, and is an ordinary one.
    has_ocall_workers = any(sum(enclave.switchless_ocalls) for enclave in run.enclaves)

    functions: dict[tuple[CallKind, str], NamedCall] = {}
    for label, calls in calls_by_label.items():
        direction, _, name = label.removeprefix(_SWITCHLESS_PREFIX).partition(" ")
        kind: CallKind = "ecall" if direction == "ecall" else "ocall"
        function = functions.setdefault((kind, name), _new_call(kind, name, terms))
        function.calls = function.calls + calls
        function.rows += rows_by_label[label]
        if label.startswith(_SWITCHLESS_PREFIX) and (kind == "ecall" or has_ocall_workers):
            function.is_switchless = True
            served_share = share_of_ecalls_served if kind == "ecall" else 1
            function.served_by_workers = served_share * calls.count
    return sorted(functions.values(), key=lambda function: (-function.calls.count, function.name))


def call_table(functions: list[NamedCall]) -> list[Call]:
    """Returns the report's table of calls, with the callers that account for most of the time."""
    table = []
    for function in functions:
        calls = function.calls
        if not calls.count:
            continue
        callers = []
        if not function.is_worker_loop:
            callers = culprits.of_timed_calls((row, row.stack.host_s) for row in function.rows)
        table.append(
            Call(
                kind=function.kind,
                name=function.name,
                count=calls.count,
                # Without a histogram of durations, the calls were counted but not timed.
                self_s=calls.host_s if calls.bins else None,
                p50_s=calls.quantile_s(0.5),
                p99_s=calls.quantile_s(0.99),
                culprits=callers,
                switchless=round(function.served_by_workers),
            )
        )
    return table
