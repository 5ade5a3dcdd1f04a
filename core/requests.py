"""The times of a server's requests, as a recording stores them.

The probe, sgxprof's library in the enclave's host process, never looks at a payload. So what it
times is an *exchange*: the bytes that the server reads from an accepted connection, and those that
it writes before it reads more. Most exchanges are requests, but TLS makes some for itself.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

# These must agree with probe/gramine/requests_shared.h.
BINS_PER_DOUBLING = 16
BINS = 40 * BINS_PER_DOUBLING

# An opening is a connection's first exchange, if it has the sizes of TLS's hellos. A handshake has
# the sizes with which TLS ends a handshake or a connection.
ExchangeKind = Literal["ordinary", "opening", "handshake"]
# A thread waits for any of several descriptors, for an accepted connection, on a futex without a
# time limit or with one, or in any other call to the host. A "queued" thread waits for a core. If
# its history is "unseen", the request was with a thread that neither read nor wrote it.
WaitState = Literal["events", "client", "lock", "sleep", "io", "queued", "unseen"]
_Count = Annotated[int, Meta(ge=0)]
_Seconds = Annotated[float, Meta(ge=0, le=1e9)]
_Amount = Annotated[float, Meta(ge=0, le=1e15)]


def bin_of(duration_ns: int) -> int:
    """Return the number of the histogram's bin for a duration, as the probe works it out."""
    duration_ns = max(duration_ns, BINS_PER_DOUBLING)
    doublings = duration_ns.bit_length() - 1
    part = (duration_ns * BINS_PER_DOUBLING >> doublings) % BINS_PER_DOUBLING
    return min(BINS_PER_DOUBLING * doublings + part, BINS - 1)


def bin_start_s(number: int) -> float:
    doublings, part = divmod(number, BINS_PER_DOUBLING)
    return (1 << doublings) * (1 + part / BINS_PER_DOUBLING) / 1e9


class Durations(Struct, kw_only=True, omit_defaults=True):
    """A histogram of exchanges, whose bins are at most 6% wide."""

    bins: dict[Annotated[int, Meta(ge=0, lt=BINS)], _Count] = {}
    longest_s: _Seconds = 0

    def __add__(self, other: Durations) -> Durations:
        return Durations(
            bins=dict(Counter(self.bins) + Counter(other.bins)),
            longest_s=max(self.longest_s, other.longest_s),
        )

    @property
    def count(self) -> int:
        return sum(self.bins.values())

    def quantile_s(self, share: float) -> float:
        """Return the duration that this share of the exchanges stayed within."""
        rank = math.ceil(share * self.count)
        for number, count in sorted(self.bins.items()):
            if 0 < rank <= count:
                start_s = bin_start_s(number)
                width_s = bin_start_s(number + 1) - start_s
                return min(start_s + width_s * (rank - 0.5) / count, self.longest_s)
            rank -= count
        return self.longest_s


class Exchanges(Struct, kw_only=True, omit_defaults=True):
    """All the exchanges of one run, or of its load."""

    ordinary: Durations = field(default_factory=Durations)
    openings: Durations = field(default_factory=Durations)
    handshakes: Durations = field(default_factory=Durations)
    # These overlapped another on their connection, the server went on writing unasked, or the
    # client paused before any reply. `paused` counts the last of those.
    unclear: _Count = 0
    paused: _Count = 0
    # This many of those that were timed are from connections with a weak sign of HTTP/2.
    like_http2: _Count = 0
    # This many connections had an opening, and this many of those went on as TLS does.
    hellos: _Count = 0
    tls_signs: _Count = 0
    untimed_connections: _Count = 0  # The probe had no room for these.
    # A server that was reached on several ports also has the exchanges of each.
    ports: dict[int, Exchanges] = {}

    def __add__(self, other: Exchanges) -> Exchanges:
        """The sum does not keep the ports apart."""
        return Exchanges(
            ordinary=self.ordinary + other.ordinary,
            openings=self.openings + other.openings,
            handshakes=self.handshakes + other.handshakes,
            unclear=self.unclear + other.unclear,
            paused=self.paused + other.paused,
            like_http2=self.like_http2 + other.like_http2,
            hellos=self.hellos + other.hellos,
            tls_signs=self.tls_signs + other.tls_signs,
            untimed_connections=self.untimed_connections + other.untimed_connections,
        )


class StackShare(Struct, array_like=True):
    """The amount of one stack within a slow exchange."""

    profile: Literal["time", "calls", "traps"]
    stack: int  # This is an index into the stacks of the run's profile of that kind.
    amount: _Amount


class ExchangeWork(Struct, kw_only=True, omit_defaults=True):
    """What the threads of a slow exchange did while they ran."""

    seconds: _Seconds = 0
    ocalls: _Amount = 0
    traps: _Amount = 0
    faults: _Amount = 0
    replies: _Amount = 0  # They served this many requests meanwhile.
    # The amounts are numbers of ticks, OCALLs or traps.
    stacks: list[StackShare] = []


class Pause(Struct, kw_only=True, omit_defaults=True):
    """The time for which the threads of a slow exchange waited in one way and in one place."""

    state: WaitState
    seconds: Annotated[float, Meta(gt=0, le=1e9)]
    ocall: str = ""
    file: str = ""
    stack: int | None = None  # This is an index into the stacks of the run's profile of calls.
    # Another thread of the process lacked a core, or was held by sgxprof, for this much of it.
    others_delayed_s: _Seconds = 0
    # The amounts are the seconds that other threads spent in these stacks meanwhile.
    meanwhile: list[StackShare] = []


class SlowExchange(Struct, kw_only=True, omit_defaults=True):
    """One of a run's slowest exchanges. Its times leave out sgxprof's holding of its threads."""

    start_s: Annotated[float, Meta(ge=-1e9, le=1e9)]  # This is on the timeline's clock.
    duration_s: _Seconds
    kind: ExchangeKind = "ordinary"
    port: int | None = None  # The server listened on this.
    # The process and the thread slot that wrote the reply.
    pid: int | None = None
    slot: int | None = None
    work: ExchangeWork = field(default_factory=ExchangeWork)
    pauses: list[Pause] = []
