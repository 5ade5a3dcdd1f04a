"""Decides which of a run's exchanges are requests, or that they cannot be told apart.

An exchange is what a server reads from a connection, and what it writes before it reads more. The
probe sorts exchanges by their sizes alone, so the judgement is made here, for a run as a whole.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...core.facts import Run
from ...core.requests import Durations, ExchangeKind, Exchanges
from ...core.units import counted

# Another protocol has TLS's sizes only by chance, and not in this share of its connections.
_TLS_SHARE = 0.25
# Any more exchanges that cannot be timed could be all of those beyond the 99th percentile.
_MOST_UNCLEAR_SHARE = 0.01
# Load generators leave out the requests that are under way at the end, and make a few of their own.
_COUNT_TOLERANCE = 0.05
_FEW_REQUESTS = 2

_REMEDY = "To time them, send one request at a time on each connection, as HTTP/1.1 does."


@dataclass(frozen=True, kw_only=True)
class CountedRequests:
    """The requests of one run. If `problem` is set, the durations are not those of requests."""

    durations: Durations
    kinds: tuple[ExchangeKind, ...]
    problem: str | None
    notes: list[str]


def of_run(run: Run) -> CountedRequests | None:
    """Return the run's requests, or None if it served none."""
    exchanges = run.exchanges
    if not exchanges:
        return None
    every = exchanges.ordinary + exchanges.openings + exchanges.handshakes
    if not (every.count or exchanges.unclear):
        return None
    sent = run.load.requests if run.load else None
    is_tls = _speaks_tls(exchanges, count=every.count, sent=sent)
    durations = exchanges.ordinary if is_tls else every
    return CountedRequests(
        durations=durations,
        kinds=("ordinary",) if is_tls else ("ordinary", "opening", "handshake"),
        problem=_problem(run, count=durations.count, unclear=exchanges.unclear, sent=sent),
        notes=_notes(exchanges, count=durations.count, is_tls=is_tls, sent=sent),
    )


def _agrees(count: int, sent: int) -> bool:
    return abs(count - sent) <= max(_COUNT_TOLERANCE * sent, _FEW_REQUESTS)


def _speaks_tls(exchanges: Exchanges, *, count: int, sent: int | None) -> bool:
    if exchanges.tls_signs and exchanges.tls_signs >= _TLS_SHARE * exchanges.hellos:
        return True
    # A handshake can leave no sign but the number of exchanges, if the server reads ahead.
    return bool(sent and _agrees(exchanges.ordinary.count, sent) and not _agrees(count, sent))


def _problem(run: Run, *, count: int, unclear: int, sent: int | None) -> str | None:
    if unclear > _MOST_UNCLEAR_SHARE * (count + unclear):
        return (
            f"Requests cannot be told apart: in {unclear:,} of {count + unclear:,} exchanges the "
            "client did not wait for the reply (pipelining), the connection looked like HTTP/2, or "
            f"the server went on writing unasked. {_REMEDY}"
        )
    if not count:
        return "The connections look like TLS, and had nothing but handshakes."
    if sent and count < sent and not _agrees(count + unclear, sent):
        return (
            f"Requests cannot be told apart: the load made {sent:,}, and the server saw "
            f"{counted(count, 'exchange')}, as with pipelining and HTTP/2. {_REMEDY}"
        )
    if run.probe and run.probe.workers.calls and run.probe.whole.held_s:
        return (
            "Requests were not timed, since sgxprof held threads to read their stacks, and with "
            "exitless OCALLs it cannot tell which requests that delayed. Record with --repeat 3."
        )
    return None


def _notes(exchanges: Exchanges, *, count: int, is_tls: bool, sent: int | None) -> list[str]:
    notes = []
    left_out = exchanges.openings.count + exchanges.handshakes.count
    if is_tls and left_out:
        notes.append(
            f"The connections look like TLS, so {counted(left_out, 'exchange')} of its handshakes "
            "and alerts are left out."
        )
    if exchanges.unclear:
        notes.append(
            f"Left out: {counted(exchanges.unclear, 'exchange')} that could not be told apart."
        )
    if exchanges.untimed_connections:
        notes.append(
            f"Left out: {counted(exchanges.untimed_connections, 'connection')} for which the probe "
            "had no room."
        )
    if sent and count > sent and not _agrees(count, sent):
        notes.append(
            f"The load counted only {counted(sent, 'request')}. These figures are for each round "
            "trip between a client and the server."
        )
    return notes
