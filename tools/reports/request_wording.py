"""Words the times of a server's requests, and what the slowest of them did."""

from ...analyzers.budget.culprits import describe
from ...analyzers.result import Cause, RequestTimes
from ...core.units import counted, format_latency

# This limit only keeps the reports short. It changes no figure.
_MAX_CAUSES = 2
# Runs disagree if a figure of one is this many times that of another. No one figure then stands for all.
_DISAGREEING_FACTOR = 2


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
    return [text, *about_the_runs(requests), *requests.notes]


def disagree(figures_by_run: list[float]) -> bool:
    return bool(figures_by_run) and max(figures_by_run) > _DISAGREEING_FACTOR * min(figures_by_run)


def about_the_runs(requests: RequestTimes) -> list[str]:
    """Says which of several runs the percentiles are of, and how far the runs disagree."""
    runs = requests.runs
    if len(runs) < 2:
        return []
    rank = "lower" if len(runs) == 2 else "middle"
    sentences = [f"That is one of {len(runs)} runs, the one with the {rank} 99th percentile."]
    medians_s = [run.p50_s for run in runs]
    tails_s = [run.p99_s for run in runs]
    if disagree(medians_s) or disagree(tails_s):
        sentences.append(
            f"The runs disagree: their medians are {_span(medians_s)}, and their 99th percentiles "
            f"{_span(tails_s)}."
        )
    return sentences


def _span(times_s: list[float]) -> str:
    return f"{format_latency(min(times_s))} to {format_latency(max(times_s))}"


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
