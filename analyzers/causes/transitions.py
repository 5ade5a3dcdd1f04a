"""The OCALLs that no other cause makes: the round trip, and the copy of their data."""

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
OCALLS = Account(ID, "ocalls")
TIME_QUERIES = Account(ID, "time_queries")
EXITLESS_WAITING = Account(ID, "exitless_waiting", is_uncounted=True)


def claim(row: Samples, seen: Observations) -> Account | None:
    if not row.crossing:
        return None
    if seen.enclave.exitless_workers and not row.is_ocall:
        return EXITLESS_WAITING
    return TIME_QUERIES if row.ocall == "gettime" else OCALLS


def uses(seen: Observations, claims: Claims) -> Iterator[Use]:
    """An OCALL belongs to the cause in its stack."""
    if not (ocalls := seen.tally.ocalls):
        return
    groups, everything = dict[Account, list[Samples]](), samples.count(seen.stacks.calls)
    for row in seen.stacks.calls:
        groups.setdefault(claims[row], []).append(row)
    for account, rows in groups.items():
        copying = (row for row in rows if account.cause == ID and row.copies_request)
        yield Use(
            *(account, "ocall", ocalls * (samples.count(rows) / everything), by_count(rows)),
            is_programs_own=account == OCALLS,
            plus="" if account == OCALLS else "host_call",  # natively there is no such host call
            copied_bytes=sum(row.stack.request_bytes for row in copying),
        )
    yield from _beyond_native(seen, groups)


def _beyond_native(seen: Observations, groups: dict[Account, list[Samples]]) -> Iterator[Use]:
    """Gramine makes several host calls for one of the program's, such as three to look a file up."""
    native = mean_of(seen.runs.native, "system_s")
    if not (seen.cpu_use.in_host_calls and native and OCALLS in groups):
        return
    others = sum(samples.count(rows) for account, rows in groups.items() if account != OCALLS)
    more = (
        seen.cpu_use.in_host_calls
        - native
        - Estimate.exact(others * seen.costs["host_call"].seconds.value)
    )
    if more.low > 0:
        text = f"{format_time(more.value)} more in the host's system calls than natively"
        yield Use(OCALLS, "", more, by_count(groups[OCALLS]), text=text)


def unjudged(seen: Observations) -> Unjudged | None:
    uncounted = seen.enclave.exitless_workers and not seen.stacks.time
    return seen.unjudged(ID) if uncounted or not seen.tally.ocalls else None


CAUSE = CauseDefinition(ID, claim=claim, uses=uses, unjudged=unjudged)
