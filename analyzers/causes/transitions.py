"""Sizes the overhead of OCALLs, the calls out of the enclave to the host.

Each costs a round trip and the copying of its data. This module prices all of them, but one that
another cause makes, such as start-up, is charged to that cause. An exitless OCALL is served by a
thread of the host's while the caller waits inside, and is not counted.
"""

from collections.abc import Iterator

from ...core.statistics import Estimate
from ...core.units import format_time
from ..observations import samples
from ..observations.observed import Observations
from ..observations.runs import mean_of
from ..observations.samples import Samples
from ..observations.uses import Account, Claims, Use, by_count
from ..result import Unjudged
from .cause import CauseDefinition

ID = "transitions"
# The parts of this cause, to which stacks and counted events are charged.
OCALLS = Account(ID, "ocalls")
TIME_QUERIES = Account(ID, "time_queries")
EXITLESS_WAITING = Account(ID, "exitless_waiting", is_uncounted=True)


def claim(row: Samples, observations: Observations) -> Account | None:
    """Claim the stacks that are on the way out of the enclave or back."""
    if not row.crossing:
        return None
    if observations.enclave.exitless_workers and not row.is_ocall:
        return EXITLESS_WAITING
    return TIME_QUERIES if row.ocall == "gettime" else OCALLS


def uses(observations: Observations, claims: Claims) -> Iterator[Use]:
    """Divide the count of OCALLs among the accounts that claimed their stacks."""
    ocalls = observations.tally.ocalls
    if not ocalls:
        return
    rows_by_account: dict[Account, list[Samples]] = {}
    for row in observations.stacks.calls:
        rows_by_account.setdefault(claims[row], []).append(row)
    all_samples = samples.count(observations.stacks.calls)
    for account, rows in rows_by_account.items():
        copied_bytes = 0
        if account.cause == ID:
            copied_bytes = sum(row.stack.request_bytes for row in rows if row.copies_request)
        is_programs_own = account == OCALLS
        yield Use(
            account=account,
            cost="ocall",
            count=ocalls * (samples.count(rows) / all_samples),
            rows=by_count(rows),
            is_programs_own=is_programs_own,
            # Natively the others make no system call, so the host's work is overhead as well.
            plus="" if is_programs_own else "host_call",
            copied_bytes=copied_bytes,
        )
    yield from _extra_host_time(observations, rows_by_account)


def _extra_host_time(
    observations: Observations, rows_by_account: dict[Account, list[Samples]]
) -> Iterator[Use]:
    """Charge the host's time in the program's OCALLs beyond its native system time.

    Gramine makes several system calls for one of the program's, such as three to look a file up.
    """
    in_host_calls = observations.cpu_use.in_host_calls
    native = mean_of(observations.runs.native, "system_s")
    if not (in_host_calls and native and OCALLS in rows_by_account):
        return
    other_calls = sum(
        samples.count(rows) for account, rows in rows_by_account.items() if account != OCALLS
    )
    already_charged_s = other_calls * observations.costs["host_call"].seconds.value
    extra = in_host_calls - native - Estimate.exact(already_charged_s)
    if extra.low > 0:
        text = f"{format_time(extra.value)} more in the host's system calls than natively"
        rows = by_count(rows_by_account[OCALLS])
        yield Use(account=OCALLS, cost="", count=extra, rows=rows, text=text)


def unjudged(observations: Observations) -> Unjudged | None:
    """Report the cause as not sized without a count, or with exitless OCALLs and no time samples."""
    has_unseen_ocalls = observations.enclave.exitless_workers and not observations.stacks.time
    if has_unseen_ocalls or not observations.tally.ocalls:
        return observations.unjudged(ID)
    return None


CAUSE = CauseDefinition(id=ID, claim=claim, uses=uses, unjudged=unjudged)
