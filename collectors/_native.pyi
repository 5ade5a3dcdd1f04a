from typing import Any, Literal

from typing_extensions import Buffer

_Role = Literal["program", "linker", "libos", "pal"]
_Landmark = Literal[
    "file", "timer_thread", "socket", "syscall_entry", "false_frame", "no_cfi", "handler"
]

class Unwinder:
    """Turns samples into distinct stacks. Not thread-safe; `feed` and `answer` release the GIL."""

    def __new__(
        cls, table: tuple[tuple[_Role, _Landmark, str], ...] = (), languages: object = None, /
    ) -> Unwinder:
        """A row names a runtime's file, or a function in the files of that role.

        native/unwind/profile.h says what each landmark does, and languages.h beside it what
        `languages` is asked.
        """

    def languages(self) -> Any: ...
    def feed(self, file: int, data: Buffer, profiled_ns: int, /) -> tuple[int, bool]:
        """Count whole records. Returns the bytes consumed, and whether junk follows them.

        `file` is any number that tells concurrent files apart. Binaries changed after
        `profiled_ns` are not used; 0 accepts all.
        """

    def forget(self, file: int, /) -> None:
        """Free the mappings of a file that was read to its end."""

    def describe_gramine(self, layout: bytes, pal: bytes, libos: bytes, /) -> None:
        """For `answer` and `take`: a struct sgxprof_gramine_layout, and the paths of two files."""

    def answer(self, shared: Buffer, upkeep_ms: int, /) -> None:
        """Take the stacks that the probe asks for, until another thread calls `stop_answering`.

        It releases the GIL. Peaks are read, and dead processes forgotten, every `upkeep_ms`.
        """

    def stop_answering(self, shared: Buffer, /) -> None: ...
    def take(
        self, pid: int, tid: int, tcs: int, is_running: bool, event: int, weight: int, look: int, /
    ) -> int | None:
        """The index of a thread's stack, without the probe. One that runs is stopped meanwhile.

        Mappings are checked again whenever `look` changes.
        """

    def events(self) -> bytes:
        """A struct sgxprof_event for each stack since the last call. It may run beside `answer`."""

    def unmoved_s(self, tid: int, /) -> float:
        """For how long a thread's ticks have found the same registers."""

    def find_code(self, pid: int, path: bytes = ..., base: int = ..., /) -> None:
        """For `walk`: the files that an ordinary process has mapped, or one that it has copied."""

    def walk(self, pid: int, pc: int, sp: int, fp: int, in_one_file: bool, /) -> bytes:
        """The 32-bit locations of a waiting thread's stack. Empty if it begins in no known file."""

    def count(self, pid: int, locations: bytes, event: int, weight: int, host_ns: int, /) -> int:
        """Adds a stack, and returns its index."""

    def forget_process(self, pid: int, /) -> None:
        """Close what `find_code` and `walk` keep open for a process that has ended."""

    def stop_thread(self, pid: int, tid: int, /) -> tuple[int, int, int, int, int, int]:
        """Stop a thread of another process, and return its rip, rsp, rbp, rax, rbx and GS base.

        Call `resume_thread` next. native/live/stopper.h says for how long it stays stopped.
        """

    def resume_thread(self) -> bool:
        """Let the thread go on. False if it had gone on already, so that its stack was not still."""

    def set_in_load(self, in_load: bool, /) -> None: ...
    def peaks(self) -> list[tuple[int, int, int]]:
        """Each live enclave's pid, and its peak memory with and without arenas; 0 if unknown."""

    def trace(self, pid: int, instructions: bool, /) -> None:
        """Follow a child that is about to exec. native/tracer/tracer.h has the rules."""

    def advance(
        self,
    ) -> tuple[Literal["forking", "leaving", "executed", "idle", "ended"], int, int]:
        """Let the tracees run. Returns why it paused, for which pid, and the child's wait status,
        which is -1 while that lives."""

    def calls(self) -> list[tuple[int, int, int, bool, str, int, int, int]]:
        """Stack index, number, detail, failed, target, calls, bytes and pieces: native/tracer/calls.h.

        The target is as `os.fsdecode` gives it. All other text is valid Unicode.
        """

    def threads(self) -> list[tuple[int, int, int, int, bool]]:
        """For each traced thread: its pid, the most threads which that had at once, its events
        outside a load and in it, and whether some of its mallocs went uncounted."""

    def modules(
        self,
    ) -> list[tuple[str, Literal["unused", "open", "stripped", "missing", "changed"], bytes]]:
        """Path, state and build ID. Call `locations` first: it finds out what is stripped."""

    def locations(
        self, with_lines: bool, /
    ) -> list[tuple[int, int, int, list[tuple[str, str, int]]]]:
        """Module index or -1, offset to show, address, and (function, file, line), outermost first."""

    def stacks(
        self, first: int, count: int, /
    ) -> list[
        tuple[bytes, tuple[int, int, bool, int, int, int, int, int], tuple[int, int], int, int, int]
    ]:
        """32-bit location indexes from the leaf outwards, (pid, phase, by_trap, trap, syscall,
        why it is cut, event, file), (stacks read, the sum of their weights' squares), samples,
        request bytes and the host's nanoseconds."""

def cpuid(leaf: int, subleaf: int, /) -> tuple[int, int, int, int]:
    """EAX, EBX, ECX and EDX; zeros for a leaf that the CPU lacks."""

def locate_file(pid: int, name: bytes, /) -> bytes:
    """The path by which sgxprof reaches what a process knows as `name`. Raises OSError."""

def find_symbol(path: str, name: str, /) -> int | None:
    """A symbol's address in an ELF file."""

def list_sections(path: str, /) -> list[tuple[str, int, int, int]]:
    """The name, address, offset and size of each section that has bytes in an ELF file."""

def list_symbols(path: str, prefix: str = "", /) -> list[tuple[str, int, int]]:
    """The name, address and size of each symbol that an ELF file defines."""

def find_offsets(path: str, members: tuple[tuple[str, str], ...], /) -> list[int | None]:
    """Returns the offset of each (structure, member) in an ELF file's debug info, or None."""
