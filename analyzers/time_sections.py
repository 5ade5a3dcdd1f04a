"""Makes the sections of an explanation that need a timeline: phases, stalls, threads and waits.

A phase is a period in which the program behaves alike. A stall is a function that takes a thread
over now and then. Each section is a function of a range of time, which may be the whole run.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from ..core.timeline import TimeRange
from . import period_times
from .budget.culprits import place
from .periods import DividedRun, Period
from .priced import PricedRecording
from .result import Concurrency, Phase, Stall, ThreadTimes, Wait
from .runtimes.aligned_timeline import AlignedTimeline
from .slowdown import Slowdown
from .timeline import phases, stalls, threads, waits
from .timeline.activity import FunctionActivity

_MOST_STALLS = 10
_MOST_STARTS = 100


class TimeSections:
    """Gives the sections for one priced run. Ranges and edges are on the clock of the reports."""

    def __init__(
        self, priced: PricedRecording, *, whole: Slowdown, timeline: AlignedTimeline
    ) -> None:
        self._priced = priced
        self._observations = priced.observations
        self._whole = whole
        self._timeline = timeline
        self._load_only = priced.model.span.in_load
        self._activity = FunctionActivity(timeline, priced.observations)
        # The work is what follows the start-up, or a server's load. It is on the sampled clock.
        self._work = phases.period_of_work(self._activity)
        self._stalls = stalls.find(self._activity, self._work)
        self._phases = phases.divide(
            self._activity, work=self._work, stalls=self._stalls, load_only=self._load_only
        )

    def _divided(self, edges_s: Sequence[float]) -> DividedRun:
        return DividedRun(self._priced, whole=self._whole, timeline=self._timeline, edges_s=edges_s)

    @cached_property
    def _by_phase(self) -> DividedRun:
        edges_s = [self._phases[0].start_s, *(phase.end_s for phase in self._phases)]
        return self._divided([self._timeline.to_reported(edge_s) for edge_s in edges_s])

    def periods(self, edges_s: Sequence[float]) -> list[Period]:
        """Return the period between each edge and the next."""
        if list(edges_s) == self._by_phase.edges_s:
            return self._by_phase.periods(period_times.of_phases(self._by_phase, self._timeline))
        run = self._divided(edges_s)
        walls_s = period_times.of_periods(run, phases=self._by_phase, timeline=self._timeline)
        return run.periods(walls_s)

    def phases(self, time_range: TimeRange, *, with_advice: bool) -> list[Phase]:
        """Return the phases, as far as they lie within the range."""
        edges_s = [time_range.clip(edge_s) for edge_s in self._by_phase.edges_s]
        return [
            Phase(
                name=phase.name,
                start_s=edges_s[index],
                end_s=edges_s[index + 1],
                causes=period.causes,
                advice=period.advice(period.causes) if with_advice else [],
                stage=phase.stage,
                wall_s=period.wall_s,
                counts=period.counts(),
                ocalls_by_kind=period.ocalls_by_kind(),
                hotspots=period.hotspots(),
            )
            for index, (phase, period) in enumerate(
                zip(self._phases, self.periods(edges_s), strict=True)
            )
            if edges_s[index + 1] > edges_s[index]
        ]

    def stalls(self, time_range: TimeRange) -> list[Stall]:
        timeline = self._timeline
        start_s, end_s = timeline.overlap(time_range, (0, timeline.stored.seconds))
        within = [stall.between(start_s, end_s) for stall in self._stalls]
        occurring = [stall for stall in within if stall.episodes]
        return [
            Stall(
                function=stall.function,
                place=place(self._activity.frames[stall.function]),
                count=len(stall.episodes),
                length_s=stall.length_s,
                period_s=stall.period_s,
                starts_s=[
                    timeline.to_reported(episode.start_s)
                    for episode in stall.episodes[:_MOST_STARTS]
                ],
            )
            for stall in occurring[:_MOST_STALLS]
        ]

    def _running_period(self, time_range: TimeRange) -> tuple[float, float]:
        """Return the part of the range in which the enclave ran, on the sampled clock."""
        timeline = self._timeline
        if self._load_only:
            return timeline.overlap(time_range, timeline.work)
        return timeline.overlap(time_range, (timeline.built_s, timeline.stored.seconds))

    def threads(self, time_range: TimeRange) -> list[ThreadTimes]:
        return threads.times(self._timeline, self._observations, self._running_period(time_range))

    def waits(self, time_range: TimeRange) -> list[Wait]:
        return waits.find(self._timeline, self._observations, self._running_period(time_range))

    def concurrency(self, time_range: TimeRange, waited: list[Wait]) -> Concurrency | None:
        """Return how many threads ran at once. `waited` has the waits of the same range."""
        period = self._timeline.overlap(time_range, self._work)
        return waits.concurrency(self._timeline, self._observations, waits=waited, period=period)
