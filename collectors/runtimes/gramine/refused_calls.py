"""Finds the system calls that failed in a log of Gramine at the level `trace`.

Only that level has the whole path of a refused file, and only it shows a file that no mount leads
to. It also has the program's data, so such a log is read here and never stored.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from . import refusals

# A call that may block takes two lines. The first ends in "...", and the second has its result.
_CALL = re.compile(r"\[(P\d+):(T\d+)[^\]]*\] trace: ---- (return from )?(?:shim_)?(\w+)\((.*)")
_RESULT = re.compile(r"\) = (-?\d+|0x[0-9a-f]+)\s*$")
_PATH = re.compile(r'(?:(AT_FDCWD|-?\d+), )?"(.*?)"(?:, |\))(.*)')
_MAPPING = re.compile(r"\w+, (0x[0-9a-f]+|\d+), ([\w|]+), ([\w|]+)")
_UNSUPPORTED = re.compile(r"\[(P\d+):[^\]]*\] warning: Unsupported system call (\w+)")
_CHANGED = re.compile(r"\[(P\d+):[^\]]*\] warning: Hash of trusted file '(.*)' does not match")
_NOTICE = re.compile(
    r"(?P<threads>There are no available TCS pages left)"
    r"|(?P<connection>connect\(\.\.\.\) = -\d+ \(mock\))"
    r"|(?P<subprocess>tried to create a subprocess, but this is disabled)"
)
# The names of refusals of memory. The program's own have none, apart from malloc's for an arena.
ARENA, FOR_GRAMINE, AT_START, LOADING = "arena", "gramine", "start", "loading"
# The JVM itself refuses this one, and only the program's output shows it.
JAVA_HEAP = "java heap"
_FULL_JAVA_HEAP = re.compile(r"java\.lang\.OutOfMemoryError: (?:Java heap space|GC overhead)")
_MEMORY_NOTICE = re.compile(
    rf"(?P<{FOR_GRAMINE}>Out-of-memory in library OS|failed allocating enough memory for checkpoint)"
    rf"|(?P<{AT_START}>{'|'.join(refusals.TOO_SMALL_PATTERNS)})"
    rf"|(?P<{LOADING}>{refusals.NOT_MAPPED})"
)
_OPENS = ("open", "openat", "creat", "execve")
_LOOKS = ("stat", "lstat", "newfstatat", "access", "faccessat")
# These fail with ENOMEM for an address that is not mapped, which some programs ask on purpose.
_ASK_ABOUT_ADDRESSES = ("mincore", "msync", "madvise", "mprotect", "mlock", "munlock")
_WRITES = re.compile("O_WRONLY|O_RDWR|O_CREAT")
# Linux's numbers for ENOENT, ENOMEM, EACCES, EMFILE and ENOSYS.
_KIND_BY_RESULT = {-2: "absent", -12: "memory", -13: "denied", -24: "descriptors", -38: "call"}
# malloc reserves an arena for each thread by mapping one of these sizes.
_ARENA_BYTES = (64 << 20, 128 << 20)
# A runtime that reports a lack of memory may map less than this on its way out.
_WORKING_BYTES = 2 << 20
# Enough for any program's start, and a bound for one that tries a new name in each request.
_MOST_NAMES = 20_000


@dataclass(kw_only=True)
class RefusedCall:
    """One thing that failed, however often it did."""

    # One of the values of _KIND_BY_RESULT, or the name of a group in _NOTICE, or "changed".
    kind: str
    # A system call's name, a path in the enclave, or for a changed file its path on the host.
    name: str = ""
    writes: bool = False
    # These three are of the latest mapping that was refused.
    size_bytes: int = 0
    is_reservation: bool = False  # The program asked for addresses, which it may never touch.
    made_do: bool = False  # Its process got other memory afterwards.
    count: int = 0
    # Its last place in the log, and the number of calls that its process made after that.
    position: int = 0
    calls_after: int = 0


@dataclass(kw_only=True)
class _Process:
    folder: str  # the current one
    calls: int = 0
    opened: dict[str, str] = field(default_factory=dict)  # the paths, by their descriptors


class _Reader:
    def __init__(self, start_folder: str) -> None:
        self._processes = {"P1": _Process(folder=start_folder)}
        self._begun: dict[tuple[str, str], str] = {}  # the arguments of each thread's slow call
        # Each refusal has the process that last met it, and that one's count of calls by then.
        self._refused: dict[tuple[str, str, bool], tuple[RefusedCall, _Process, int]] = {}
        self._position = 0

    @property
    def refused(self) -> list[RefusedCall]:
        for call, process, calls_before in self._refused.values():
            call.calls_after = process.calls - calls_before
        calls = [call for call, _, _ in self._refused.values()]
        return sorted(calls, key=lambda call: -call.position)

    def _process(self, name: str) -> _Process:
        # The log does not say whose child a process is. Most are the first one's.
        if name not in self._processes:
            self._processes[name] = _Process(folder=self._processes["P1"].folder)
        return self._processes[name]

    def _note(
        self, process: _Process, kind: str, name: str = "", *, writes: bool = False
    ) -> RefusedCall:
        key = kind, name, writes
        if key in self._refused:
            call, _, _ = self._refused[key]
        else:
            call = RefusedCall(kind=kind, name=name, writes=writes)
            if len(self._refused) >= _MOST_NAMES:
                del self._refused[next(iter(self._refused))]
        call.count += 1
        call.position = self._position
        self._refused[key] = call, process, process.calls
        return call

    def read(self, line: str) -> None:
        self._position += 1
        if match := _CALL.search(line):
            process_name, thread, is_return, name, arguments = match.groups()
            result = _RESULT.search(arguments)
            if not result:
                self._begun[process_name, thread] = arguments
                return
            if is_return:
                arguments = self._begun.pop((process_name, thread), "")
            self._read_call(self._process(process_name), name, arguments, int(result[1], 0))
        elif match := _UNSUPPORTED.search(line):
            self._note(self._process(match[1]), "call", match[2])
        elif match := _CHANGED.search(line):
            self._note(self._process(match[1]), "changed", match[2])
        elif (match := _NOTICE.search(line)) and match.lastgroup:
            self._note(_Process(folder="/"), match.lastgroup)
        elif "error: " in line and (match := _MEMORY_NOTICE.search(line)) and match.lastgroup:
            self._note(_Process(folder="/"), "memory", match.lastgroup)

    def _read_call(self, process: _Process, name: str, arguments: str, result: int) -> None:
        process.calls += 1
        kind = _KIND_BY_RESULT.get(result)
        if kind == "call":
            self._note(process, kind, name)
        elif kind == "descriptors":
            self._note(process, kind)
        elif name == "mmap" and (mapping := _MAPPING.match(arguments)):
            if kind == "memory" or result >= 0:
                self._read_mapping(process, mapping, is_refused=kind == "memory")
        elif kind == "memory" and name not in _ASK_ABOUT_ADDRESSES:
            self._note(process, kind, FOR_GRAMINE)
        elif name in (*_OPENS, *_LOOKS, "chdir") and (match := _PATH.match(arguments)):
            descriptor, path, flags = match.groups()
            folder = process.folder
            if descriptor not in (None, "AT_FDCWD") and not path.startswith("/"):
                if descriptor not in process.opened:
                    return
                folder = process.opened[descriptor]
            path = "/" + posixpath.normpath(posixpath.join(folder, path)).lstrip("/")
            if kind and name != "chdir":
                writes = name == "creat" or (name.startswith("open") and _WRITES.search(flags))
                self._note(process, kind, path, writes=bool(writes))
            elif name == "chdir" and result == 0:
                process.folder = path
            elif name in _OPENS and result >= 0:
                process.opened[str(result)] = path
                self._forget_search_for(posixpath.basename(path))

    def _read_mapping(self, process: _Process, mapping: re.Match[str], *, is_refused: bool) -> None:
        size_bytes, protection, flags = int(mapping[1], 0), mapping[2], mapping[3]
        if is_refused:
            is_arena = protection == "PROT_NONE" and size_bytes in _ARENA_BYTES
            name = ARENA if is_arena and "MAP_NORESERVE" in flags else ""
            call = self._note(process, "memory", name)
            call.size_bytes, call.made_do = size_bytes, False
            call.is_reservation = protection == "PROT_NONE" or "MAP_NORESERVE" in flags
        elif "MAP_ANON" in flags and (earlier := self._refused.get(("memory", "", False))):
            call, its_process, _ = earlier
            if its_process is process and size_bytes >= min(call.size_bytes, _WORKING_BYTES):
                call.made_do = True

    def _forget_search_for(self, file_name: str) -> None:
        """The dynamic linker tries one folder after another, until one has the library."""
        if is_library(file_name):
            for key in [key for key in self._refused if key[1].endswith(f"/{file_name}")]:
                del self._refused[key]


def in_output(last_output: str) -> list[RefusedCall]:
    """Returns the lack of memory that a program reported as it ended, and that Gramine cannot see."""
    if not _FULL_JAVA_HEAP.search(last_output):
        return []
    return [RefusedCall(kind="memory", name=JAVA_HEAP, count=1)]


def is_library(file_name: str) -> bool:
    return re.fullmatch(r"[\w+.-]{1,100}\.so(?:\.\d+)*", file_name) is not None


def read(lines: Iterable[str], *, start_folder: str = "/") -> list[RefusedCall]:
    """Returns all that failed, the latest first. Most of it is harmless."""
    reader = _Reader(start_folder)
    for line in lines:
        reader.read(line)
    return reader.refused
