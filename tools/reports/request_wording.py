"""Words the times of a server's requests, and what the slowest of them did."""

from ...analyzers.budget.culprits import describe
from ...analyzers.result import Cause, RequestTimes
from ...core.units import counted, format_latency

# This limit only keeps the reports short. It changes no figure.
_MAX_CAUSES = 2


def unit(requests: RequestTimes) -> str:
    return requests.unit or "request"


def amount(requests: RequestTimes) -> str:
    """Returns the count with its unit, as in `500 round trips`."""
    return counted(requests.count or 0, unit(requests))


def figures(requests: RequestTimes) -> list[str]:
    """Returns the count and the percentiles with their notes, or the reason why there are none."""
    if requests.not_timed:
        return [requests.not_timed]
    if requests.count is None:
        return []
    # The line's title already says "Requests".
    text = f"{requests.count:,}" if unit(requests) == "request" else amount(requests)
    if requests.p50_s is not None and requests.p99_s is not None and requests.max_s is not None:
        text += (
            f": median {format_latency(requests.p50_s)}, 99% within "
            f"{format_latency(requests.p99_s)}, longest {format_latency(requests.max_s)}"
        )
    return [text, *requests.notes]


def slowest(requests: RequestTimes) -> list[str]:
    """Returns a line for each main cause of the slowest 1%, or one that says there is none."""
    causes = requests.slowest.causes
    if not causes:
        return ["no cause stands out"] if requests.slowest.count else []
    # A cause with a function is never pushed out by those that the user cannot change.
    shown = sorted(causes, key=lambda cause: not cause.culprits)[:_MAX_CAUSES]
    return [_cause_line(cause) for cause in causes if cause in shown]


def _cause_line(cause: Cause) -> str:
    text = cause.evidence[0]
    if cause.culprits:
        text += f", from {describe(cause.culprits[0])}"
    return "; ".join([text, *cause.evidence[1:]])
