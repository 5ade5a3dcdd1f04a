"""The tracer: a program that starts a command, follows it with ptrace, and writes its trace.

The trace has the command's system calls with their stacks, and its use of files and memory. The
command runs without an enclave, and a forecast of its time under SGX is made from the trace. The C
extension's `Unwinder` does the tracing itself, and this module drives it.

The tracer is a process of its own because it must be the only one to wait for its children. If
the command is a server, SIGUSR1 tells the tracer that the load begins, and SIGUSR2 that it is over.
Meanwhile it keeps a few words on its progress in a file beside the trace's, which ends in `.progress`.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import resource
import signal
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from ...core import storage
from ...core.stacks import Profile
from ...core.trace import Trace, TracedCall, TracedProcess
from ...core.units import MIB
from .._native import Unwinder
from ..running import preloading
from ..stacks import heap_samples
from ..stacks.languages.helper import Languages
from ..stacks.naming import Namer
from . import syscall_names, traced_files, traced_regions
from .traced_mappings import MappingCall, StackSizes, TracedMappings
from .traced_memory import TracedMemory

# With these arguments, prctl makes the RDTSC instruction raise a signal, so that it can be counted.
_PR_SET_TSC = 26
_PR_TSC_SIGSEGV = 2
# With this one it turns huge pages off, with which one byte would count as 2 MiB that were touched.
_PR_SET_THP_DISABLE = 41
# Memory is measured this often. For a large process that takes long, so the interval then grows
# until measuring takes no more than the given share of the time.
_MEASURING_INTERVAL_S = 0.02
_LARGEST_MEASURING_SHARE = 0.2
_PROGRESS_INTERVAL_S = 1.0
# Processes that outlive the command are followed for this long.
_WAIT_FOR_DESCENDANTS_S = 2.0
# If the stack's size has no limit, Linux's usual limit is assumed.
_DEFAULT_STACK_BYTES = 8 * MIB
# native/tracer/calls.h gives these numbers to the events that are not system calls.
_EVENT_BY_NUMBER = {-1: "cpuid", -2: "rdtsc", -3: "malloc"}


def _fill_trace(
    trace: Trace, *, unwinder: Unwinder, namer: Namer, memory: TracedMemory, windowed: bool
) -> None:
    """Puts all that was counted into the trace, after the command has ended."""
    name_by_number = syscall_names.by_number() | _EVENT_BY_NUMBER
    for stack_index, number, detail, failed, target, count, size_bytes, pieces in unwinder.calls():
        stack = next(namer.stacks(stack_index, 1)).stack
        trace.calls.append(
            TracedCall(
                name=name_by_number.get(number, f"syscall_{number}"),
                stack=replace(stack, samples=count, request_bytes=size_bytes),
                target=target,
                detail=detail,
                failed=failed,
                pieces=pieces,
            )
        )
    # Each call holds its own stack, so the profile is needed only for its frames.
    trace.profile = namer.profile()
    trace.profile.stacks = []
    trace.profile.root_pid = next(iter(memory.processes), None)

    events_by_thread = []
    for pid, most_threads, events_outside_load, events_in_load, more_mallocs in unwinder.threads():
        memory.processes.setdefault(pid, TracedProcess(pid=pid)).threads = most_threads
        events_by_thread.append(events_in_load if windowed else events_outside_load)
        trace.more_mallocs |= more_mallocs
    if any(events_by_thread):
        trace.busiest_share = max(events_by_thread) / sum(events_by_thread)
    trace.processes = list(memory.processes.values())
    trace.images = memory.images
    trace.working_set_bytes = memory.working_set_bytes
    traced_files.add_files(trace)


def _start(
    argv: list[str], unwinder: Unwinder, *, instructions: bool, mappings: bool, heap: bool
) -> None:
    """Forks a child, which waits until it is being traced, and then executes the command."""
    # Python changes its own environment and signals, and the command must not inherit that.
    variables = (
        entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0")
    )
    environment = {os.fsdecode(name): os.fsdecode(value) for name, _, value in variables if name}
    if heap:
        helper = preloading.library(heap_samples.LIBRARY)
        preloading.put(environment, [str(helper), *preloading.listed(environment)], helper)
    wait_fd, release_fd = os.pipe()
    if not (pid := os.fork()):
        try:
            os.close(release_fd)
            if os.read(wait_fd, 1):
                for number in (signal.SIGPIPE, signal.SIGXFSZ):
                    signal.signal(number, signal.SIG_DFL)
                if instructions:
                    ctypes.CDLL(None).prctl(_PR_SET_TSC, _PR_TSC_SIGSEGV, 0, 0, 0)
                if mappings:
                    ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)
                os.execvpe(argv[0], argv, environment)
        finally:
            os._exit(127)
    unwinder.trace(pid, instructions, mappings)
    os.write(release_fd, b".")


def _report_progress(unwinder: Unwinder, path: Path) -> None:
    threads = list(unwinder.threads())
    in_load = sum(events_in_load for _, _, _, events_in_load, _ in threads)
    outside_load = sum(events_outside_load for _, _, events_outside_load, _, _ in threads)
    text = f"{in_load + outside_load:,} calls traced"
    if in_load:
        text += f", {in_load:,} of them under load"
    with contextlib.suppress(OSError):
        path.write_text(text, encoding="utf-8")


def _follow(
    unwinder: Unwinder,
    memory: TracedMemory,
    mappings: TracedMappings | None,
    *,
    windowed: bool,
    progress: Path,
) -> int:
    """Lets the command run to its end, and returns its exit status as a shell would report it."""

    def mark_load(number: int, _: object) -> None:
        memory.in_load = number == signal.SIGUSR1
        unwinder.set_in_load(memory.in_load)

    signal.signal(signal.SIGUSR1, mark_load)
    signal.signal(signal.SIGUSR2, mark_load)
    # This timer interrupts `advance`, which then returns with the reason "idle".
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, _MEASURING_INTERVAL_S, _MEASURING_INTERVAL_S)
    next_measurement = 0.0
    next_report = time.monotonic() + _PROGRESS_INTERVAL_S
    deadline: float | None = None
    while True:
        reason, pid, wait_status = unwinder.advance()
        now = time.monotonic()
        if now > next_report:
            _report_progress(unwinder, progress)
            next_report = now + _PROGRESS_INTERVAL_S
        has_exited = wait_status >= 0
        # A server gets no deadline, since it may have left a daemon running on purpose.
        if has_exited and not windowed and deadline is None:
            deadline = now + _WAIT_FOR_DESCENDANTS_S
        if reason == "ended" or (deadline is not None and now > deadline):
            break
        if mappings and reason == "mapping":
            mappings.note_call(pid, MappingCall(*unwinder.mapping_call()))
        elif mappings and reason != "idle":
            mappings.note_pause(pid, reason)
        if reason == "executed":
            memory.note_exec(pid)
        elif reason in ("forking", "leaving"):
            memory.measure(pid, is_forking=reason == "forking")
        elif now > next_measurement and memory.images:
            memory.measure_all({thread_pid for thread_pid, *_ in unwinder.threads()})
            if mappings:
                mappings.measure_all()
            took_s = time.monotonic() - now
            next_measurement = now + max(_MEASURING_INTERVAL_S, took_s / _LARGEST_MEASURING_SHARE)
    signal.setitimer(signal.ITIMER_REAL, 0)
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code


def main(output: str, options: str, *argv: str) -> int:
    """Traces the command `argv` into the file `output`, and returns the command's exit status.

    `options` may contain "instructions", to count time queries, CPUID, RDTSC and mallocs too, and
    "windowed", if the command is a server whose load will be signalled. With "memory=N", a memory
    profile is written beside the trace, for an enclave whose stacks have N bytes, or if N is 0 the
    native size. With "heap", that profile has the callers of malloc too.
    """
    instructions = "instructions" in options
    windowed = "windowed" in options
    heap = "heap" in options
    unwinder = Unwinder((), Languages())
    memory = TracedMemory()
    stack_limit_bytes, _ = resource.getrlimit(resource.RLIMIT_STACK)
    stack_bytes = stack_limit_bytes if stack_limit_bytes > 0 else _DEFAULT_STACK_BYTES
    mappings = None
    if match := re.search(r"memory=(\d+)", options):
        stacks = StackSizes(native_bytes=stack_bytes, enclave_bytes=int(match[1]) or stack_bytes)
        mappings = TracedMappings(stacks)
    try:
        _start(
            list(argv),
            unwinder,
            instructions=instructions,
            mappings=mappings is not None,
            heap=heap,
        )
    except OSError as error:
        print(f"ptrace: {error.strerror}", file=sys.stderr)
        return 1
    progress = Path(output).with_suffix(".progress")
    status = _follow(unwinder, memory, mappings, windowed=windowed, progress=progress)
    trace = Trace(
        folder=str(Path.cwd()),
        stack_bytes=stack_bytes,
        instructions=instructions,
        profile=Profile(),
    )
    namer = Namer(unwinder, with_lines=True, run_as=memory.started_as)
    _fill_trace(trace, unwinder=unwinder, namer=namer, memory=memory, windowed=windowed)
    if mappings:
        profile = traced_regions.memory_profile(mappings, namer)
        if heap:
            profile.warnings += mappings.heap.warnings()
        storage.write(Path(output).with_suffix(".memory"), profile)
    storage.write(Path(output), trace)
    return status
