"""The passes that work on any build of Gramine, through the probe."""

from dataclasses import replace

from ...host import epc
from ...host.passes import timers
from ...running import shared_memory
from ...running.execution import Instrument, Job
from ...running.passes import Pass, Plan, Problem, RunContext
from .command import command_of
from .passes import NEEDS_EMULATOR, NEEDS_SGX, SIGNING_S

_FALLBACK = "The passes of a debug build of Gramine need no probe: see --debug-gramine."


def has_probe(plan: Plan) -> bool:
    return not plan.probe_problem


def _lacks_probe(plan: Plan) -> Problem | None:
    if not plan.probe_problem:
        return None
    if shared_memory.is_limit(plan.probe_problem):
        return plan.probe_problem, shared_memory.LIMIT_REMEDY
    return plan.probe_problem, _FALLBACK


def _probe(context: RunContext) -> Job:
    command, plan = command_of(context.plan), context.plan
    others = any(one.gives for one in plan.chosen)
    with_stacks = command.is_debug_enclave and context.first and not others
    return command.job(context, [*timers(context), command.probe(context, with_stacks)])


def _stacks(context: RunContext, traps_rdtsc: bool = False) -> Job:
    command = command_of(context.plan)
    instruments: list[Instrument] = [*timers(context), command.probe(context, with_stacks=True)]
    if not context.plan.options.emulate and (function := epc.find_reload_function()):
        instruments.append(epc.ReloadCounter(function))
    return command.readable_job(context, instruments, traps_rdtsc=traps_rdtsc)


PROBE = Pass(
    "probe",
    "the time and exact counts of your own enclave",
    _probe,
    role="timed",
    own_enclave=True,
    obstacle=_lacks_probe,
    elsewhere=NEEDS_SGX,
    requires="Probe",
)
STACKS = Pass(
    "stacks",
    "the functions behind the time, the OCALLs and the traps, in a debug enclave",
    _stacks,
    gives=("time", "calls", "traps"),
    times_alone=True,
    obstacle=_lacks_probe,
    elsewhere=NEEDS_SGX,
    requires="Probe",
    setup_s=SIGNING_S,
    keeps_last_output=True,
)
NO_TSC = replace(
    STACKS,
    name="no_tsc",
    purpose="the same on a CPU whose enclaves may not read the clock",
    job=lambda context: _stacks(context, traps_rdtsc=True),
    times_alone=False,
    elsewhere=NEEDS_EMULATOR,
)
