"""The times of a server's requests, and what the slowest of them did."""

from __future__ import annotations

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from .budget import Cause, Culprit


class LatencyBucket(Struct, frozen=True, kw_only=True):
    """The number of requests that took at least `low_s`, and less than `high_s`."""

    low_s: float
    high_s: float
    count: int


class SlowRequest(Struct, frozen=True, kw_only=True):
    """One of the slowest requests of the run that has the timeline."""

    # The time of its first byte, on the timeline's clock.
    start_s: float
    duration_s: float
    # The process that served it, and the enclave's thread slot, as the timeline has them.
    pid: int | None = None
    thread: int | None = None
    # What took most of its time, in words such as "fsync OCALLs", and the id of that cause.
    activity: str | None = None
    cause: str | None = None
    # The function in which that time went. It is known only where stacks were read.
    function: str | None = None


class SlowestRequests(Struct, frozen=True, kw_only=True):
    """What the slowest 1% of the requests did that the others did not, with the largest first."""

    # A cause's seconds are its mean over those requests. Its id may also be the kind of a wait,
    # "application" for the program's own work, or "queueing" for the wait behind other requests.
    causes: list[Cause] = []
    # The shares are of the time by which those requests exceeded the median.
    culprits: list[Culprit] = []
    # The number of requests that were examined. It is at most 500.
    count: int = 0


class RequestsOfRun(Struct, frozen=True, kw_only=True):
    """The requests of one timed run. Several runs show how much the percentiles vary."""

    count: int
    p50_s: float
    p99_s: float


class RequestTimes(Struct, frozen=True, kw_only=True):
    """How long a server's requests took, each from its first byte in to its last byte out."""

    count: int | None = None
    # What all these figures are of. A round trip is known to be a request only if the load's own
    # count agrees. Otherwise it may hold several, as with pipelining and HTTP/2, or a part of one.
    unit: Literal["request", "round trip"] | UnsetType = UNSET
    # The median, the 99th percentile and the maximum.
    p50_s: float | None = None
    p99_s: float | None = None
    max_s: float | None = None
    slowest: SlowestRequests = SlowestRequests()
    # The buckets that hold a request, with the quickest first. Their counts add up to `count`.
    histogram: list[LatencyBucket] = []
    # Each timed run. The figures above are those of the one with the middle 99th percentile.
    runs: list[RequestsOfRun] = []
    # Single requests, with the slowest first.
    slow: list[SlowRequest] = []
    # Sentences on why a server's requests were not timed, and on what would time them.
    not_timed: str | None = None
    # Sentences on exchanges that were left out, such as those of TLS's handshakes.
    notes: list[str] = []
