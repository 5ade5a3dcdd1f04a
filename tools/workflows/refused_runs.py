"""Tells the user of `record` which runs are left out to protect their data, and asks if it can.

A *pass* is one way of running the program. The data guard refuses a run of a pass when that would
repeat something that the first run did, such as appending to a file or calling a server.
"""

from __future__ import annotations

from collections.abc import Iterable

from ...collectors.running.passes import Plan, Problem
from ...core.facts import Skipped
from .engine.data_guard import DataGuard
from .progress import ask, say
from .recording_writer import RecordingWriter

_MOST_NAMED_PATHS = 5


class RefusedRuns:
    def __init__(self, plan: Plan, *, guard: DataGuard, writer: RecordingWriter) -> None:
        self._plan = plan
        self._guard = guard
        self._writer = writer
        self._has_asked = False

    def would_only_repeat(self, name: str) -> bool:
        """Says whether a pass has given its evidence, so that another run would add only a time."""
        runs = self._writer.recording.runs_of(name)
        if self._plan.offered[name].is_timed:
            return any(run.role != "instrumented" for run in runs)
        return bool(runs)

    def among(self, names: Iterable[str]) -> list[str]:
        """Returns those of these passes that may not run again, and notes in the recording why."""
        plan = self._plan
        objections: dict[str, Problem] = {}
        for name in names:
            if objection := self._guard.objection(plan, plan.offered[name]):
                objections[name] = objection
        lost = [name for name in objections if not self.would_only_repeat(name)]
        if lost and not self._has_asked and self._user_allows(lost, objections[lost[0]]):
            plan.may_repeat_effects = True
            return []
        for reason, remedy in dict.fromkeys(objections.values()):
            lost_for_this = [name for name in lost if objections[name] == (reason, remedy)]
            self._writer.recording.facts.skipped += [
                Skipped(pass_name=name, reason=reason, remedy=remedy) for name in lost_for_this
            ]
            if lost_for_this:
                say(f"Without {', '.join(lost_for_this)}: {reason}. {remedy}")
            elif any(plan.offered[name].is_timed for name in objections):
                self._writer.warn(f"The timed runs were not repeated: {reason}. {remedy}")
        return list(objections)

    def _user_allows(self, lost: list[str], objection: Problem) -> bool:
        """Asks at the terminal, if there is one. That is done only once in a recording."""
        self._has_asked = True
        if paths := self._guard.written_paths:
            listed = ", ".join(paths[:_MOST_NAMED_PATHS])
            if len(paths) > _MOST_NAMED_PATHS:
                listed += f", and {len(paths) - _MOST_NAMED_PATHS} more"
            say(f"Opened for writing, or changed: {listed}")
        reason, _ = objection
        purposes = "; ".join(self._plan.offered[name].purpose for name in lost)
        return ask(f"Note: {reason}.\nFurther runs give {purposes}. Make them?")
