"""Decides whether the user's program may run again. docs/your-data.md has the rules.

By default, `record` changes the world as one run of the command would. The first run is the user's
own, and so is one run of the `--native` command. A further run must be harmless, or be asked for.
A run's *effects* are what it changed: files, or things beyond them, such as a server that it called.
"""

from __future__ import annotations

from collections.abc import Iterable

from ....collectors.host import call_effects
from ....collectors.running.effects import Effects
from ....collectors.running.passes import Pass, Plan, Problem

_PROGRAM = "the program"
_NATIVE_COMMAND = "the --native command"
_REMEDY = "If it is safe to run again, add --yes."
_REMEDY_WITHOUT_INPUT = (
    "If it is safe to run again, add --yes, and restore its input with --prepare."
)


def _command_run_by(plan: Plan, pass_: Pass) -> str:
    return _NATIVE_COMMAND if plan.is_baseline(pass_) else _PROGRAM


class DataGuard:
    """Keeps the effects of the runs so far, and objects to a run that would repeat them."""

    def __init__(self) -> None:
        # A command has an entry once it has run. It is None if the effects could not be seen.
        self._effects: dict[str, Effects | None] = {}

    def note(self, plan: Plan, pass_: Pass, effects: Effects | None) -> None:
        """Takes a run's effects. A later run can show one that the first did not have."""
        command = _command_run_by(plan, pass_)
        ran_copy = plan.target.runs_copy(plan, pass_)
        if command not in self._effects:
            self._effects[command] = effects
            if command == _PROGRAM and not ran_copy:
                plan.first_effects = effects
            return
        earlier = self._effects[command]
        if earlier is None or effects is None:
            return
        if effects.beyond_files:
            earlier.note_beyond_files(effects.beyond_files)
        if effects.changed_files and not ran_copy:
            earlier.note_file()

    @property
    def written_paths(self) -> list[str]:
        """Lists the files that the first runs are known to have written, or opened to write."""
        seen = filter(None, self._effects.values())
        return sorted({path for effects in seen for path in effects.paths})

    def needs_watching(self, plan: Plan, pass_: Pass, *, later_passes: Iterable[Pass]) -> bool:
        """Says whether a timed run without an enclave must also be watched for its effects.

        That slows it a little, so it is done only where a further run could follow.
        """
        has_run = _command_run_by(plan, pass_) in self._effects
        if plan.may_repeat_effects or plan.options.once or has_run or not pass_.is_timed:
            return False
        if plan.is_baseline(pass_):
            runs_again = any(map(plan.is_baseline, later_passes))
            return runs_again and call_effects.can_watch(plan.native)
        is_direct = plan.target.runtime == "gramine-direct"
        return is_direct and call_effects.can_watch(plan.target.command)

    def objection(self, plan: Plan, pass_: Pass) -> Problem | None:
        """Says why a run of this pass may not be made now, and what would allow it."""
        command = _command_run_by(plan, pass_)
        if plan.may_repeat_effects or command not in self._effects:
            return None
        effects = self._effects[command]
        if effects is None:
            unseen = f"whether {command} changes files or reaches other programs"
            return f"sgxprof could not see {unseen}", _REMEDY
        # A copy writes to throwaway files, so only what goes beyond files would be repeated.
        action = effects.beyond_files if plan.target.runs_copy(plan, pass_) else effects.action
        if not action:
            return None
        remedy = _REMEDY_WITHOUT_INPUT if effects.removed_input else _REMEDY
        return f"{command} {action}, and another run would do that again", remedy
