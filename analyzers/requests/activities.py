"""Divides the time of one slow request among activities, each with its cause and its stack.

A request's threads worked or paused. Either is *usual* as far as every request does as much, and
that is counted for each request that the threads served meanwhile. So a request that only waited
its turn behind others has nothing unusual, however long that took.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ...core.costs import Basis
from ...core.facts import Run
from ...core.probed import Calls, Probed
from ...core.requests import ExchangeWork, Pause, SlowExchange, StackShare
from ..budget import culprits
from ..budget.files import short_path
from ..budget.stages import classify
from ..causes import edmm, emulation, epc_paging, first_touch, fork, transitions
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..priced import PricedRecording
from ..runtimes.aligned_timeline import AlignedTimeline
from ..timeline import waits

# These causes are no overhead of SGX. The kinds of wait, such as "lock", are causes here too.
APPLICATION = "application"
QUEUEING = "queueing"
NO_CORE = "cpu"

# The probe's history of a thread is no finer than this.
SHORTEST_STALL_S = 0.001
# Something is unusual if it exceeds the usual amount by this share of that, and of the median.
_UNUSUAL_SHARE = 0.5
# A call's time includes the wait for a core after it. Where the same call is mostly this many times
# quicker, it must have been delayed by more than a kernel's time slice to count as slow.
_QUICKER = 3
_TIME_SLICE_S = 0.005
# Other threads explain a wait if they spend this share of it in functions whose share of the whole
# run is half as large, or smaller by this lead. It takes this many ticks to tell.
_COVERED_SHARE = 0.5
_CLEAR_LEAD = 0.2
_FEWEST_TICKS = 2

_WAIT_TITLES = {
    "lock": "waiting for a lock or another thread",
    "gil": "waiting for Python's GIL",
    "sleep": "sleeping",
    "events": "waiting for a client, another server or a timer",
    "client": "waiting for a client",
    "unseen": "waiting for another thread",
}
# Only a stack tells a sleep from any other wait that has a time limit.
_TIMED_WAIT_TITLE = "a timed wait (a sleep, or a lock such as Python's GIL)"
_WORK_TITLES = {
    APPLICATION: "computing",
    transitions.ID: "many OCALLs",
    emulation.ID: "trapped instructions",
    first_touch.ID: "first touches of memory",
    edmm.ID: "adding pages",
    epc_paging.ID: "paging",
    fork.ID: "a fork",
}


@dataclass(frozen=True, kw_only=True)
class RequestActivity:
    """A part of a request's time."""

    cause: str
    title: str  # These are words such as "fsync OCALLs".
    seconds: float
    is_unusual: bool
    row: Samples | None = None  # This is the stack to blame, if any is.
    waiter: Samples | None = None  # This stack waited for the other thread's `row`.
    basis: Basis = "measured"


def function_of(row: Samples | None) -> tuple[str, str] | None:
    """Return a value that is equal for all the stacks that blame one function."""
    return culprits.grouping_key(*row.blamed) if row and row.blamed else None


class ActivityReader:
    """Reads the slow requests of the run that has the timeline."""

    def __init__(
        self,
        priced: PricedRecording,
        timeline: AlignedTimeline,
        *,
        count: int,
        median_s: float,
        scheduler_s: float,
    ) -> None:
        """The run had `count` requests. `scheduler_s` is how long slow ones often lacked a core."""
        self._observations = observations = priced.observations
        self._count = count
        self._median_s = median_s
        self._scheduler_s = scheduler_s
        self._forks = timeline.stored.builds[1:]
        self._window_s = max(timeline.work[1] - timeline.work[0], SHORTEST_STALL_S)
        self._claims = classify(observations, priced.model.causes)
        self._probe = _probe_of(timeline.run)
        # The rows of a server's load are scaled to the requests of the timed runs.
        self._scale = priced.model.span.scale(timeline.run_index)
        self._fault_cause, self._fault_cost = _what_faults_are(priced)
        stacks = observations.stacks
        self._rows = {
            (profile, row.index): row
            for profile, rows in (
                ("time", stacks.time),
                ("calls", stacks.calls),
                ("traps", stacks.traps),
            )
            for row in rows
        }
        # This has the seconds that each function ran in the whole run.
        self._running_s: dict[tuple[str, str] | None, float] = defaultdict(float)
        for row in stacks.time:
            self._running_s[function_of(row)] += row.count * self._probe.period_s

    def read(self, exchange: SlowExchange) -> list[RequestActivity]:
        served = max(exchange.work.replies, 1)
        activities = list(self._of_work(exchange.work, served=served))
        end_s = exchange.start_s + exchange.duration_s
        meets_fork = any(start < end_s and exchange.start_s < end for start, end in self._forks)
        for pause in exchange.pauses:
            activities += self._of_pause(pause, served=served, meets_fork=meets_fork)
        return [activity for activity in activities if activity.seconds > 0]

    def _is_unusual(self, seconds: float, *, usual_s: float, least_s: float = 0) -> bool:
        least_s = max(least_s, SHORTEST_STALL_S, _UNUSUAL_SHARE * max(usual_s, self._median_s))
        return seconds - usual_s >= least_s

    def _usual_s(self, run_s: float, *, served: float) -> float:
        """Return the part of the run's seconds that goes with so many requests."""
        return served * min(run_s / self._count, self._median_s)

    def _weighted(self, shares: list[StackShare], profile: str) -> list[tuple[Samples, float]]:
        return [
            (row, share.amount)
            for share in shares
            if share.profile == profile and (row := self._rows.get((profile, share.stack)))
        ]

    def _of_work(self, work: ExchangeWork, *, served: float) -> Iterator[RequestActivity]:
        ticks = self._probe.whole.ticks
        usual_s = self._usual_s((ticks.total - ticks.asking) * self._probe.period_s, served=served)
        if not self._is_unusual(work.seconds, usual_s=usual_s):
            yield RequestActivity(
                cause=QUEUEING,
                title="waiting for other requests",
                seconds=work.seconds * (served - 1) / served,
                is_unusual=False,
            )
            return
        # The counted events are priced, and the ticks divide what is left.
        ticked = self._weighted(work.stacks, "time")
        inside = [(row, weight) for row, weight in ticked if not row.crossing] or ticked
        events = (
            (transitions.ID, "ocall", work.ocalls, self._weighted(work.stacks, "calls")),
            (emulation.ID, "trap", work.traps, self._weighted(work.stacks, "traps")),
            (self._fault_cause, self._fault_cost, work.faults, inside),
        )
        costs = self._observations.costs
        priced_s = sum(count * costs[cost].seconds.value for _, cost, count, _ in events)
        # Of the work, only the part that is beyond the usual is to be explained.
        unusual_share = 1 - usual_s / work.seconds
        fitting = min(work.seconds / priced_s, 1) if priced_s else 1
        for cause, cost, count, rows in events:
            seconds = count * costs[cost].seconds.value * fitting * unusual_share
            for row, part_s in _shared_out(seconds, rows):
                is_forking = row and self._cause_of(row) == fork.ID
                yield _working(fork.ID if is_forking else cause, part_s, row, costs[cost].basis)
        rest_s = (work.seconds - priced_s * fitting) * unusual_share
        for row, part_s in _shared_out(rest_s, inside):
            yield _working(self._cause_of(row), part_s, row, "measured")

    def _cause_of(self, row: Samples | None) -> str:
        return (self._claims[row].cause if row in self._claims else "") or APPLICATION

    def _of_pause(self, pause: Pause, *, served: float, meets_fork: bool) -> list[RequestActivity]:
        if pause.state == "queued":
            return [_without_core(pause.seconds)]
        row = None if pause.stack is None else self._rows.get(("calls", pause.stack))
        cause, title = _kind_of(pause, row, meets_fork=meets_fork)
        is_known_sleep = row is not None and cause == "sleep"
        waits_for_thread = not (cause == fork.ID or pause.state == "io" or is_known_sleep)
        others = self._awaited(pause) if waits_for_thread else []
        if pause.state == "unseen" and waits_for_thread and not others:
            return []
        seconds = pause.seconds
        if others:
            cause, title = ("lock", _WAIT_TITLES["unseen"]) if cause == "io" else (cause, title)
        elif waits_for_thread:
            # A thread also waits for another while that lacks a core, or is held by sgxprof.
            seconds = max(seconds - pause.others_delayed_s, 0)

        calls = self._calls_like(pause, row)
        is_always_slow = calls.count and _QUICKER * calls.host_s / calls.count >= seconds
        least_s = max(2 * self._scheduler_s, _TIME_SLICE_S)
        if row and waits_for_thread:
            least_s = 2 * self._scheduler_s
        elif is_always_slow and not waits_for_thread:
            least_s = 0
        usual_s = self._usual_s(calls.host_s, served=served)
        if not self._is_unusual(seconds, usual_s=usual_s, least_s=least_s):
            return [RequestActivity(cause=cause, title=title, seconds=seconds, is_unusual=False)]
        # An event loop waits in one place, whatever it waits for.
        is_blamable = row and row.blamable_frames and pause.state not in ("events", "client")
        waiter = row if is_blamable else None
        return [
            RequestActivity(
                cause=cause,
                title=title,
                seconds=part_s,
                is_unusual=True,
                row=other or waiter,
                waiter=waiter if other else None,
            )
            for other, part_s in _shared_out(seconds - usual_s, others)
        ]

    def _calls_like(self, pause: Pause, row: Samples | None) -> Calls:
        """Return the totals of the run's OCALLs from that stack, or else of that kind."""
        if row:
            return Calls(
                count=round(row.count / self._scale), host_s=row.stack.host_s / self._scale
            )
        return self._probe.whole.calls.get(pause.ocall, Calls())

    def _awaited(self, pause: Pause) -> list[tuple[Samples, float]]:
        """Return the stacks of other threads that explain a wait, with their seconds, or none."""
        stacks = [
            (row, seconds)
            for row, seconds in self._weighted(pause.meanwhile, "calls")
            if _is_blocked_at_work(row)
            and self._is_more_frequent(seconds / pause.seconds, run_s=row.stack.host_s)
        ]
        running = self._weighted(pause.meanwhile, "time")
        if sum(seconds for _, seconds in running) >= _FEWEST_TICKS * self._probe.period_s:
            stacks += [
                (row, seconds)
                for row, seconds in running
                if row.blamed
                and self._is_more_frequent(
                    seconds / pause.seconds, run_s=self._running_s[function_of(row)]
                )
            ]
        covered_s = sum(seconds for _, seconds in stacks)
        return stacks if covered_s >= _COVERED_SHARE * pause.seconds else []

    def _is_more_frequent(self, share: float, *, run_s: float) -> bool:
        """Tell whether a share of a wait is well above that which these seconds have of the run."""
        usual_share = run_s / self._scale / self._window_s
        return min(share, 1) >= min(2 * usual_share, usual_share + _CLEAR_LEAD)


def _is_blocked_at_work(row: Samples) -> bool:
    """Tell whether the user's code sleeps or waits for a file here, and does not wait for work."""
    waits_for_work = row.ocall in ("poll", "accept", "recv")
    return (
        bool(row.blamable_frames) and waits.kind_of(row) in ("io", "sleep") and not waits_for_work
    )


def _probe_of(run: Run) -> Probed:
    assert run.probe, "only a run with the probe has a timeline"
    return run.probe


def _what_faults_are(priced: PricedRecording) -> tuple[str, str]:
    """Return the cause that most of the run's page faults have, and the name of their unit cost."""
    if priced.observations.enclave.edmm:
        return edmm.ID, "edmm_page"
    seconds: dict[str, float] = defaultdict(float)
    for charge in priced.budget.charges:
        seconds[charge.account.cause] += charge.cpu.value
    if seconds[epc_paging.ID] > seconds[first_touch.ID]:
        return epc_paging.ID, "epc_reload"
    return first_touch.ID, "first_touch"


def _kind_of(pause: Pause, row: Samples | None, *, meets_fork: bool) -> tuple[str, str]:
    """Return the cause of a wait, and words for it. A child was being built if it `meets_fork`."""
    may_be_forking = meets_fork and pause.state in ("io", "unseen")
    if row.has(Tag.FORKING) if row else may_be_forking:
        return fork.ID, _WORK_TITLES[fork.ID]
    if pause.state == "io":
        is_file = pause.file and not pause.file.startswith("[")
        place = short_path(pause.file) if is_file else pause.file.strip("[]")
        return "io", f"{pause.ocall} OCALLs on {place}" if place else f"{pause.ocall} OCALLs"
    if pause.state in ("events", "client"):
        return "io", _WAIT_TITLES[pause.state]
    if pause.state == "unseen":
        return "lock", _WAIT_TITLES["unseen"]
    if pause.state == "sleep" and not row:
        return "sleep", _TIMED_WAIT_TITLE
    kind = (waits.kind_of(row) or "lock") if row else pause.state
    return kind, _WAIT_TITLES.get(kind, _WAIT_TITLES["lock"])


def _shared_out(
    seconds: float, rows: list[tuple[Samples, float]]
) -> list[tuple[Samples | None, float]]:
    """Divide seconds among stacks by their weights. Without any, they stay whole."""
    total = sum(weight for _, weight in rows)
    if not total:
        return [(None, seconds)]
    return [(row, seconds * weight / total) for row, weight in rows]


def _working(cause: str, seconds: float, row: Samples | None, basis: Basis) -> RequestActivity:
    title = _WORK_TITLES.get(cause, f"Gramine's own work ({cause})")
    return RequestActivity(
        cause=cause, title=title, seconds=seconds, is_unusual=True, row=row, basis=basis
    )


def _without_core(seconds: float) -> RequestActivity:
    return RequestActivity(
        cause=NO_CORE, title="waiting for a core", seconds=seconds, is_unusual=False
    )
