"""The passes that watch a command from the host's side, and so suit any runtime.

A pass is one way to run the program for one kind of evidence. Each runtime's launcher offers those
of these that make sense for it.
"""

from ...core.facts import EvidenceKind
from ..running.execution import Instrument, Job
from ..running.passes import FailureHandling, Overhead, Pass, Plan, Problem, RunContext, Selection
from . import epc, perf_stat, ssbd, strace
from .call_effects import EffectWatcher
from .perf_record import PerfRecord

# About this much is added to a system call at which strace stops the program.
TRACED_CALL_S = 50e-6


def counters(context: RunContext) -> list[Instrument]:
    """Returns the instruments that any timed run has, with an enclave or without."""
    instruments: list[Instrument] = []
    if not context.plan.perf_problem:
        instruments.append(perf_stat.PerfStat(context.workspace, windowed=context.windowed))
    if context.watches_effects:
        instruments.append(EffectWatcher(context.workspace))
    return instruments


def timers(context: RunContext) -> list[Instrument]:
    """Returns the counters, and for an enclave the watch on the kernel thread that evicts pages."""
    instruments = counters(context)
    if reclaimer := epc.find_reclaimer():
        instruments.append(epc.Reclaimer(reclaimer))
    return instruments


def nothing_to_compare(plan: Plan) -> Problem | None:
    """Rules out a baseline under --duration, where every run takes the same time."""
    if plan.options.serving and plan.options.serving.duration_s:
        return "a window of fixed length has no time to compare", "Use --load for baselines."
    return None


def _job_without_enclave(context: RunContext, instruments: list[Instrument]) -> Job:
    """Runs the --native command, or else the recorded one, which is then a plain program."""
    if context.plan.native:
        return context.job(context.plan.native, instruments, in_enclave=False)
    return context.plan.target.job(context, instruments)


def _timing_job(context: RunContext) -> Job:
    return context.plan.target.job(context, timers(context))


def _syscalls_job(context: RunContext) -> Job:
    return context.plan.target.job(context, [strace.Strace(context.workspace, context.windowed)])


def _sampler(context: RunContext, *, kind: EvidenceKind) -> PerfRecord:
    plan = context.plan
    return PerfRecord(
        context.workspace,
        plan.native_cpu_s,
        context.windowed,
        plan.target.modules,
        kind=kind,
        # Lines are slow to look up, and needed only to say where a program suffers from SSBD.
        with_lines=plan.is_slowed_by_ssbd,
    )


def _native_profile_job(context: RunContext) -> Job:
    return _job_without_enclave(context, [_sampler(context, kind="native_time")])


def _ssbd_job(context: RunContext) -> Job:
    return _job_without_enclave(context, [*counters(context), ssbd.DisabledStoreBypass()])


def _ssbd_profile_job(context: RunContext) -> Job:
    sampler = _sampler(context, kind="ssbd_time")
    return _job_without_enclave(context, [sampler, ssbd.DisabledStoreBypass()])


def _has_native_program(plan: Plan) -> bool:
    return plan.target.is_plain or bool(plan.native)


def _cannot_disable_store_bypass(plan: Plan) -> Problem | None:
    return ssbd.problem() if _has_native_program(plan) else _lacks_native_command(plan)


def _lacks_native_command(plan: Plan) -> Problem | None:
    if plan.native:
        return None
    return "no native command was given", "Add --native 'CMD'."


def _cannot_trace(plan: Plan) -> Problem | None:
    if problem := strace.problem():
        return problem, strace.REMEDY
    return None


def _cannot_sample(plan: Plan) -> Problem | None:
    if not _has_native_program(plan):
        return _lacks_native_command(plan)
    if plan.perf_problem:
        return plan.perf_problem, perf_stat.remedy(plan.perf_problem)
    return None


TIMING = Pass(
    name="timing", purpose="wall and CPU time", job=_timing_job, role="timed", subject="original"
)
NATIVE = Pass(
    name="native",
    purpose="the time without Gramine",
    job=lambda context: _job_without_enclave(context, counters(context)),
    role="native",
    subject="native",
    selection=Selection(conflict=nothing_to_compare, obstacle=_lacks_native_command),
)
SYSCALLS = Pass(
    name="syscalls",
    purpose="the host's system calls",
    job=_syscalls_job,
    subject="original",
    selection=Selection(obstacle=_cannot_trace, doctor_check="strace"),
    overhead=Overhead(each_ocall_s=TRACED_CALL_S),
    on_failure=FailureHandling(keeps_last_output=True, tool="strace"),
)
NATIVE_PROFILE = Pass(
    name="native_profile",
    purpose="where the time goes without Gramine",
    job=_native_profile_job,
    subject="native",
    gives=("native_time",),
    selection=Selection(conflict=nothing_to_compare, obstacle=_cannot_sample, doctor_check="perf"),
    on_failure=FailureHandling(tool="perf record"),
)
# An enclave runs with speculative store bypass disabled (SSBD), and so do these two native passes.
SSBD = Pass(
    name="ssbd",
    purpose="the native time without store bypass, as in an enclave",
    job=_ssbd_job,
    role="ssbd",
    subject="native",
    selection=Selection(
        is_default=_has_native_program,
        conflict=nothing_to_compare,
        obstacle=_cannot_disable_store_bypass,
    ),
)
SSBD_PROFILE = Pass(
    name="ssbd_profile",
    purpose="where the time goes without store bypass",
    job=_ssbd_profile_job,
    subject="native",
    gives=("ssbd_time",),
    selection=Selection(
        only_by_name=True,  # `record` adds it once the program has been seen to slow down.
        conflict=nothing_to_compare,
        obstacle=lambda plan: _cannot_sample(plan) or _cannot_disable_store_bypass(plan),
    ),
    on_failure=FailureHandling(tool="perf record"),
)
