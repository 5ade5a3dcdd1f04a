"""Makes the plan of a recording: which passes it will have, and why it will not have the others.

A pass is one way to run the program for one kind of evidence, such as its time or its stacks.
"""

from __future__ import annotations

import shutil
import tempfile

from ...collectors.host import perf_stat
from ...collectors.running.options import Options
from ...collectors.running.passes import Pass, Plan, Problem
from ...collectors.running.server import port_is_taken
from ...collectors.runtimes import launchers
from ...collectors.runtimes.gramine import sources
from ...collectors.runtimes.gramine.probe_passes import PROBE
from ...core.errors import SgxprofError, UsageError
from ...core.facts import Skipped
from ...core.secrets import REDACTED
from ...core.units import counted, format_size, format_time
from ...manifests.install import Install

__all__ = ["Options", "Plan", "choose_passes", "make_plan", "out_of_proportion"]

# A pass is out of proportion if it would take over two minutes and ten times a plain run.
_LONG_PASS_S = 120
_LONG_PASS_RATIO = 10
# The runs with these roles give the report's headline: the program's own time, or its counts.
_HEADLINE_ROLES = ("timed", "emulated")
_NO_EMULATED_TIME = ("an emulator's times mean nothing", "Name the pass `emulated` in its place.")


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
    target = launchers.recognise(options.command)
    known_passes = launchers.all_passes()
    for name in options.passes or ():
        if name not in known_passes:
            raise UsageError(f"There is no pass {name!r}. Choose from {', '.join(known_passes)}.")
    plan = Plan(
        options=options,
        target=target.configured(options),
        native=[] if options.native is None else target.baseline(options.native),
        perf_problem=perf_stat.problem(),
    )
    _check(plan)
    if target.is_plain and (intended := sources.intended(target.label, options.manifest)):
        path, manifest = intended
        plan.assumed_manifest = (path, manifest.redacted())
        plan.assumed_stack_bytes = manifest.stack_bytes

    choose_passes(plan)
    if not (options.requests_repeats or options.once):
        plan.target.arrange_first_run(plan)
    return plan


def choose_passes(plan: Plan) -> None:
    """Fills in the plan's passes and skipped passes. Raises if no useful pass can run."""
    plan.passes = []
    plan.skipped = []
    for pass_ in plan.offered.values():
        if not plan.wants(pass_) or (plan.options.once and pass_.role not in _HEADLINE_ROLES):
            continue
        if problem := _why_impossible(pass_, plan):
            plan.skipped.append(_skipped(pass_, problem))
        else:
            plan.passes.append(pass_.name)
    known_passes = launchers.all_passes()
    for name, pass_ in known_passes.items():
        if plan.was_named(name) and name not in plan.offered:
            is_emulated_timing = plan.options.emulate and pass_.role == "timed"
            problem = _NO_EMULATED_TIME if is_emulated_timing else pass_.selection.if_not_offered
            plan.skipped.append(_skipped(pass_, problem))

    lost_headlines = [
        skip for skip in plan.skipped if known_passes[skip.pass_name].role in _HEADLINE_ROLES
    ]
    has_headline = any(pass_.role in _HEADLINE_ROLES for pass_ in plan.chosen)
    if lost_headlines and not has_headline:
        skip = lost_headlines[-1]
    elif not plan.passes:
        skip = plan.skipped[0]
    else:
        return
    raise SgxprofError(f"Cannot run {skip.pass_name}: {skip.reason}. {skip.remedy}")


def _skipped(pass_: Pass, problem: Problem) -> Skipped:
    reason, remedy = problem
    return Skipped(pass_name=pass_.name, reason=reason, remedy=remedy)


def _why_impossible(pass_: Pass, plan: Plan) -> Problem | None:
    if conflict := pass_.selection.conflict(plan):
        return conflict
    if pass_.subject != "original" and (danger := plan.target.danger(plan, pass_)):
        return danger
    return pass_.selection.obstacle(plan)


def _why_no_proof(plan: Plan) -> Problem | None:
    """--prove needs many timed runs of the user's own enclave, with Gramine's probe in its loader."""
    options = plan.options
    if plan.target.runtime != "gramine-sgx":
        return (
            "only Gramine's enclaves can be given delays, and this command is not `gramine-sgx APP`",
            "Drop it. To measure a change, record before and after, and use `sgxprof diff`.",
        )
    if options.emulate:
        return "it measures times, and an emulator's mean nothing", "Drop one of the two options."
    if options.only_copies:
        return "it runs your own enclave, and here only copies run", "Use `sgxprof record --prove`."
    if options.once:
        return "it needs many runs, which --once rules out", "Drop one of the two options."
    if options.serving and options.serving.duration_s:
        return (
            "no delay can lengthen a window of fixed length",
            "Use --load in place of --duration.",
        )
    if options.passes and PROBE.name not in options.passes:
        return f"it needs the counts of the pass {PROBE.name}", "Add that to --passes."
    if plan.probe_problem:
        return f"the probe adds the delays, but {plan.probe_problem}", "See `sgxprof doctor`."
    return None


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
    if options.prove and (problem := _why_no_proof(plan)):
        raise UsageError(f"Cannot use --prove: {problem[0]}. {problem[1]}")
    if options.emulate and not any(pass_.role == "emulated" for pass_ in plan.offered.values()):
        raise UsageError(
            "--emulate runs `gramine-sgx APP`. A plain command gives a forecast without it, and so "
            "does a program of another runtime that is built for simulation mode."
        )
    if options.manifest and not plan.target.is_plain:
        raise UsageError("--manifest is for a plain command. Gramine's has its own. Drop it.")


def out_of_proportion(plan: Plan, name: str, *, plain_run_s: float, ocalls: int) -> Skipped | None:
    """Rules out a pass that pays for every OCALL (call out of the enclave), if there are too many."""
    pass_ = plan.offered[name]
    if plan.was_named(name) or not pass_.overhead.each_ocall_s:
        return None
    seconds = pass_.overhead.expected_s(plain_run_s=plain_run_s, ocalls=ocalls)
    disk_bytes = pass_.overhead.disk_bytes(ocalls)
    if seconds > max(_LONG_PASS_S, _LONG_PASS_RATIO * plain_run_s):
        cost = f"it could take {format_time(seconds)}"
    elif disk_bytes > shutil.disk_usage(tempfile.gettempdir()).free / 2:
        cost = f"it needs {format_size(disk_bytes)}, over half the free space"
    else:
        return None
    return Skipped(
        pass_name=name,
        reason=f"with {counted(ocalls, 'OCALL')} {cost}",
        remedy=f"To force it, name it: --passes {','.join(plan.passes)}",
    )
