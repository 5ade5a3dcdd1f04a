"""Finds what the slowest requests did that the others did not: the causes, and their functions.

The *excess* is the time by which the slowest requests exceeded the median, and all shares are of
that. One stall can delay many requests at once. Those that overlap are one *episode*.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec import UNSET
from msgspec.structs import replace

from ...core import statistics
from ...core.requests import SlowExchange
from ...core.units import format_latency
from ..budget import culprits
from ..observations.samples import Samples
from ..result import Cause, Culprit, SlowestRequests, SlowRequest
from .activities import NO_CORE, QUEUEING, SHORTEST_STALL_S, RequestActivity, function_of

# A cause or a function with less of the excess does not explain the slowest requests.
_SMALLEST_SHARE = 0.1
# Every server is slow once or twice, as for its first request. What is seen in fewer episodes than
# this is named only if it took this long.
_FEWEST_EPISODES = 3
_LONG_STALL_S = 0.05
_MOST_LISTED = 100


@dataclass(frozen=True, kw_only=True)
class DividedRequest:
    """A slow request with its activities."""

    exchange: SlowExchange
    activities: list[RequestActivity]


_Choice = Callable[[RequestActivity], bool]


class Stalls:
    """Judges the slowest requests of one run, which are given with the slowest first."""

    def __init__(self, requests: list[DividedRequest], *, median_s: float) -> None:
        self._requests = requests
        self._excess_s = sum(max(slow.exchange.duration_s - median_s, 0) for slow in requests)
        # A busy machine must not hide a stall, so what explains the tail is judged without that.
        self._own_excess_s = self._excess_s - sum(self._amounts(_of_cause(NO_CORE)))
        self._unusual = [
            activity for slow in requests for activity in slow.activities if activity.is_unusual
        ]
        self._named = {
            function
            for function in {function_of(activity.row) for activity in self._unusual}
            if function and self._explains(_in_function(function))
        }
        causes = {activity.cause for activity in self._unusual} | {NO_CORE, QUEUEING}
        self._causes = {cause for cause in causes if self._explains(_of_cause(cause))}
        # A function's stall may be spread over several causes, of which the largest is shown.
        for function in self._named:
            own = filter(_in_function(function), self._unusual)
            self._causes.add(max(own, key=lambda activity: activity.seconds).cause)

    def summary(self) -> SlowestRequests:
        causes = [self._cause(cause) for cause in sorted(self._causes)]
        return SlowestRequests(
            causes=sorted(causes, key=lambda cause: -cause.seconds),
            culprits=self._culprits(self._blamed(self._unusual), total_s=self._excess_s),
            count=len(self._requests),
        )

    def listed(self, to_reported: Callable[[float], float]) -> list[SlowRequest]:
        """Describe the very slowest. `to_reported` converts their times to the reports' clock."""
        return [self._described(slow, to_reported) for slow in self._requests[:_MOST_LISTED]]

    def _amounts(self, is_chosen: _Choice) -> list[float]:
        """Return the seconds of the chosen activities in each request."""
        return [
            sum(activity.seconds for activity in slow.activities if is_chosen(activity))
            for slow in self._requests
        ]

    def _explains(self, is_chosen: _Choice) -> bool:
        amounts = self._amounts(is_chosen)
        if not amounts or sum(amounts) < _SMALLEST_SHARE * self._own_excess_s:
            return False
        stalled = [
            slow.exchange
            for slow, seconds in zip(self._requests, amounts, strict=True)
            if seconds >= SHORTEST_STALL_S
        ]
        return _count_episodes(stalled) >= _FEWEST_EPISODES or max(amounts) >= _LONG_STALL_S

    def _blamed(self, activities: Iterable[RequestActivity]) -> list[tuple[Samples, float]]:
        return [
            (activity.row, activity.seconds)
            for activity in activities
            if activity.row and function_of(activity.row) in self._named
        ]

    @staticmethod
    def _culprits(stacks: list[tuple[Samples, float]], *, total_s: float) -> list[Culprit]:
        """The intervals of shares are left out, since they rest on the stacks of the whole run."""
        blamed_s = sum(seconds for _, seconds in stacks)
        return [
            replace(
                culprit, share=culprit.share * blamed_s / max(total_s, blamed_s), interval=UNSET
            )
            for culprit in culprits.of_timed_calls(stacks)
        ]

    def _cause(self, cause: str) -> Cause:
        """Its seconds are the mean over the slowest requests."""
        is_chosen = _of_cause(cause)
        own = [act for slow in self._requests for act in slow.activities if is_chosen(act)]
        amounts = self._amounts(is_chosen)
        mean = statistics.mean(amounts).clipped(0, max(amounts))
        parts: dict[str, float] = defaultdict(float)
        for activity in own:
            parts[activity.title] += activity.seconds / len(amounts)
        # Those that it hardly touched are left out of the typical length.
        least_s = min(SHORTEST_STALL_S, max(amounts))
        lengths_s = sorted(seconds for seconds in amounts if seconds >= least_s)
        evidence = (
            f"{max(parts, key=parts.__getitem__)}: {format_latency(lengths_s[len(lengths_s) // 2])} "
            f"in {len(lengths_s):,} of the {len(amounts):,} slowest"
        )
        stacks = self._blamed(own)
        waiters = [(act.waiter, act.seconds) for act in own if act.waiter]
        return Cause(
            id=cause,
            seconds=mean.value,
            low_s=mean.low,
            high_s=mean.high,
            basis=max(own, key=lambda activity: activity.seconds).basis,
            evidence=[evidence, *_describe_waiter(waiters)],
            parts=dict(parts),
            culprits=self._culprits(stacks, total_s=sum(amounts)),
        )

    def _described(
        self, slow: DividedRequest, to_reported: Callable[[float], float]
    ) -> SlowRequest:
        exchange = slow.exchange
        request = SlowRequest(
            start_s=to_reported(exchange.start_s),
            duration_s=exchange.duration_s,
            pid=exchange.pid,
            thread=exchange.slot,
        )
        by_title: dict[str, list[RequestActivity]] = defaultdict(list)
        for activity in slow.activities:
            by_title[activity.title].append(activity)
        largest = max(by_title.values(), key=_total_s, default=[])
        if _total_s(largest) < SHORTEST_STALL_S:
            return request
        function = None
        if stacks := self._blamed(largest):
            row, _ = max(stacks, key=lambda stack: stack[1])
            function = row.blamed[0].function if row.blamed else None
        return replace(
            request, activity=largest[0].title, cause=largest[0].cause, function=function
        )


def _total_s(activities: list[RequestActivity]) -> float:
    return sum(activity.seconds for activity in activities)


def _in_function(function: tuple[str, str]) -> _Choice:
    return lambda activity: activity.is_unusual and function_of(activity.row) == function


def _of_cause(cause: str) -> _Choice:
    """The lack of a core and the wait behind other requests are no stalls, but explain a tail."""
    is_no_stall = cause in (NO_CORE, QUEUEING)
    return lambda activity: activity.cause == cause and (activity.is_unusual or is_no_stall)


def _count_episodes(exchanges: list[SlowExchange]) -> int:
    episodes = 0
    end_s = -math.inf
    for exchange in sorted(exchanges, key=lambda exchange: exchange.start_s):
        if exchange.start_s >= end_s:
            episodes += 1
        end_s = max(end_s, exchange.start_s + exchange.duration_s)
    return episodes


def _describe_waiter(waiters: list[tuple[Samples, float]]) -> list[str]:
    """Say where the requests themselves waited, if another thread's function is to blame."""
    return [
        f"the requests waited in {culprits.describe(waiter)}"
        for waiter in culprits.of_timed_calls(waiters)[:1]
    ]
