"""The launcher of a program that was built with Intel's SGX SDK.

The program runs as it is, and nothing is signed again. sgxprof preloads its probe, a library that
stands in front of the SDK's untrusted runtime and sees each call into and out of the enclave.
"""

from __future__ import annotations

import contextlib
import shutil
import subprocess
from dataclasses import dataclass

import psutil

from ...host.passes import NATIVE, SYSCALLS, TIMING, timers
from ...running import proc_files, shared_memory
from ...running.enclave import RunningEnclave
from ...running.execution import Instrument, Job, RunResult
from ...running.passes import FailureHandling, Launcher, Pass, Plan, Problem, RunContext, Selection
from ...stacks.languages.reading import GARBAGE, Binary
from .memory import limit_problem
from .probe import SdkProbe

RUNTIME = "sgx-sdk"
_LIBRARY, _FUNCTION = "libsgx_urts", "sgx_ecall"
_STATIC = "the SDK's runtime is linked statically, so no library can stand in front of it"


def _job(context: RunContext, with_stacks: bool) -> Job:
    probe = SdkProbe(
        context.workspace,
        with_stacks,
        with_history=context.is_first,
        with_memory=context.plan.options.memory,
    )
    return context.plan.target.job(context, [*timers(context), probe])


def _lacks_probe(plan: Plan) -> Problem | None:
    if not plan.probe_problem:
        return None
    if shared_memory.is_limit(plan.probe_problem):
        return plan.probe_problem, shared_memory.LIMIT_REMEDY
    return plan.probe_problem, "Link it to libsgx_urts.so."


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


def _linking(program: str) -> str | None:
    """Says whether the SDK's runtime is linked in as "static" or "dynamic", or not at all."""
    with contextlib.suppress(*GARBAGE):
        binary = Binary(program)
        if binary.find(".dynstr", _LIBRARY.encode()) >= 0:
            return "dynamic"
        if binary.find(".strtab", f"\0{_FUNCTION}\0".encode()) >= 0 and _FUNCTION in binary.symbols(
            _FUNCTION
        ):
            return "static"
        if ".interp" in binary.sections and shutil.which("ldd"):
            listed = subprocess.run(["ldd", program], capture_output=True).stdout
            return "dynamic" if _LIBRARY.encode() in listed else None
    return None


@dataclass(frozen=True)
class SdkLauncher(Launcher):
    is_static: bool = False

    all_passes = (
        PROBE,
        TIMING.selected(is_default=lambda plan: bool(plan.probe_problem)),
        NATIVE.selected(is_default=lambda plan: bool(plan.native)),
        STACKS,
        SYSCALLS.selected(is_default=lambda plan: bool(plan.probe_problem)),
    )

    @classmethod
    def recognise(cls, command: list[str]) -> SdkLauncher | None:
        """A runtime that comes by dlopen, or behind a script, shows only in the first run."""
        program = shutil.which(command[0])
        linking = _linking(program) if program else None
        return cls(command, RUNTIME, is_static=linking == "static") if linking else None

    @staticmethod
    def inspect(process: psutil.Process) -> RunningEnclave | None:
        with contextlib.suppress(psutil.Error, OSError):
            if f"/{_LIBRARY}".encode() in proc_files.read(process.pid, "maps"):
                return RunningEnclave(process.pid, process.cmdline(), None, RUNTIME)
        return None

    @property
    def needs_sgx(self) -> bool:
        """The program may be built for the SDK's simulation mode, which needs no SGX."""
        return False

    def check(self, plan: Plan) -> None:
        plan.probe_problem = _STATIC if self.is_static else limit_problem()

    def arrange_first_run(self, plan: Plan) -> None:
        """The probe cannot see what the host program leaves behind, so the first run is the only
        one. It takes the stacks too."""
        if PROBE.name in plan.passes and STACKS.name in plan.passes:
            others = [name for name in plan.passes if name not in (PROBE.name, STACKS.name)]
            plan.passes = [STACKS.name, *others]

    def adjust_plan(self, plan: Plan, first: RunResult) -> list[str]:
        plan.probe_problem = plan.probe_problem or first.blind
        return []

    def job(self, context: RunContext, instruments: list[Instrument]) -> Job:
        return context.job(self.command, instruments, in_enclave=False)
