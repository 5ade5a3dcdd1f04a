"""What is common to the launchers of the runtimes whose ECALLs and OCALLs are counted by name.

The program runs as it is, and nothing is signed again. sgxprof preloads its probe, a library that
sees each call into and out of the enclave. Where it cannot, the host's evidence is recorded.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ...core.errors import SgxprofError, UsageError
from ...core.facts import Facts
from ..host import emulator, machine
from ..host.passes import NATIVE, SYSCALLS, TIMING, timers
from ..probing.calls.memory import limit_problem
from ..probing.calls.runtime import ProbedRuntime
from ..probing.calls.session import CallSession
from ..probing.instrument import SessionInstrument, new_link_path
from ..running import shared_memory
from ..running.execution import Instrument, Job, RunResult
from ..running.options import Options
from ..running.passes import FailureHandling, Launcher, Pass, Plan, Problem, RunContext, Selection


def _launcher_of(plan: Plan) -> CallLauncher:
    assert isinstance(plan.target, CallLauncher)
    return plan.target


def _job(context: RunContext, with_stacks: bool) -> Job:
    launcher = _launcher_of(context.plan)
    options = context.plan.options
    session = CallSession(
        launcher.probed,
        link=new_link_path(context.workspace),
        takes_stacks=with_stacks,
        keeps_timeline=(context.is_first or with_stacks) and not options.emulate,
        finds_stack_peaks=options.memory,
        is_emulated=options.emulate,
    )
    instruments = [*timers(context), SessionInstrument(session)]
    if options.emulate:
        instruments.append(
            emulator.HostProgramEmulator(context.workspace, epc_bytes=options.epc_bytes)
        )
    return launcher.job(context, instruments)


def _lacks_probe(plan: Plan) -> Problem | None:
    if not plan.probe_problem:
        return None
    if shared_memory.is_limit(plan.probe_problem):
        return plan.probe_problem, shared_memory.LIMIT_REMEDY
    return plan.probe_problem, _launcher_of(plan).probe_remedy


PROBE = Pass(
    name="probe",
    purpose="the time, and each ECALL and OCALL by its name",
    job=lambda context: _job(context, with_stacks=False),
    role="timed",
    subject="original",
    selection=Selection(obstacle=_lacks_probe),
)
EMULATED = replace(
    PROBE,
    name="emulated",
    purpose="each ECALL and OCALL by its name, on the emulator",
    role="emulated",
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
_BASELINE = NATIVE.selected(is_default=lambda plan: bool(plan.native))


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
        _BASELINE,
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

    @property
    def can_be_emulated(self) -> bool:
        """Says whether the emulator is known to run this program's runtime."""
        return True

    def passes(self, options: Options) -> Sequence[Pass]:
        if options.emulate and self.can_be_emulated:
            return (EMULATED, _BASELINE, STACKS)
        return self.all_passes

    def check(self, plan: Plan) -> None:
        plan.probe_problem = self.probe_problem() or limit_problem()
        if EMULATED.name not in plan.offered:
            return
        # The program runs on its real files, and here those may have been sealed by the CPU.
        if machine.sgx_device():
            raise UsageError("This machine has SGX, so the program can run on it. Drop --emulate.")
        if problem := emulator.problem():
            raise SgxprofError(f"Cannot emulate: {problem}. Record it in simulation mode instead.")

    def arrange_first_run(self, plan: Plan) -> None:
        """The probe cannot see what the host program leaves behind, so the first run is the only
        one. It takes the stacks too."""
        counting = EMULATED if plan.options.emulate else PROBE
        if counting.name in plan.passes and STACKS.name in plan.passes:
            others = [name for name in plan.passes if name not in (counting.name, STACKS.name)]
            plan.passes = [STACKS.name, *others]

    def describe(self, facts: Facts) -> None:
        facts.simulated = self.is_simulated

    def adjust_plan(self, plan: Plan, first: RunResult) -> list[str]:
        plan.probe_problem = plan.probe_problem or first.blind
        return []

    def job(self, context: RunContext, instruments: list[Instrument]) -> Job:
        return context.job(self.command, instruments, in_enclave=False)
