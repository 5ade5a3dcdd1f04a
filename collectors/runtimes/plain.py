"""The launcher of a command that names no runtime for enclaves.

Such a command is run natively and traced, which gives a forecast of what an enclave would cost. If
it turns out to start an enclave by itself, it is measured from the host's side instead.
"""

from __future__ import annotations

import os
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

from ..host import call_effects, enclaves, native_trace, strace
from ..host.passes import NATIVE, NATIVE_PROFILE, SSBD, SSBD_PROFILE, SYSCALLS, TIMING
from ..running.command_line import require_program
from ..running.execution import Instrument, Job, RunResult
from ..running.passes import (
    FailureHandling,
    Launcher,
    Overhead,
    Pass,
    Plan,
    Problem,
    RunContext,
    Selection,
)


def _cannot_trace(plan: Plan) -> Problem | None:
    if problem := native_trace.problem():
        return problem, native_trace.REMEDY
    return None


def _trace_pass(*, purpose: str, counts_instructions: bool, fallback: Pass | None = None) -> Pass:
    def job(context: RunContext) -> Job:
        # The first run may be the only one, so it gives what it can of the memory too.
        gives_memory = context.is_first and context.plan.options.memory
        tracer = native_trace.NativeTrace(
            context.workspace,
            counts_instructions,
            context.windowed,
            stack_bytes=context.plan.assumed_stack_bytes if gives_memory else None,
        )
        return context.plan.target.job(context, [tracer])

    return Pass(
        name="trace",
        purpose=purpose,
        job=job,
        overhead=Overhead(is_known=False),
        selection=Selection(
            obstacle=_cannot_trace,
            if_not_offered=("it needs a plain command", "Record the program without Gramine."),
        ),
        on_failure=FailureHandling(tool="the tracer", fallback=fallback),
    )


_TRACE_OF_SYSCALLS = _trace_pass(purpose="system calls alone", counts_instructions=False)
TRACE = _trace_pass(
    purpose="system calls, time queries, traps and memory, with their callers",
    counts_instructions=True,
    fallback=_TRACE_OF_SYSCALLS,
)


def _memory_pass(*, purpose: str, samples_malloc: bool, fallback: Pass | None = None) -> Pass:
    def job(context: RunContext) -> Job:
        tracer = native_trace.MemoryTrace(
            context.workspace,
            windowed=context.windowed,
            stack_bytes=context.plan.assumed_stack_bytes,
            samples_malloc=samples_malloc,
        )
        return context.plan.target.job(context, [tracer])

    return Pass(
        name="memory",
        purpose=purpose,
        job=job,
        overhead=Overhead(is_known=False),
        selection=Selection(is_default=lambda plan: plan.options.memory, obstacle=_cannot_trace),
        on_failure=FailureHandling(tool="the tracer", fallback=fallback),
    )


# Some programs, such as those built with a sanitizer, do not bear a library in front of malloc.
MEMORY = _memory_pass(
    purpose="what would fill the enclave, and who calls malloc",
    samples_malloc=True,
    fallback=_memory_pass(purpose="mappings alone", samples_malloc=False),
)
STARTS_GRAMINE = (
    "The command starts Gramine by itself. For the instrumented passes, record "
    "`gramine-sgx APP` directly."
)
_SCRIPT_BYTES = 1 << 16  # how much of a script is searched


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
    first.memory = None
    if first.trace:
        counts: Counter[str] = Counter()
        for call in first.trace.calls:
            counts[call.name] += call.stack.samples
        first.run.syscalls, first.trace = dict(counts), None


class Plain(Launcher):
    all_passes = (
        TIMING,
        NATIVE.selected(is_default=lambda plan: bool(plan.native)),
        SSBD,
        SYSCALLS.selected(is_default=lambda plan: False),  # The trace says more.
        TRACE,
        MEMORY,
        NATIVE_PROFILE,
        SSBD_PROFILE,
    )

    @classmethod
    def recognise(cls, command: list[str]) -> Plain:
        require_program(command[0])
        return cls(command, "native")

    def job(self, context: RunContext, instruments: list[Instrument]) -> Job:
        if context.is_first:
            instruments = [*instruments, enclaves.EnclaveDetector(self.inspect)]
        return context.job(self.command, instruments, in_enclave=not self.is_plain)

    def arrange_first_run(self, plan: Plan) -> None:
        """Only a trace shows all that a program leaves behind. The first one leaves the program's
        instructions alone, since not every program bears their being counted."""
        can_trace = TRACE.name in plan.passes and not call_effects.needs_privileges(self.command)
        if can_trace and not _seems_to_start_enclave(self.command):
            plan.opening = _TRACE_OF_SYSCALLS

    def adjust_plan(self, plan: Plan, first: RunResult) -> list[str]:
        warnings = []
        if first.in_enclave:
            keep_only_counts(first)
            unwanted = [NATIVE_PROFILE.name, TRACE.name, MEMORY.name]
            if not plan.native:
                unwanted += [SSBD.name, SSBD_PROFILE.name]
            if (
                TRACE.name in plan.passes
                and SYSCALLS.name not in plan.passes
                and not strace.problem()
            ):
                plan.passes.append(SYSCALLS.name)
            plan.target, plan.assumed_manifest = replace(self, runtime="sgx"), None
        else:
            unwanted = [NATIVE.name]
        if "starting" in first.run.log.messages:
            warnings.append(STARTS_GRAMINE)
        if not first.in_enclave and plan.native:
            warnings.append(
                "The command ran no enclave, so it is its own baseline and --native is not run."
            )
            plan.native = []
        has_run = None if plan.opening else first.run.pass_name
        plan.passes = [name for name in plan.passes if name not in unwanted or name == has_run]
        return warnings
