"""Builds the part of an explanation that is about a server's requests.

The percentiles come from the timed runs. What the slowest requests did comes from the run that has
the timeline, which is the one with stacks if there is such a run. If that is another run, it
explains only the slow requests that both had.
"""

from __future__ import annotations

from msgspec.structs import replace

from ...core.facts import Run
from ...core.requests import Durations, SlowExchange, bin_start_s
from ...core.units import format_latency
from ..observations.runs import settled
from ..priced import PricedRecording
from ..result import LatencyBucket, RequestsOfRun, RequestTimes
from ..runtimes.aligned_timeline import AlignedTimeline
from . import counting, tails
from .activities import ActivityReader
from .stalls import DividedRequest, Stalls

# The scheduler's delays are judged by the one that this share of the slowest requests stay within.
_SCHEDULER_QUANTILE = 0.9
_EXITLESS = (
    "With exitless OCALLs it is unknown which thread served a request, and so what the slowest did."
)
_NO_PROBE = (
    "Requests were not timed, since that takes a probe which --pid cannot add to a running server. "
    "To time them, let sgxprof start it: `sgxprof record --load 'CMD' -- gramine-sgx APP`."
)


def explain(priced: PricedRecording, *, with_slowest: bool) -> RequestTimes:
    """Return the times of the requests, which has no figures for a program that served none."""
    facts = priced.model.facts
    judged = [counting.of_run(run) for run in _runs_to_time(priced)]
    runs = [requests for requests in judged if requests]
    if not runs:
        is_observed_server = facts.listens and facts.runtime == "gramine-sgx"
        return RequestTimes(not_timed=_NO_PROBE if is_observed_server else None)
    if problem := next((requests.problem for requests in runs if requests.problem), None):
        return RequestTimes(not_timed=problem)
    # The figures are those of one run, so that they agree with each other and with its load.
    runs.sort(key=lambda requests: requests.durations.quantile_s(0.99))
    middle = runs[(len(runs) - 1) // 2]
    durations = middle.durations
    counted = RequestTimes(
        count=durations.count,
        unit="request" if middle.is_confirmed else "round trip",
        notes=middle.notes,
    )
    if facts.forecast:
        # An emulator's times are not real.
        return counted
    times = replace(
        counted,
        p50_s=durations.quantile_s(0.5),
        p99_s=durations.quantile_s(0.99),
        max_s=durations.longest_s,
        histogram=[
            LatencyBucket(low_s=bin_start_s(number), high_s=bin_start_s(number + 1), count=count)
            for number, count in sorted(durations.bins.items())
        ],
        runs=[_of_one_run(requests.durations) for requests in runs],
    )
    timeline = priced.model.timeline
    if any(run.probe and run.probe.workers.calls for run in priced.model.facts.runs):
        return replace(times, notes=[*times.notes, _EXITLESS])
    if with_slowest and timeline:
        return _with_slowest(times, priced, timeline, reported=durations)
    return times


def _runs_to_time(priced: PricedRecording) -> list[Run]:
    """Return the runs that sgxprof disturbed least."""
    served = [run for run in priced.model.facts.runs if run.exchanges]
    timed = [run for run in served if run.role in ("timed", "emulated")]
    never_held = [run for run in timed if not (run.probe and run.probe.whole.held_s)]
    return settled(never_held or timed) or served[:1]


def _of_one_run(durations: Durations) -> RequestsOfRun:
    return RequestsOfRun(
        count=durations.count, p50_s=durations.quantile_s(0.5), p99_s=durations.quantile_s(0.99)
    )


def _with_slowest(
    times: RequestTimes, priced: PricedRecording, timeline: AlignedTimeline, *, reported: Durations
) -> RequestTimes:
    requests = counting.of_run(timeline.run)
    if not requests or requests.problem:
        return times
    count = requests.durations.count
    median_s = requests.durations.quantile_s(0.5)
    slowest = [exchange for exchange in timeline.stored.slow if requests.includes(exchange)]
    del slowest[max(count // 100, 1) :]
    if not slowest:
        return times
    reader = ActivityReader(
        priced, timeline, count=count, median_s=median_s, scheduler_s=_scheduler_s(slowest)
    )
    divided = [
        DividedRequest(exchange=exchange, activities=reader.read(exchange)) for exchange in slowest
    ]
    stalls = Stalls(divided, median_s=median_s)
    times = replace(times, slow=stalls.listed(timeline.to_reported))
    if requests.durations == reported:
        return replace(times, slowest=stalls.summary())
    other_run = (
        f"another run (99% within {format_latency(requests.durations.quantile_s(0.99))}, "
        f"longest {format_latency(requests.durations.longest_s)})"
    )
    common = tails.in_common(slowest, reported)
    if not common:
        note = f"No cause is given: the slowest were examined in {other_run}, whose tail differs."
        return replace(times, notes=[*times.notes, note])
    stalls = Stalls([slow for slow in divided if slow.exchange in common], median_s=median_s)
    note = f"The slowest 1% are from {other_run}."
    return replace(times, slowest=stalls.summary(), notes=[*times.notes, note])


def _scheduler_s(slowest: list[SlowExchange]) -> float:
    """Return for how long the scheduler often kept a slow request from a core."""
    delays_s = sorted(
        sum(pause.seconds for pause in exchange.pauses if pause.state == "queued")
        for exchange in slowest
    )
    return delays_s[int(_SCHEDULER_QUANTILE * len(delays_s))]
