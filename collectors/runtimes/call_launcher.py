"""What is common to the launchers of the runtimes whose ECALLs and OCALLs are counted by name.

The program runs as it is, and nothing is signed again. sgxprof preloads its probe, a library that
sees each call into and out of the enclave. Where it cannot, the host's evidence is recorded.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ...core.facts import Facts
from ..host.passes import NATIVE, SYSCALLS, TIMING, timers
from ..probing.calls.memory import limit_problem
from ..probing.calls.runtime import ProbedRuntime
from ..probing.calls.session import CallSession
from ..probing.instrument import SessionInstrument, new_link_path
from ..running import shared_memory
from ..running.execution import Instrument, Job, RunResult
from ..running.passes import FailureHandling, Launcher, Pass, Plan, Problem, RunContext, Selection
from . import failed_creation


def _launcher_of(plan: Plan) -> CallLauncher:
    assert isinstance(plan.target, CallLauncher)
    return plan.target


def _job(context: RunContext, with_stacks: bool) -> Job:
    launcher = _launcher_of(context.plan)
    session = CallSession(
        launcher.probed,
        link=new_link_path(context.workspace),
        takes_stacks=with_stacks,
        keeps_timeline=context.is_first or with_stacks,
        finds_stack_peaks=context.plan.options.memory,
    )
    sgx_check = failed_creation.MissingSgxCheck(simulating=launcher.probed.simulating)
    return launcher.job(context, [*timers(context), SessionInstrument(session), sgx_check])


def _lacks_probe(plan: Plan) -> Problem | None:
    if not plan.probe_problem:
        return None
    if shared_memory.is_limit(plan.probe_problem):
        return plan.probe_problem, shared_memory.LIMIT_REMEDY
    launcher = _launcher_of(plan)
    remedies = failed_creation.remedies(simulating=launcher.probed.simulating)
    return plan.probe_problem, remedies.get(plan.probe_problem, launcher.probe_remedy)


PROBE = Pass(
    name="probe",
    purpose="the time, and each ECALL and OCALL by its name",
    job=lambda context: _job(context, with_stacks=False),
    role="timed",
    subject="original",
    selection=Selection(obstacle=_lacks_probe),
)
STACKS = Pass(
    name="stacks",
    purpose="who makes each call, and where the time in a debug enclave goes",
    job=lambda context: _job(context, with_stacks=True),
    subject="original",
    gives=("time", "calls"),
    can_stand_in_for_timed=True,
    selection=Selection(obstacle=_lacks_probe),
    on_failure=FailureHandling(keeps_last_output=True),
)


@dataclass(frozen=True)
class CallLauncher(Launcher):
    """A subclass says which commands are its runtime's, in `recognise`."""

    # The program's files or its first run have shown that it is in simulation mode, without SGX.
    is_simulated: bool = False

    runtime_name: ClassVar[str]
    probed: ClassVar[ProbedRuntime]
    # This tells the user what to do if the probe cannot count the program's calls.
    probe_remedy: ClassVar[str]

    all_passes: ClassVar[Sequence[Pass]] = (
        PROBE,
        TIMING.selected(is_default=lambda plan: bool(plan.probe_problem)),
        NATIVE.selected(is_default=lambda plan: bool(plan.native)),
        STACKS,
        SYSCALLS.selected(is_default=lambda plan: bool(plan.probe_problem)),
    )

    def probe_problem(self) -> str | None:
        """Say why the probe cannot count this program's calls, if that is known before a run."""
        return None

    @property
    def needs_sgx(self) -> bool:
        """The program may be built for simulation mode, which needs no SGX."""
        return False

    def check(self, plan: Plan) -> None:
        plan.probe_problem = self.probe_problem() or limit_problem()

    def arrange_first_run(self, plan: Plan) -> None:
        """The probe cannot see what the host program leaves behind, so the first run is the only
        one. It takes the stacks too."""
        if PROBE.name in plan.passes and STACKS.name in plan.passes:
            others = [name for name in plan.passes if name not in (PROBE.name, STACKS.name)]
            plan.passes = [STACKS.name, *others]

    def describe(self, facts: Facts) -> None:
        facts.simulated = self.is_simulated

    def adjust_plan(self, plan: Plan, first: RunResult) -> list[str]:
        plan.probe_problem = plan.probe_problem or first.blind
        return []

    def job(self, context: RunContext, instruments: list[Instrument]) -> Job:
        return context.job(self.command, instruments, in_enclave=False)
