"""Decides which of a run's exchanges are requests, or that they cannot be told apart.

An exchange is what a server reads from a connection, and what it writes before it reads more. The
probe sorts exchanges by their sizes alone, so the judgement is made here, for each listening port.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...core.facts import Run
from ...core.requests import Durations, Exchanges, SlowExchange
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
    # These ports speak TLS. None stands for a server's only port.
    tls_ports: frozenset[int | None]
    problem: str | None
    # The load made as many requests. Otherwise an exchange may hold several, or a part of one.
    is_confirmed: bool
    notes: list[str]

    def includes(self, exchange: SlowExchange) -> bool:
        is_tls = None in self.tls_ports or exchange.port in self.tls_ports
        return exchange.kind == "ordinary" or not is_tls


_Ports = dict[int | None, Exchanges]


def of_run(run: Run) -> CountedRequests | None:
    """Return the run's requests, or None if it served none."""
    exchanges = run.exchanges
    if not exchanges:
        return None
    every = exchanges.ordinary + exchanges.openings + exchanges.handshakes
    if not (every.count or exchanges.unclear):
        return None
    sent = run.load.requests if run.load else None
    ports: _Ports = dict(exchanges.ports.items()) if exchanges.ports else {None: exchanges}
    tls_ports = _find_tls_ports(ports, sent=sent)
    durations = _requests_of(ports, tls_ports)
    count = durations.count
    is_confirmed = False
    if sent:
        is_confirmed = _agrees(count, sent) or _agrees(count + exchanges.unclear, sent)
    notes = _tls_notes(tls_ports, left_out=every.count - count) + _left_out_notes(exchanges)
    if not is_confirmed:
        notes.insert(0, _round_trip_note(sent))
    return CountedRequests(
        durations=durations,
        tls_ports=tls_ports,
        problem=_problem(run, exchanges, count=count, sent=sent),
        is_confirmed=is_confirmed,
        notes=notes,
    )


def _agrees(count: int, sent: int) -> bool:
    return abs(count - sent) <= max(_COUNT_TOLERANCE * sent, _FEW_REQUESTS)


def _requests_of(ports: _Ports, tls_ports: frozenset[int | None]) -> Durations:
    durations = Durations()
    for port, exchanges in ports.items():
        durations += exchanges.ordinary
        if port not in tls_ports:
            durations += exchanges.openings + exchanges.handshakes
    return durations


def _find_tls_ports(ports: _Ports, *, sent: int | None) -> frozenset[int | None]:
    with_signs = frozenset(
        port
        for port, exchanges in ports.items()
        if exchanges.tls_signs and exchanges.tls_signs >= _TLS_SHARE * exchanges.hellos
    )
    if not sent or _agrees(_requests_of(ports, with_signs).count, sent):
        return with_signs
    # A handshake can leave no sign but the number of exchanges, if the server reads ahead. That
    # decides only if one choice of ports alone gives the load's count.
    possible = [
        port
        for port, exchanges in ports.items()
        if port not in with_signs and exchanges.openings.count and exchanges.ordinary.count
    ]
    choices = {with_signs | {port} for port in possible} | {with_signs.union(possible)}
    fitting = [choice for choice in choices if _agrees(_requests_of(ports, choice).count, sent)]
    return fitting[0] if len(fitting) == 1 else with_signs


def _problem(run: Run, exchanges: Exchanges, *, count: int, sent: int | None) -> str | None:
    unclear = exchanges.unclear
    if unclear > _MOST_UNCLEAR_SHARE * (count + unclear):
        if exchanges.paused > unclear / 2:
            return (
                f"Requests cannot be told apart: in {exchanges.paused:,} of {count + unclear:,} "
                "exchanges the client paused before any reply. That may be a slow upload, or a "
                "message that gets no reply. To time them, send each request in one piece, and "
                "only requests that get a reply."
            )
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
    # Weak signs can come by chance, but only the very same count shows that they did.
    if exchanges.like_http2 > _MOST_UNCLEAR_SHARE * count and count != sent:
        problem = (
            "Requests cannot be told apart: connections opened or closed with the sizes of "
            f"HTTP/2's frames. {_REMEDY}"
        )
        return problem if sent else f"{problem} If the load does that already, give --requests N."
    if run.probe and run.probe.workers.calls and run.probe.whole.held_s:
        return (
            "Requests were not timed, since sgxprof held threads to read their stacks, and with "
            "exitless OCALLs it cannot tell which requests that delayed. Record with --repeat 3."
        )
    return None


def _tls_notes(tls_ports: frozenset[int | None], *, left_out: int) -> list[str]:
    if not left_out:
        return []
    numbers = " and ".join(f"port {port}" for port in sorted(filter(None, tls_ports)))
    connections = f"The connections to {numbers}" if numbers else "The connections"
    return [
        f"{connections} look like TLS, so {counted(left_out, 'exchange')} of its handshakes "
        "and alerts are left out."
    ]


def _left_out_notes(exchanges: Exchanges) -> list[str]:
    notes = []
    if exchanges.unclear:
        notes.append(
            f"Left out: {counted(exchanges.unclear, 'exchange')} that could not be told apart."
        )
    if exchanges.untimed_connections:
        notes.append(
            f"Left out: {counted(exchanges.untimed_connections, 'connection')} for which the probe "
            "had no room."
        )
    return notes


def _round_trip_note(sent: int | None) -> str:
    if sent:
        return (
            f"The load counted only {counted(sent, 'request')}, so some took several round trips "
            "between a client and the server."
        )
    return (
        "The number of requests is unknown: with pipelining or HTTP/2, one round trip can hold "
        "many. To check it, record with --load and --requests N."
    )
