"""The passes that work on any build of Gramine, through the probe.

A pass is one way to run the program for one kind of evidence. The probe is sgxprof's library, which
is preloaded into Gramine's loader. It counts, and in a debug enclave it also takes stacks.
"""

from dataclasses import replace

from ....core.delays import Delay
from ...host import epc
from ...host.passes import timers
from ...running import shared_memory
from ...running.execution import Instrument, Job
from ...running.passes import FailureHandling, Overhead, Pass, Plan, Problem, RunContext, Selection
from .command import command_of
from .loader_memory import LocationLookupSilencer
from .memory.job import memory_job
from .passes import NEEDS_EMULATOR, NEEDS_SGX, SIGNING_S
from .probing.memory import limit_problem

_FALLBACK = (
    "A copy on a debug build of Gramine can give the counts and stacks: see --debug-gramine."
)


def has_probe(plan: Plan) -> bool:
    return not plan.probe_problem


def has_probe_for_stacks(plan: Plan) -> bool:
    """Says whether the probe works on the user's build, or else on that in --debug-gramine."""
    return has_probe(plan) or bool(command_of(plan).debug_layout and not limit_problem())


def _lacks_probe_for_stacks(plan: Plan) -> Problem | None:
    return None if has_probe_for_stacks(plan) else _lacks_probe(plan)


def _lacks_probe(plan: Plan) -> Problem | None:
    if not plan.probe_problem:
        return None
    if shared_memory.is_limit(plan.probe_problem):
        return plan.probe_problem, shared_memory.LIMIT_REMEDY
    return plan.probe_problem, _FALLBACK


def _probe(context: RunContext) -> Job:
    command, plan = command_of(context.plan), context.plan
    another_pass_takes_stacks = any(pass_.gives for pass_ in plan.chosen)
    with_stacks = command.is_debug_enclave and context.is_first and not another_pass_takes_stacks
    return command.job(context, [*timers(context), command.probe(context, with_stacks)])


def _stacks(context: RunContext, traps_rdtsc: bool = False) -> Job:
    command = command_of(context.plan)
    instruments: list[Instrument] = [*timers(context)]
    if command.debug_layout:
        command = command.on_debug_build()
        instruments.append(LocationLookupSilencer())
    instruments.append(command.probe(context, with_stacks=True))
    if not context.plan.options.emulate and (function := epc.find_reload_function()):
        instruments.append(epc.ReloadCounter(function))
    return command.debug_enclave_job(context, instruments, traps_rdtsc=traps_rdtsc)


_WHERE_THE_PROBE_WORKS = Selection(
    obstacle=_lacks_probe, if_not_offered=NEEDS_SGX, doctor_check="Probe"
)

PROBE = Pass(
    name="probe",
    purpose="the time and exact counts of your own enclave",
    job=_probe,
    role="timed",
    subject="original",
    selection=_WHERE_THE_PROBE_WORKS,
)
STACKS = Pass(
    name="stacks",
    purpose="the functions behind the time, the OCALLs and the traps, in a debug enclave",
    job=_stacks,
    gives=("time", "calls", "traps"),
    can_stand_in_for_timed=True,
    selection=replace(_WHERE_THE_PROBE_WORKS, obstacle=_lacks_probe_for_stacks),
    overhead=Overhead(setup_s=SIGNING_S),
    on_failure=FailureHandling(keeps_last_output=True),
)
MEMORY = Pass(
    name="memory",
    purpose="what fills the enclave and who asked for it, in a debug enclave",
    job=memory_job,
    selection=replace(STACKS.selection, is_default=lambda plan: plan.options.memory),
    overhead=STACKS.overhead,
    on_failure=STACKS.on_failure,
)
NO_TSC = replace(
    STACKS.selected(if_not_offered=NEEDS_EMULATOR),
    name="no_tsc",
    purpose="the same on a CPU whose enclaves may not read the clock",
    job=lambda context: _stacks(context, traps_rdtsc=True),
    can_stand_in_for_timed=False,
)


def with_delay(delay: Delay) -> Pass:
    """Returns the pass of `record --prove`: the user's own enclave, with some events made slower."""

    def job(context: RunContext) -> Job:
        command = command_of(context.plan)
        probe = command.probe(context, with_stacks=False, delay=delay)
        return command.job(context, [*timers(context), probe])

    return replace(
        PROBE, name="prove", purpose="your own enclave with a delay", job=job, role="instrumented"
    )
