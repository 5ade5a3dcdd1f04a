"""Says how much of a run's evidence had come in by given moments.

A run is priced once, as a whole. To explain a period of it, each count, stack and charge is divided
over time by the run's timeline. The tool for that is an item's *progress*: an array with a number
for each of the moments, which is the share of the item that lies before that moment. It rises from
0 at the start to 1 at the end, so the shares of neighbouring periods add up by construction.

The timeline stores tracks. A track holds the amounts of one thing over time: the OCALLs of one kind,
a thread's seconds in one state, or the samples of one stack.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ...core.facts import EvidenceKind
from ...core.timeline import NONE, OCALL_PREFIX, RUNNING, Track
from ..causes import (
    edmm,
    emulation,
    epc_paging,
    first_touch,
    fork,
    interrupts,
    startup,
    teardown,
    transitions,
)
from ..observations.samples import Samples
from ..observations.uses import Charge
from ..runtimes.aligned_timeline import AlignedTimeline

if TYPE_CHECKING:
    from ..runtimes.aligned_timeline import Amounts

# The tracks of calls are named "ocall pwrite" under Gramine. Under Intel's SDK they are named
# "ocall ocall NAME", "ocall ecall NAME", or either with "switchless" as the second word.
_SWITCHLESS_PREFIX = f"{OCALL_PREFIX}switchless "
_ECALL_PREFIXES = (f"{OCALL_PREFIX}ecall ", f"{_SWITCHLESS_PREFIX}ecall ")

# These causes are priced from a count, and this track says when the counted events happened.
_TRACK_OF_CAUSE = {
    emulation.ID: "traps",
    first_touch.ID: "faults",
    edmm.ID: "faults",
    epc_paging.ID: "faults",
    interrupts.ID: "aex",
}


def divide_count(count: float, progress: Amounts) -> list[int]:
    """Return a whole number for each period. They add up, however the run is divided."""
    parts: list[int] = np.diff(np.round(count * progress)).astype(int).tolist()
    return parts


class Progress:
    """Gives the progress of each kind of evidence at a fixed series of moments."""

    def __init__(
        self, timeline: AlignedTimeline, moments_s: Sequence[float], *, load_only: bool
    ) -> None:
        """The moments are in rising order, on the clock of the reports.

        With `load_only`, the evidence covers only a server's load, and so is complete at its end.
        """
        self._timeline = timeline
        self._start_s, self._end_s = timeline.covered(load_only=load_only)
        sampled_moments = [timeline.to_sampled(moment_s) for moment_s in moments_s]
        self._moments = np.clip(sampled_moments, self._start_s, self._end_s)
        # Nothing runs in an enclave before it is built, even if a track's first step begins earlier.
        self._track_moments = np.where(
            self._moments <= timeline.built_s, self._start_s, self._moments
        )
        self._counters: dict[str, list[Track]] = defaultdict(list)
        for track in timeline.stored.tracks:
            if track.stack == NONE:
                self._counters[track.name].append(track)

    @cached_property
    def of_time(self) -> Amounts:
        """The progress of something that is spread evenly over the run."""
        return self._of_periods([(self._start_s, self._end_s)])

    @cached_property
    def of_cpu_time(self) -> Amounts:
        """The progress of the time for which the enclave's threads ran."""
        return self.of_tracks(self._tracks_named(RUNNING), otherwise=self.of_time)

    def of_counters(self, names: Iterable[str]) -> Amounts:
        """Return the progress of the events that the tracks with these names count."""
        return self.of_tracks(self._tracks_named(names), otherwise=self.of_cpu_time)

    def of_call(self, kind: str, name: str) -> Amounts:
        """Return the progress of one ECALL or OCALL, whether or not it was switchless."""
        names = [f"{OCALL_PREFIX}{kind} {name}", f"{_SWITCHLESS_PREFIX}{kind} {name}"]
        if kind == "ocall":
            names.append(f"{OCALL_PREFIX}{name}")
        # The timeline of an enclave that was running already does not tell the kinds apart.
        return self.of_tracks(self._tracks_named(names), otherwise=self.of_ocalls)

    @cached_property
    def of_ocalls(self) -> Amounts:
        calls = (name for name in self._counters if name.startswith(OCALL_PREFIX))
        others = (*_ECALL_PREFIXES, _SWITCHLESS_PREFIX)
        return self.of_counters(name for name in calls if not name.startswith(others))

    @cached_property
    def of_ecalls(self) -> Amounts:
        return self.of_counters(name for name in self._counters if name.startswith(_ECALL_PREFIXES))

    @cached_property
    def of_switchless_calls(self) -> Amounts:
        names = (name for name in self._counters if name.startswith(_SWITCHLESS_PREFIX))
        return self.of_counters(names)

    def of_tracks(
        self, tracks: Iterable[Track], *, otherwise: Amounts, moments: Amounts | None = None
    ) -> Amounts:
        """Return the progress of the tracks' sum, or `otherwise` if they hold nothing."""
        if moments is None:
            moments = self._track_moments
        with_ends = np.concatenate(([self._start_s], moments, [self._end_s]))
        reached = np.zeros(len(with_ends))
        for track in tracks:
            reached += track.reached(with_ends, self._timeline.stored.seconds)
        if reached[-1] <= reached[0]:
            return otherwise
        progress: Amounts = (reached[1:-1] - reached[0]) / (reached[-1] - reached[0])
        return progress

    def of_stacks(self, kind: EvidenceKind, rows: Sequence[Samples]) -> dict[Samples, Amounts]:
        """Return the progress of each stack of a profile, or nothing if it is another run's."""
        if not self._timeline.has_stacks(kind):
            return {}
        by_counter: dict[str | None, list[Samples]] = defaultdict(list)
        for row in rows:
            by_counter[self._counter_of(kind, row)].append(row)

        progress = {}
        for counter, group in by_counter.items():
            counted = self.of_cpu_time
            moments = self._track_moments
            if counter:
                counted = self.of_counters([counter])
                moments = self._matching_moments(kind, group, counted)
            for row in group:
                tracks = self._timeline.tracks_of(kind, row)
                progress[row] = self.of_tracks(tracks, otherwise=counted, moments=moments)
        return progress

    def of_charge(self, charge: Charge, stacks: Mapping[Samples, Amounts]) -> Amounts:
        """Return the progress of a charge's wall time. `stacks` has the progress of each stack."""
        if charge.account == startup.BUILDING:
            # Intel's SDK builds each enclave on request. Gramine's later ones are those of forks.
            builds = self._timeline.stored.builds
            return self._of_periods(builds if self._timeline.run.enclaves else builds[:1])
        if charge.account == fork.BUILDING and len(self._timeline.stored.builds) > 1:
            return self._of_periods(self._timeline.stored.builds[1:])

        rows = [(row, weight) for row, weight in charge.rows if row in stacks and weight > 0]
        if charge.account.cause == transitions.ID and charge.count is not None:
            # The counters time OCALLs far better than the few ticks that found a thread in one.
            rows = [(row, weight) for row, weight in rows if row.is_ocall]
        if not rows:
            return self._of_charge_without_stacks(charge)

        # CPU time takes less wall time while several threads run at once.
        weights = [weight / (row.at_once or 1) for row, weight in rows]
        progress = np.zeros(len(self._moments))
        for (row, _), weight in zip(rows, weights, strict=True):
            progress += stacks[row] * weight
        return progress / sum(weights)

    def _of_charge_without_stacks(self, charge: Charge) -> Amounts:
        account = charge.account
        if account.cause == startup.ID:
            built_s = self._timeline.built_s
            return self._of_periods([(built_s, built_s + charge.cpu.value)])
        if account.cause == teardown.ID:
            return self._of_periods([(self._end_s - charge.cpu.value, self._end_s)])
        if account.cause in _TRACK_OF_CAUSE:
            return self.of_counters([_TRACK_OF_CAUSE[account.cause]])
        if account == transitions.TIME_QUERIES:
            return self.of_call("ocall", "gettime")
        if account.cause != transitions.ID:
            return self.of_cpu_time
        if account.part == "ecalls":
            return self.of_ecalls
        if account.part == "switchless":
            return self.of_switchless_calls
        return self.of_ocalls

    def _of_periods(self, periods: Sequence[tuple[float, float]]) -> Amounts:
        """Return the progress of something that is spread evenly over these periods."""
        passed = np.zeros(len(self._moments))
        length_s = 0.0
        for start_s, end_s in np.clip(periods, self._start_s, self._end_s):
            passed += np.clip(self._moments, start_s, end_s) - start_s
            length_s += end_s - start_s
        if length_s <= 0:
            # It happened before the timeline began, so it counts for the very first moment.
            return (self._moments > self._start_s).astype(np.float64)
        return passed / length_s

    def _tracks_named(self, names: Iterable[str]) -> list[Track]:
        return [track for name in names for track in self._counters.get(name, ())]

    def _counter_of(self, kind: EvidenceKind, row: Samples) -> str | None:
        """Return the name of the track that counts exactly the events which a stack samples."""
        names = []
        if kind == "traps":
            names = ["traps"]
        elif kind == "calls":
            names = [f"{OCALL_PREFIX}{row.leaf.function}", f"{OCALL_PREFIX}{row.ocall}"]
        return next((name for name in names if name in self._counters), None)

    def _matching_moments(
        self, kind: EvidenceKind, rows: Sequence[Samples], counted: Amounts
    ) -> Amounts:
        """Return the moments at which the stacks had made the same progress as their counter.

        Only some events get a stack, which then stands for many, so the stacks run a little ahead
        of the exact count or behind it. Cutting them at these moments gives each period as many
        events in its stacks as were counted in it.
        """
        starts = []
        ends = []
        amounts = []
        for row in rows:
            tracks = self._timeline.tracks_of(kind, row)
            tracked = sum(track.total for track in tracks)
            for track in tracks if tracked else ():
                step_starts, step_ends = track.step_bounds(self._timeline.stored.seconds)
                starts.append(step_starts)
                ends.append(step_ends)
                amounts.append(np.array(track.amounts) * (row.count / tracked))
        if not amounts:
            return self._track_moments

        times, reached = _running_total(
            starts=np.concatenate(starts),
            ends=np.concatenate(ends),
            amounts=np.concatenate(amounts),
        )
        first, last = np.interp([self._start_s, self._end_s], times, reached)
        matching = np.interp(first + counted * (last - first), reached, times)
        matching[counted <= 0] = self._start_s
        matching[counted >= 1] = self._end_s
        clipped: Amounts = np.clip(matching, self._start_s, self._end_s)
        return clipped


def _running_total(*, starts: Amounts, ends: Amounts, amounts: Amounts) -> tuple[Amounts, Amounts]:
    """Return times, and the sum by each, of amounts that are spread evenly over their periods."""
    times = np.unique(np.concatenate((starts, ends)))
    rates = amounts / (ends - starts)
    rate_changes = np.zeros(len(times))
    np.add.at(rate_changes, np.searchsorted(times, starts), rates)
    np.add.at(rate_changes, np.searchsorted(times, ends), -rates)
    gains = np.maximum(rate_changes.cumsum()[:-1], 0) * np.diff(times)
    return times, np.concatenate(([0], gains.cumsum()))
