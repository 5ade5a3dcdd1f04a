"""The passes that watch any command from outside, for launchers to offer."""

from ..running.execution import Instrument, Job
from ..running.passes import Pass, Plan, Problem, RunContext
from . import epc, perf_stat, strace
from .call_effects import EffectWatcher
from .perf_record import PerfRecord

TRACED_CALL_S = 50e-6


def counters(context: RunContext) -> list[Instrument]:
    instruments: list[Instrument] = []
    if not context.plan.perf_problem:
        instruments.append(perf_stat.PerfStat(context.workspace, windowed=context.windowed))
    if context.watches_effects:
        instruments.append(EffectWatcher(context.workspace))
    return instruments


def nothing_to_compare(plan: Plan) -> Problem | None:
    if plan.options.serving and plan.options.serving.duration_s:
        return "a window of fixed length has no time to compare", "Use --load for baselines."
    return None


def timers(context: RunContext) -> list[Instrument]:
    """What a timed run of an enclave has, beside what its runtime adds."""
    reclaimer = epc.find_reclaimer()
    return [*counters(context), *([epc.Reclaimer(reclaimer)] if reclaimer else [])]


def _timing(context: RunContext) -> Job:
    return context.plan.target.job(context, timers(context))


def _without_runtime(context: RunContext, instruments: list[Instrument]) -> Job:
    if context.plan.native:
        return context.job(context.plan.native, instruments, in_enclave=False)
    return context.plan.target.job(context, instruments)


def _native_profile(context: RunContext) -> Job:
    plan = context.plan
    perf = PerfRecord(context.workspace, plan.native_cpu_s, context.windowed, plan.target.modules)
    return _without_runtime(context, [perf])


def _lacks_command(plan: Plan) -> Problem | None:
    return None if plan.native else ("no native command was given", "Add --native 'CMD'.")


def _cannot_sample(plan: Plan) -> Problem | None:
    if not plan.target.is_plain and (problem := _lacks_command(plan)):
        return problem
    return (plan.perf_problem, perf_stat.remedy(plan.perf_problem)) if plan.perf_problem else None


TIMING = Pass("timing", "wall and CPU time", _timing, role="timed", own_enclave=True)
NATIVE = Pass(
    "native",
    "the time without Gramine",
    lambda context: _without_runtime(context, counters(context)),
    role="native",
    baseline=True,
    unsuited=nothing_to_compare,
    obstacle=_lacks_command,
)
SYSCALLS = Pass(
    "syscalls",
    "the host's system calls",
    lambda context: context.plan.target.job(
        context, [strace.Strace(context.workspace, context.windowed)]
    ),
    own_enclave=True,
    obstacle=lambda _: (problem, strace.REMEDY) if (problem := strace.problem()) else None,
    requires="strace",
    each_ocall_s=TRACED_CALL_S,
    keeps_last_output=True,
    tool="strace",
)
NATIVE_PROFILE = Pass(
    "native_profile",
    "where the time goes without Gramine",
    _native_profile,
    gives=("native_time",),
    baseline=True,
    unsuited=nothing_to_compare,
    obstacle=_cannot_sample,
    requires="perf",
    tool="perf record",
)
