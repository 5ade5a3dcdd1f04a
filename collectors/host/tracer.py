"""The program that stands in front of a native command, follows it, and writes its trace.

It is a process of its own because a tracer must be the only one to wait for its children.
SIGUSR1 opens a server's load and SIGUSR2 closes it.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import resource
import signal
import stat
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from ...core import storage
from ...core.stacks import Profile
from ...core.trace import CHUNK_BYTES, Image, Trace, TracedCall, TracedFile, TracedProcess
from ...core.units import KIB, MIB
from .._native import Unwinder
from ..stacks.languages.helper import Languages
from ..stacks.naming import Namer, storable
from . import missing_paths, syscall_names

_PR_SET_TSC, _PR_TSC_SIGSEGV = 26, 2
_LOOK_S = 0.02
# Looking at a large process's pages takes long, so it gets no more than this share of the time.
_LOOKING_SHARE = 0.2
_STRAGGLERS_S = 2.0
_UNLIMITED_STACK_BYTES = 8 * MIB
_EVENTS = {-1: "cpuid", -2: "rdtsc", -3: "malloc"}  # as in native/tracer/calls.h
_NAMING_CALLS = ("open", "openat", "creat", "execve")


def _read(pid: int, name: str) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    return ""


def _sizes(pid: int, name: str) -> dict[str, int]:
    found = re.findall(r"^(\w+):\s+(\d+) kB$", _read(pid, name), re.MULTILINE)
    return {key: int(kib) * KIB for key, kib in found}


class _Memory:
    """What /proc says about the traced processes."""

    def __init__(self) -> None:
        self.processes: dict[int, TracedProcess] = {}
        self.images: list[Image] = []
        self.working_set_bytes = 0
        self._living: set[int] = set()

    def look(self, pid: int, forking: bool = False) -> None:
        sizes = _sizes(pid, "status")
        if "VmPeak" not in sizes:
            self._living.discard(pid)
            return
        self._living.add(pid)
        process = self.processes.setdefault(pid, TracedProcess(pid=pid))
        process.mapped_bytes = max(process.mapped_bytes, sizes["VmPeak"])
        process.resident_bytes = max(process.resident_bytes, sizes["VmHWM"])
        process.data_bytes = max(process.data_bytes, sizes["VmData"])
        process.forked_bytes += sizes["VmData"] * forking
        # Files' pages are left out, since other processes touch them too.
        pages = _sizes(pid, "smaps_rollup")
        touched = min(pages.get("Referenced", 0), pages.get("Anonymous", 0))
        self.working_set_bytes = max(self.working_set_bytes, touched)
        with contextlib.suppress(OSError):
            Path(f"/proc/{pid}/clear_refs").write_text("2")

    def look_at_all(self, pids: set[int]) -> None:
        for pid in self._living | (pids - self.processes.keys()):
            self.look(pid)

    def executed(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            path = str(Path(f"/proc/{pid}/exe").readlink())
            rows = re.findall(r"^(\w+)-(\w+) [^/\n]+(/.*)$", _read(pid, "maps"), re.MULTILINE)
            size = sum(int(end, 16) - int(start, 16) for start, end, file in rows if file == path)
            dynamic = any(file != path for *_, file in rows)
            # A script's interpreter is known by the name in its first line.
            named = _read(pid, "cmdline").partition("\0")[0]
            if named.startswith("/") and os.path.realpath(named) == path:
                path = named
            self.images.append(Image(pid=pid, path=path, mapped_bytes=size, dynamic=dynamic))
        self.look(pid)


def _describe(path: str, listed: bool) -> TracedFile:
    try:
        status = Path(path).stat()
        if stat.S_ISREG(status.st_mode):
            return TracedFile(kind="file", size_bytes=status.st_size)
        if not stat.S_ISDIR(status.st_mode):
            return TracedFile(kind="other")
        entries = list(os.scandir(path)) if listed else []
        sizes = (entry.stat().st_size for entry in entries if entry.is_file())
        return TracedFile(
            kind="folder",
            size_bytes=0,
            entries=len(entries),
            entry_chunks=sum(-(-size // CHUNK_BYTES) for size in sizes),
        )
    except OSError:
        return TracedFile(kind="missing")


def _name_files(trace: Trace) -> None:
    """Gramine knows a file by the path that opened it, and /proc by its real path."""
    for call in trace.calls:
        if call.target.startswith("/"):
            call.target = "/" + os.path.normpath(call.target.removesuffix(" (deleted)")).lstrip("/")
    opened = {
        os.path.realpath(call.target): call.target
        for call in trace.calls
        if call.name in _NAMING_CALLS and call.target and not call.failed
    }
    as_written = {call.target for call in trace.calls if call.name in _NAMING_CALLS}
    for call in trace.calls:
        if call.target not in as_written:
            call.target = opened.get(call.target, call.target)
    for image in trace.images:
        image.path = opened.get(image.path, image.path)
    missing_paths.withhold_names(trace)
    listed = {call.target for call in trace.calls if call.name == "getdents64"}
    paths = {call.target for call in trace.calls} | {image.path for image in trace.images}
    trace.files = {p: _describe(p, p in listed) for p in sorted(paths) if p.startswith("/")}


def _make_storable(trace: Trace) -> None:
    """Last of all, since a path that is not UTF-8 can no longer be opened afterwards."""
    trace.folder = storable(trace.folder)
    for call in trace.calls:
        call.target = storable(call.target)
    for image in trace.images:
        image.path = storable(image.path)
    trace.files = {storable(path): file for path, file in trace.files.items()}


def _collect(unwinder: Unwinder, memory: _Memory, trace: Trace, windowed: bool) -> None:
    namer, names = Namer(unwinder, with_lines=True), syscall_names.by_number() | _EVENTS
    for index, number, detail, failed, target, calls, size, pieces in unwinder.calls():
        stack = next(namer.stacks(index, 1)).stack
        stack = replace(stack, samples=calls, request_bytes=size)
        name = names.get(number, f"syscall_{number}")
        trace.calls.append(TracedCall(name, stack, target, detail, failed, pieces))
    trace.profile = namer.profile()
    trace.profile.root_pid, trace.profile.stacks = next(iter(memory.processes), None), []

    events = []
    for pid, threads, outside, inside, more_mallocs in unwinder.threads():
        memory.processes.setdefault(pid, TracedProcess(pid=pid)).threads = threads
        events.append(inside if windowed else outside)
        trace.more_mallocs |= more_mallocs
    trace.busiest_share = max(events) / sum(events) if any(events) else 1
    trace.processes, trace.images = list(memory.processes.values()), memory.images
    trace.working_set_bytes = memory.working_set_bytes
    _name_files(trace)
    _make_storable(trace)


def _start(argv: list[str], unwinder: Unwinder, instructions: bool) -> None:
    # Python changes its own environment and signals, and the command must not inherit that.
    variables = (
        entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0")
    )
    environment = {name: value for name, _, value in variables if name}
    gate, opener = os.pipe()
    if not (pid := os.fork()):
        try:
            os.close(opener)
            if os.read(gate, 1):
                for number in (signal.SIGPIPE, signal.SIGXFSZ):
                    signal.signal(number, signal.SIG_DFL)
                if instructions:
                    ctypes.CDLL(None).prctl(_PR_SET_TSC, _PR_TSC_SIGSEGV, 0, 0, 0)
                os.execvpe(argv[0], argv, environment)
        finally:
            os._exit(127)
    unwinder.trace(pid, instructions)
    os.write(opener, b".")


def _follow(unwinder: Unwinder, memory: _Memory, windowed: bool) -> int:
    """Returns the command's status, as a shell reports it."""
    signal.signal(signal.SIGUSR1, lambda *_: unwinder.set_in_load(True))
    signal.signal(signal.SIGUSR2, lambda *_: unwinder.set_in_load(False))
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, _LOOK_S, _LOOK_S)
    next_look = deadline = 0.0
    while True:
        pause, pid, status = unwinder.advance()
        now = time.monotonic()
        if status >= 0 and not windowed:  # a server may have left a daemon on purpose
            deadline = deadline or now + _STRAGGLERS_S
        if pause == "ended" or 0 < deadline < now:
            break
        if pause == "executed":
            memory.executed(pid)
        elif pause != "idle":
            memory.look(pid, forking=pause == "forking")
        elif now > next_look and memory.images:
            memory.look_at_all({thread[0] for thread in unwinder.threads()})
            next_look = now + max(_LOOK_S, (time.monotonic() - now) / _LOOKING_SHARE)
    signal.setitimer(signal.ITIMER_REAL, 0)
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def main(output: str, options: str, *argv: str) -> int:
    unwinder, memory, instructions = Unwinder((), Languages()), _Memory(), "instructions" in options
    stack_bytes = resource.getrlimit(resource.RLIMIT_STACK)[0]
    try:
        _start(list(argv), unwinder, instructions)
    except OSError as error:
        print(f"ptrace: {error.strerror}", file=sys.stderr)
        return 1
    status = _follow(unwinder, memory, "windowed" in options)
    trace = Trace(
        folder=str(Path.cwd()),
        stack_bytes=stack_bytes if stack_bytes > 0 else _UNLIMITED_STACK_BYTES,
        instructions=instructions,
        profile=Profile(),
    )
    _collect(unwinder, memory, trace, "windowed" in options)
    storage.write(Path(output), trace)
    return status
