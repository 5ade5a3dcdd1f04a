"""Words the plan of a recording, which is shown to the user before anything runs."""

import shlex

from ...collectors.running.passes import Pass, Plan
from ...collectors.runtimes import launchers
from ...core.notes import Note


def describe(plan: Plan) -> list[str]:
    """Returns lines on each pass (way of running the program), and on what may touch the data."""
    lines = [f"Plan for {shlex.join(plan.target.command)}"]
    if plan.opening:
        lines.append(f"  {plan.opening.name:15}{plan.opening.purpose}, to see what a run changes")
    lines += [_pass_line(plan, pass_) for pass_ in plan.chosen]
    lines += _about_skipped_passes(plan)
    if plan.options.emulate:
        lines.append(str(Note(kind="emulator")))
    if plan.assumed_manifest:
        lines.append(f"The forecast goes by the settings in {plan.assumed_manifest[0]}.")
    return lines + _about_data(plan)


def _pass_line(plan: Plan, pass_: Pass) -> str:
    line = f"  {pass_.name:15}{pass_.purpose}"
    if pass_.role == "native":
        line += f": {shlex.join(plan.native)}"
    if not pass_.is_timed:
        return line
    if plan.options.repeat is None:
        return f"{line} (repeated if short)"
    if plan.options.repeat == 1:
        return f"{line} (once)"
    return f"{line} ({plan.options.repeat} times)"


def _about_skipped_passes(plan: Plan) -> list[str]:
    """Passes that are left out for the same reason share their lines."""
    passes = launchers.all_passes() | plan.offered
    names_by_problem: dict[tuple[str, str], list[str]] = {}
    for skip in plan.skipped:
        names_by_problem.setdefault((skip.reason, skip.remedy), []).append(skip.pass_name)
    lines = []
    for (reason, remedy), names in names_by_problem.items():
        purposes = "; ".join(passes[name].purpose for name in names)
        lines += [f"Without {', '.join(names)} ({purposes}):", f"  {reason}. {remedy}"]
    return lines


def _about_data(plan: Plan) -> list[str]:
    lines = []
    writable = ", ".join(plan.target.writable)
    on_real_files = [pass_ for pass_ in plan.chosen if not plan.target.runs_copy(plan, pass_)]
    if writable and len(on_real_files) < len(plan.chosen):
        lines.append(f"Copies of the program get throwaway copies of: {writable}")
    if not (plan.may_repeat_effects or plan.options.once):
        lines.append("After the first run, only harmless runs are made. --yes allows the others.")
    elif writable and any(pass_.subject != "native" for pass_ in on_real_files):
        lines.append(f"Each run of your own program can write to: {writable}")
    if writable and any(map(plan.is_baseline, plan.chosen)):
        lines.append("--native runs on your real files, so give it outputs of its own.")
    if plan.target.sealed and any(pass_.role == "native" for pass_ in plan.chosen):
        sealed = ", ".join(plan.target.sealed)
        lines.append(f"--native runs outside Gramine: it must keep out of {sealed}")
    return lines
