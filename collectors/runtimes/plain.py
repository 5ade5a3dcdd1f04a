"""A command that names no runtime. It gives a forecast, unless it turns out to run an enclave."""

from __future__ import annotations

import os
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

from ..host import call_effects, enclaves, native_trace, strace
from ..host.passes import NATIVE, NATIVE_PROFILE, SYSCALLS, TIMING
from ..running.command_line import require_program
from ..running.execution import Instrument, Job, RunResult
from ..running.passes import Launcher, Pass, Plan, RunContext


def _trace(purpose: str, instructions: bool) -> Pass:
    def job(context: RunContext) -> Job:
        tracer = native_trace.NativeTrace(context.workspace, instructions, context.windowed)
        return context.plan.target.job(context, [tracer])

    return Pass(
        "trace",
        purpose,
        job,
        obstacle=lambda _: (why, native_trace.REMEDY) if (why := native_trace.problem()) else None,
        elsewhere=("it needs a plain command", "Record the program without Gramine."),
        tool="the tracer",
        simpler=_trace("system calls alone", False) if instructions else None,
    )


TRACE = _trace("system calls, time queries, traps and memory, with their callers", True)
_SCRIPT_BYTES = 1 << 16


def _seems_to_start_enclave(command: list[str]) -> bool:
    """Looks for a runtime's launcher in the command, and in the scripts that it names."""
    texts = [" ".join(command).encode(errors="replace")]
    for word in command[:2]:
        path = shutil.which(word) or word
        if os.path.isfile(path) and os.access(path, os.R_OK):  # noqa: PTH113  of any length
            with Path(path).open("rb") as file:
                texts.append(file.read(_SCRIPT_BYTES))
    return any(b"\0" not in text and re.search(rb"gramine-sgx|occlum run", text) for text in texts)


def keep_only_counts(first: RunResult) -> None:
    """The trace of an enclave's host forecasts nothing, but it has the host's system calls."""
    if first.trace:
        counts: Counter[str] = Counter()
        for call in first.trace.calls:
            counts[call.name] += call.stack.samples
        first.run.syscalls, first.trace = dict(counts), None


class Plain(Launcher):
    all_passes = (
        TIMING,
        replace(NATIVE, usual=lambda plan: bool(plan.native)),
        replace(SYSCALLS, usual=lambda _: False),  # the trace says more
        TRACE,
        NATIVE_PROFILE,
    )

    @classmethod
    def recognise(cls, command: list[str]) -> Plain:
        require_program(command[0])
        return cls(command, "native")

    def job(self, context: RunContext, instruments: list[Instrument]) -> Job:
        spotter = [enclaves.EnclaveDetector(self.inspect)] if context.first else []
        return context.job(self.command, [*instruments, *spotter], in_enclave=not self.is_plain)

    def arrange_first_run(self, plan: Plan) -> None:
        """Only a trace shows all that a program leaves behind. The first one leaves the program's
        instructions alone, since not every program bears their being counted."""
        can_trace = TRACE.name in plan.passes and not call_effects.needs_privileges(self.command)
        if can_trace and not _seems_to_start_enclave(self.command):
            plan.opening = TRACE.simpler

    def settle(self, plan: Plan, first: RunResult) -> list[str]:
        warnings = []
        if first.in_enclave:
            keep_only_counts(first)
            unwanted = [NATIVE_PROFILE.name, TRACE.name]
            if (
                TRACE.name in plan.passes
                and SYSCALLS.name not in plan.passes
                and not strace.problem()
            ):
                plan.passes.append(SYSCALLS.name)
            plan.target, plan.assumed = replace(self, runtime="sgx"), None
        else:
            unwanted = [NATIVE.name]
        if "starting" in first.run.log.messages:
            warnings.append(
                "The command starts Gramine by itself. For the instrumented passes, record "
                "`gramine-sgx APP` directly."
            )
        if not first.in_enclave and plan.native:
            warnings.append(
                "The command ran no enclave, so it is its own baseline and --native is not run."
            )
            plan.native = []
        has_run = None if plan.opening else first.run.pass_name
        plan.passes = [name for name in plan.passes if name not in unwanted or name == has_run]
        return warnings
