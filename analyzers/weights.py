"""Gives each stack of a recording its weight in a flame graph, for the whole run or a period of it.

A view is what the weights measure: "time", "ocalls" (calls from the enclave to the host), "traps" or
"waits". They are numbers of samples, or microseconds. The weights of a period are its share of those
of the whole run, so periods add up to the run.

A plain graph needs little of the analysis, so the slow imports are made only where they are used.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..core import notes
from ..core.errors import SgxprofError
from ..core.facts import EvidenceKind
from ..core.recording import Recording
from ..core.stacks import Profile
from ..core.timeline import TimeRange
from . import view_profiles, views
from .runtimes.aligned_timeline import AlignedTimeline
from .runtimes.span import Span

if TYPE_CHECKING:
    from .result import Explanation
    from .runtimes.model import RuntimeModel
    from .time_weights import StackTimes

_NOTE_OF_KIND = {
    "native_time": "This is the native run, not an enclave.",
    "call_kinds": "These are the kinds of OCALL. The ocall_inner pass adds their callers.",
}


@dataclass(frozen=True, kw_only=True)
class WeightedStacks:
    """The stacks of one view, with their weights."""

    view: str
    # The span is the part of the recording that is drawn: all of it, or a server's load.
    span: Span
    # The kind of the profile, or None if its stacks are forecast from the trace of a native run.
    kind: EvidenceKind | None
    profile: Profile
    # There is one weight for each of the profile's stacks.
    weights: list[float]
    in_microseconds: bool
    # This sentence says what the microseconds, or a forecast, rest on.
    method: str | None = None
    # The weights cover this period, or else the whole span.
    period: TimeRange | None = None

    @property
    def notes(self) -> list[str]:
        """The sentences to show with a graph that stands alone."""
        sentences = self._notes_on_method()
        if self.kind:
            sentences += map(str, self.profile.warnings)
            sentences += notes.of_kind(self.span.recording.facts.warnings, *notes.OF_EMULATION)
        return sentences

    @property
    def notes_within_report(self) -> list[str]:
        """The sentences to show with a graph in a report, which has the recording's warnings."""
        sentences = self._notes_on_method()
        if self.kind:
            # A report names a stripped file only if it holds the main culprit of a cause.
            sentences += notes.of_kind(self.profile.warnings, "stripped")
        return sentences

    def _notes_on_method(self) -> list[str]:
        sentences = []
        if self.span.in_load:
            sentences.append("Only the server's load is shown.")
        if self.method:
            sentences.append(self.method)
        if not self.kind:
            return sentences
        if self.kind in _NOTE_OF_KIND:
            sentences.append(_NOTE_OF_KIND[self.kind])
        # These notes count samples, which for the waits are OCALLs and not time.
        if self.view != "waits":
            for reason in views.why_callers_are_missing(self.profile):
                sentences.append(f"In the whole run, {reason}" if self.period else reason)
        return sentences

    def why_empty(self, trap_count: int | None = None) -> str:
        """Return what to say in place of a graph that has no paths.

        `trap_count` is the number of traps that were counted in the same time, if that is known.
        """
        opening = f"There are no samples for the {self.view} view."
        if not self.kind:
            return f"{opening} The forecast has none in the program's own code."
        if self.period:
            timeline = AlignedTimeline.required(self.span.recording)
            if self.period.end_s <= timeline.to_reported(timeline.built_s):
                return "Nothing has run inside the enclave yet, since it is still being built."
        if self.view == "traps" and trap_count:
            return f"No sample fell on any of the {trap_count:,} traps."
        if self.view == "traps":
            reason = "If there were traps, too few were sampled."
        elif self.view == "waits":
            reason = "No working thread waited."
        elif self.period:
            reason = "None fell into this part of the run."
        else:
            reason = "Give the program more work."
        return " ".join([opening, reason, *notes.other_than(self.profile.warnings, "stripped")])

    def divided(self, edges_s: Sequence[float]) -> list[WeightedStacks]:
        """Return the whole span's stacks with their weights between each edge and the next."""
        import numpy as np

        from .timeline import waits
        from .timeline.progress import Progress, divide_count

        assert not self.period
        recording = self.span.recording
        timeline = AlignedTimeline.required(recording)
        if not self.kind or not timeline.has_stacks(self.kind):
            raise SgxprofError(
                f"The stacks for the {self.view} view come from a run without a timeline, so they "
                "can be drawn only for the whole run."
            )
        progress = Progress(timeline, edges_s, load_only=self.span.in_load)
        rows = self.span.rows(self.kind, _model_of(recording).symbols)
        if self.view == "waits":
            by_row = {
                row: progress.of_tracks(
                    waits.tracks_of_workers(timeline, row), otherwise=progress.of_time
                )
                for row in rows
            }
        else:
            by_row = progress.of_stacks(self.kind, rows)
        # The profile may lack some of the span's stacks, so they are matched by identity.
        by_stack = {id(row.stack): row_progress for row, row_progress in by_row.items()}

        columns: list[Sequence[float]] = []
        for stack, weight in zip(self.profile.stacks, self.weights, strict=True):
            if self.in_microseconds:
                columns.append((weight * np.diff(by_stack[id(stack)])).tolist())
            else:
                columns.append(divide_count(weight, by_stack[id(stack)]))
        return [
            dataclasses.replace(
                self,
                weights=[column[index] for column in columns],
                period=TimeRange(start_s=start_s, end_s=end_s),
            )
            for index, (start_s, end_s) in enumerate(itertools.pairwise(edges_s))
        ]


def for_view(
    recording: Recording,
    view: str,
    *,
    by_time: bool = False,
    whole_run: bool = False,
    time_range: TimeRange | None = None,
) -> WeightedStacks:
    """Return the stacks of a view. Raise an error if the recording cannot have that view.

    With `by_time`, the weights are microseconds. `whole_run` asks for all of a server's run, where
    otherwise only its load is drawn.
    """
    if not time_range:
        # Only the load of a server was timed, so only its stacks can be weighted by time.
        span = Span(recording, whole=whole_run and not by_time)
        return _weigh(span, view, by_time=by_time, beyond_load=False)

    timeline = AlignedTimeline.required(recording)
    time_range = timeline.within_run(time_range)
    beyond_load = timeline.reaches_beyond_load(time_range)
    span = Span(recording, whole=beyond_load)
    whole = _weigh(span, view, by_time=by_time, beyond_load=beyond_load)
    (part,) = whole.divided([time_range.start_s, time_range.end_s])
    return part


def note_on_count(stacks: WeightedStacks, result: Explanation) -> str | None:
    """Return a note if the whole run's graph of OCALLs and its counts have different totals."""
    if stacks.view != "ocalls" or stacks.in_microseconds or stacks.period:
        return None
    # The note on a forecast's method already says what its graph leaves out.
    if not stacks.kind or not result.counts.ocalls:
        return None
    drawn = round(sum(stacks.weights))
    counted = result.counts.ocalls + (result.counts.ecalls or 0)
    if drawn == counted:
        return None
    return f"These stacks cover {drawn:,} calls. The count of {counted:,} was taken separately."


def _weigh(span: Span, view: str, *, by_time: bool, beyond_load: bool) -> WeightedStacks:
    recording = span.recording
    facts = recording.facts
    kind: EvidenceKind | None = None
    times: StackTimes | None = None

    if facts.trace is not None and view in ("ocalls", "traps"):
        from . import time_weights

        profile, times = time_weights.forecast(_model_of(recording), view)
    else:
        kind, profile = view_profiles.choose(span, view)
        if view == "ocalls" and facts.gramine.build == "release":
            from .runtimes.gramine.symbols import without_debug_ocalls

            profile = without_debug_ocalls(profile)
        if view == "waits":
            from . import time_weights

            _require_waits(recording, profile)
            times = time_weights.of_waits(_model_of(recording), span)
        elif by_time and profile.stacks:
            from . import time_weights

            model = _model_of(recording, beyond_load=beyond_load)
            times = time_weights.of_view(model, view=view, kind=kind, profile=profile)

    in_microseconds = by_time or view == "waits"
    weights: list[float] = [stack.samples for stack in profile.stacks]
    if times and in_microseconds:
        weights = times.microseconds
    return WeightedStacks(
        view=view,
        span=span,
        kind=kind,
        profile=profile,
        weights=weights,
        in_microseconds=in_microseconds,
        method=times.note if times else None,
    )


def _require_waits(recording: Recording, profile: Profile) -> None:
    if any(stack.host_s for stack in profile.stacks):
        return
    if view_profiles.is_made_without_sgx(recording.facts):
        raise SgxprofError(view_profiles.NO_WAITS_IN_A_FORECAST)
    raise SgxprofError("There are no waits to draw. They need the stacks pass of `sgxprof record`.")


def _model_of(recording: Recording, *, beyond_load: bool = False) -> RuntimeModel:
    from .runtimes import models

    return models.read(recording, beyond_load=beyond_load)
