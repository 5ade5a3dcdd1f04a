"""Decides whether the program may run again. docs/your-data.md has the rules.

By default, `record` changes the world as one run of the command would. The first run is the user's
own, and so is one run of `--native`. A further run needs a reason to be harmless, or a request.
"""

from __future__ import annotations

from ...collectors.host import call_effects
from ...collectors.running.effects import Effects
from ...collectors.running.passes import Pass, Plan, Problem

REMEDY = "If it is safe to run again, add --yes."
_REMEDY_WITHOUT_INPUT = (
    "If it is safe to run again, add --yes, and restore its input with --prepare."
)
_UNSEEN = "sgxprof could not see whether {} changes files or reaches other programs"


class FurtherRuns:
    """Keeps what the runs so far have left behind."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        # For the recorded command (False) and for --native (True), once it has run. None is unknown.
        self._effects: dict[bool, Effects | None] = {}

    def note(self, what: Pass, effects: Effects | None) -> None:
        """A later run can show an effect that the first did not have, and then ends the repeats."""
        is_baseline = self._plan.is_baseline(what)
        if is_baseline not in self._effects:
            self._effects[is_baseline] = effects
            if not (is_baseline or self._plan.target.runs_copy(self._plan, what)):
                self._plan.first_effects = effects
            return
        known = self._effects[is_baseline]
        if known is None or effects is None:
            return
        if effects.beyond_files:
            known.note_beyond_files(effects.beyond_files)
        if effects.changed_files and not self._plan.target.runs_copy(self._plan, what):
            known.note_file()

    @property
    def written_paths(self) -> list[str]:
        """Lists the files that the first runs are known to have written, or opened to write."""
        return sorted({path for known in self._effects.values() if known for path in known.paths})

    def has_run(self, what: Pass) -> bool:
        return self._plan.is_baseline(what) in self._effects

    def needs_watching(self, what: Pass, *, queue: list[str]) -> bool:
        """Says whether a timed run without an enclave must also show what it leaves behind.

        That slows it a little, so it is done only where a further run could follow.
        """
        plan = self._plan
        if plan.may_repeat_effects or plan.options.once or self.has_run(what) or not what.is_timed:
            return False
        if not plan.is_baseline(what):
            return plan.target.runtime == "gramine-direct" and call_effects.can_watch(
                plan.target.command
            )
        runs_again = any(plan.is_baseline(plan.offered[name]) for name in queue)
        return runs_again and call_effects.can_watch(plan.native)

    def objection(self, what: Pass) -> Problem | None:
        """Says why a run of this pass may not be made now, and what would allow it."""
        if self._plan.may_repeat_effects or not self.has_run(what):
            return None
        is_baseline = self._plan.is_baseline(what)
        effects = self._effects[is_baseline]
        subject = "the --native command" if is_baseline else "the program"
        if effects is None:
            return _UNSEEN.format(subject), REMEDY
        writes_to_copies = self._plan.target.runs_copy(self._plan, what)
        action = effects.beyond_files if writes_to_copies else effects.action
        if action:
            remedy = _REMEDY_WITHOUT_INPUT if effects.removed_input else REMEDY
            return f"{subject} {action}, and another run would do that again", remedy
        return None
