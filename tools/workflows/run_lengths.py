"""Says how long the next run of a pass will take, and when it is to be stopped.

A *pass* is one way to run the program for one kind of evidence. The estimates come from the runs that
a recording has so far, and from what each pass is known to add to a plain run.
"""

import math
import time

from ...collectors.running.passes import Pass
from ...core.facts import Run
from .plan import Plan
from .recording_writer import RecordingWriter

# An instrumented run is taken to hang after this many times its expected length, and so long more.
_HANG_RATIO = 10
_HANG_S = 120


def duration_s(run: Run) -> float:
    """Returns how long a run took. A server's wall time is its load's, so its start is added."""
    start_s = run.load.ready_s if run.load else None
    return (run.wall_s or 0) + (start_s or 0)


def hang_s(expected_s: float) -> float:
    """Returns the time after which a run of this expected length is taken to hang."""
    return _HANG_S + _HANG_RATIO * expected_s


class RunLengths:
    """Its answers follow the plan and the recording as those change."""

    def __init__(self, plan: Plan, writer: RecordingWriter) -> None:
        self._plan = plan
        self._writer = writer
        self._first: Run | None = None

    def note_first_run(self, run: Run) -> None:
        self._first = run

    @property
    def plain_run_s(self) -> float:
        recording = self._writer.recording
        runs = recording.runs_as("timed") or recording.facts.runs
        return duration_s(runs[0]) if runs else 0

    @property
    def ocalls(self) -> int:
        """The number of calls out of the enclave in one run, or 0 while it is not known."""
        if self._first and self._first.probe:
            return self._first.probe.whole.ocalls
        recording = self._writer.recording
        profiles = map(recording.profile, recording.names_of("call_kinds"))
        return next((profile.samples for profile in profiles if profile), 0)

    def is_known(self, name: str) -> bool:
        """Says whether a pass's length can be told from the runs so far."""
        has_run = bool(self._writer.recording.runs_of(name))
        return has_run or self._plan.offered[name].overhead.is_known

    def expected_s(self, name: str) -> float:
        if earlier := self._writer.recording.runs_of(name):
            return duration_s(earlier[-1])
        overhead = self._plan.offered[name].overhead
        running_s = overhead.expected_s(plain_run_s=self.plain_run_s, ocalls=self.ocalls)
        return overhead.setup_s + running_s

    def timeout_s(self, pass_: Pass) -> float:
        options = self._plan.options
        if options.timeout_s:
            limit_s = options.timeout_s
        elif pass_.is_timed or not self._first or self._plan.was_named(pass_.name):
            limit_s = math.inf
        else:
            limit_s = hang_s(self.expected_s(pass_.name))
        return min(limit_s, options.deadline - time.monotonic())
