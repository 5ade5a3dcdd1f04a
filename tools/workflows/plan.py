"""Which passes a recording will have, and why not the others."""

from __future__ import annotations

import shlex
import shutil
import tempfile

from ...collectors.host import perf_stat
from ...collectors.running.options import Options
from ...collectors.running.passes import Pass, Plan, Problem
from ...collectors.running.server import port_is_taken
from ...collectors.runtimes import launchers
from ...collectors.runtimes.gramine import sources
from ...core.errors import SgxprofError, UsageError
from ...core.facts import Skipped
from ...core.notes import Note
from ...core.secrets import REDACTED
from ...core.units import counted, format_size, format_time
from ...manifests.install import Install

__all__ = ["Options", "Plan", "choose_passes", "describe", "make_plan", "out_of_proportion"]

# Out of proportion: minutes, for a program that needs a tenth of that.
_PATIENCE_S, _PATIENCE_RATIO = 120, 10
_HEADLINE = ("timed", "emulated")


def _require_whole_commands(options: Options) -> None:
    """A command that was copied from a report would run with the wrong arguments."""
    lines = [*options.command, options.native, options.prepare]
    if options.serving:
        lines += [options.serving.load, options.serving.stop]
    if any(REDACTED in line for line in lines if line):
        raise UsageError(
            f"The command has {REDACTED}, which stands for words that a recording did not keep. "
            "Put your own words in its place."
        )


def make_plan(options: Options) -> Plan:
    _require_whole_commands(options)
    target, known = launchers.recognise(options.command), launchers.all_passes()
    for name in options.passes or ():
        if name not in known:
            raise UsageError(f"There is no pass {name!r}. Choose from {', '.join(known)}.")
    native = target.baseline(options.native) if options.native is not None else []
    plan = Plan(options, target.configured(options), native, perf_stat.problem())
    _check(plan)
    if target.is_plain and (found := sources.intended(target.label, options.manifest)):
        plan.assumed = found[0], found[1].redacted()

    choose_passes(plan)
    if not (options.requests_repeats or options.once):
        plan.target.arrange_first_run(plan)
    return plan


def choose_passes(plan: Plan) -> None:
    options, known = plan.options, launchers.all_passes()
    aliases = {alias: one.name for one in plan.offered.values() for alias in one.aliases}
    named = [aliases.get(name, name) for name in options.passes or ()]
    plan.passes, plan.skipped = [], []
    for one in plan.offered.values():
        if options.once and one.role not in _HEADLINE:
            continue
        if one.name in named if named else not one.on_request and one.usual(plan):
            if problem := _hindrance(one, plan):
                plan.skipped.append(
                    Skipped(pass_name=one.name, reason=problem[0], remedy=problem[1])
                )
            else:
                plan.passes.append(one.name)
    foreign = (one for name, one in known.items() if name in named and name not in plan.offered)
    plan.skipped += [
        Skipped(pass_name=one.name, reason=one.elsewhere[0], remedy=one.elsewhere[1])
        for one in foreign
    ]
    vital = [skip for skip in plan.skipped if known[skip.pass_name].role in _HEADLINE]
    if not plan.passes or (vital and not any(one.role in _HEADLINE for one in plan.chosen)):
        first = (vital or plan.skipped)[-1 if vital else 0]
        raise SgxprofError(f"Cannot run {first.pass_name}: {first.reason}. {first.remedy}")


def _hindrance(one: Pass, plan: Plan) -> Problem | None:
    danger = None if one.own_enclave else plan.target.danger(plan, one)
    return one.unsuited(plan) or danger or one.obstacle(plan)


def _check(plan: Plan) -> None:
    options, serving = plan.options, plan.options.serving
    if options.debug_gramine:
        Install.debug_at(options.debug_gramine)  # a wrong prefix is an error with any command
    if serving and serving.port and port_is_taken(serving.port):
        raise SgxprofError(
            f"Port {serving.port} is in use, so the load would reach another server. Stop that "
            "one, or observe it with --pid."
        )
    plan.target.check(plan)
    if options.emulate and not any(one.role == "emulated" for one in plan.offered.values()):
        raise UsageError(
            "--emulate runs `gramine-sgx APP`. A plain command gives a forecast without it."
        )
    if options.manifest and not plan.target.is_plain:
        raise UsageError("--manifest is for a plain command. Gramine's has its own. Drop it.")


def out_of_proportion(name: str, plan: Plan, wall_s: float, ocalls: int) -> Skipped | None:
    """Whether a pass that pays for every OCALL is worth running."""
    one = plan.offered[name]
    if plan.forced(name) or not one.each_ocall_s:
        return None
    remedy = f"To force it, name it: --passes {','.join(plan.passes)}"
    load = counted(ocalls, "OCALL")
    seconds = one.expected_s(wall_s, ocalls)
    if seconds > max(_PATIENCE_S, _PATIENCE_RATIO * wall_s):
        return Skipped(
            pass_name=name,
            reason=f"with {load} it could take {format_time(seconds)}",
            remedy=remedy,
        )
    free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
    if (disk_bytes := one.disk_bytes(plan, ocalls)) > free_bytes / 2:
        reason = f"with {load} it needs {format_size(disk_bytes)}, over half the free space"
        return Skipped(pass_name=name, reason=reason, remedy=remedy)
    return None


def describe(plan: Plan) -> list[str]:
    """The plan as it is shown before anything runs."""
    repeat, sealed = plan.options.repeat, plan.target.sealed
    known = launchers.all_passes() | plan.offered
    times = "once" if repeat == 1 else f"{repeat} times" if repeat else "repeated if short"
    lines = [f"Plan for {shlex.join(plan.target.command)}"]
    if plan.opening:
        lines.append(f"  {plan.opening.name:15}{plan.opening.purpose}, to see what a run changes")
    for one in plan.chosen:
        detail = f": {shlex.join(plan.native)}" if one.role == "native" else ""
        lines.append(
            f"  {one.name:15}{one.purpose}{detail}" + (f" ({times})" if one.is_timed else "")
        )
    groups: dict[tuple[str, str], list[str]] = {}
    for skip in plan.skipped:
        groups.setdefault((skip.reason, skip.remedy), []).append(skip.pass_name)
    for (reason, remedy), names in groups.items():
        gains = "; ".join(known[name].purpose for name in names)
        lines += [f"Without {', '.join(names)} ({gains}):", f"  {reason}. {remedy}"]
    if plan.options.emulate:
        lines.append(str(Note(kind="emulator")))
    if plan.assumed:
        lines.append(f"The forecast goes by the settings in {plan.assumed[0]}.")
    lines += _about_data(plan)
    if sealed and any(one.role == "native" for one in plan.chosen):
        lines.append(f"--native runs outside Gramine: it must keep out of {', '.join(sealed)}")
    return lines


def _about_data(plan: Plan) -> list[str]:
    lines, writable = [], ", ".join(plan.target.writable)
    own = [what for what in plan.chosen if not plan.target.runs_copy(plan, what)]
    if writable and len(own) < len(plan.chosen):
        lines.append(f"Copies of the program get throwaway copies of: {writable}")
    if not (plan.may_repeat_effects or plan.options.once):
        lines.append("After the first run, only harmless runs are made. --yes allows the others.")
    elif writable and not all(what.baseline for what in own):
        lines.append(f"Each run of your own program can write to: {writable}")
    if writable and any(map(plan.is_baseline, plan.chosen)):
        lines.append("--native runs on your real files, so give it outputs of its own.")
    return lines
