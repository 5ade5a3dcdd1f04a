"""The C extension, which unwinds stacks and reads ELF files. Its source is in collectors/native/.

A "module" is an ELF file, and a "location" is a distinct address in one. The "probe" is the library
that sgxprof preloads into Gramine's loader, and `shared` is the memory that it shares with sgxprof.
"""

from collections.abc import Callable
from typing import Any, Literal

from typing_extensions import Buffer

_Role = Literal["program", "linker", "libos", "pal"]
_Landmark = Literal[
    "file", "timer_thread", "socket", "syscall_entry", "false_frame", "no_cfi", "handler"
]

class Unwinder:
    """Turns samples into distinct stacks with counts.

    It is not thread-safe, although `feed` and `answer` release the GIL.
    """

    def __new__(
        cls, table: tuple[tuple[_Role, _Landmark, str], ...] = (), languages: object = None, /
    ) -> Unwinder:
        """Each row of `table` names a runtime's file, or a function in the files of that role.

        native/unwind/profile.h says what each landmark does, and languages.h beside it says what
        `languages` is asked.
        """

    def languages(self) -> Any:
        """Returns the `languages` that it was made with."""

    def set_in_load(self, in_load: bool, /) -> None:
        """Says whether the samples from now on belong to the load on a server."""

    # These read the files of Gramine's own profiler.

    def feed(self, file: int, data: Buffer, profiled_ns: int, /) -> tuple[int, bool]:
        """Counts whole records. Returns the bytes consumed, and whether corrupt ones follow them.

        `file` is any number that tells concurrent files apart. Binaries that changed after
        `profiled_ns` are not used, and 0 accepts them all.
        """

    def forget(self, file: int, /) -> None:
        """Frees the mappings of a file that was read to its end."""

    # These read a running debug enclave of Gramine.

    def describe_gramine(self, layout: bytes, pal: bytes, libos: bytes, /) -> None:
        """Gives it a struct sgxprof_gramine_layout, and the paths of the PAL and the LibOS.

        It must be called before `answer` or `take`.
        """

    def answer(
        self, shared: Buffer, upkeep_ms: int, listen: Callable[[int, int, int, str], None] = ..., /
    ) -> None:
        """Takes the stacks that the probe asks for, until another thread calls `stop_answering`.

        Every `upkeep_ms` it also reads the peak memory, and forgets processes that have ended.
        `listen` gets the notices of the LibOS's helper, as native/live/live.h describes.
        """

    def stop_answering(self, shared: Buffer, /) -> None:
        """Makes `answer` release every waiting thread and return."""

    def take(
        self,
        pid: int,
        tid: int,
        tcs: int,
        is_running: bool,
        event: int,
        weight: int,
        generation: int,
        /,
    ) -> int | None:
        """Takes a thread's stack without the probe, and returns its index, or None if it has none.

        A running thread is stopped meanwhile. Mappings are checked again when `generation` changes.
        """

    def events(self) -> bytes:
        """Returns a struct sgxprof_event for each stack that `answer` took since the last call.

        It may be called while another thread is in `answer`.
        """

    def unmoved_s(self, tid: int, /) -> float:
        """Returns for how long the samples of a thread's time have found the same registers."""

    def peaks(self) -> list[tuple[int, int, int]]:
        """Returns each enclave's pid, and its peak bytes with and without malloc arenas, or 0."""

    def processes(self) -> list[tuple[int, bytes, int]]:
        """Returns each enclave's pid, its executable's name, and its peak bytes outside forks."""

    # These read an ordinary process, from registers that the caller has found.

    def find_code(self, pid: int, path: bytes = ..., base: int = ..., /) -> None:
        """Notes for `walk` the files that a process has mapped, or one that it copied to `base`."""

    def walk(self, pid: int, pc: int, sp: int, fp: int, in_one_file: bool, /) -> bytes:
        """Returns a waiting thread's stack as 32-bit locations, or none if it is in no known file."""

    def count(self, pid: int, locations: bytes, event: int, weight: int, host_ns: int, /) -> int:
        """Adds a stack that stands for `weight` events, and returns its index."""

    def forget_process(self, pid: int, /) -> None:
        """Closes what `find_code` and `walk` keep open for a process that has ended."""

    def stop_thread(self, pid: int, tid: int, /) -> tuple[int, int, int, int, int, int]:
        """Stops a thread of another process, and returns its rip, rsp, rbp, rax, rbx and GS base.

        Call `resume_thread` next. native/live/stopper.h says for how long it stays stopped.
        """

    def resume_thread(self) -> bool:
        """Lets the thread go on. Returns False if it had gone on already, while it was being read."""

    # These trace a native program with ptrace. native/tracer/tracer.h has the rules.

    def trace(self, pid: int, instructions: bool, mappings: bool, /) -> None:
        """Follows a child that is about to exec. With `instructions`, CPUID and RDTSC count too.

        With `mappings`, `advance` pauses at each change of an address space.
        """

    def advance(
        self,
    ) -> tuple[Literal["forking", "leaving", "executed", "mapping", "idle", "ended"], int, int]:
        """Lets the tracees run. Returns why it paused, for which pid, and the child's wait status.

        The status is -1 while the child lives.
        """

    def mapping_call(
        self,
    ) -> tuple[int, int, tuple[int, int, int, int], bool, bool, int, int, bool, str]:
        """Returns the call at which `advance` has paused, as a `traced_mappings.MappingCall`."""

    def calls(self) -> list[tuple[int, int, int, bool, str, int, int, int]]:
        """Returns a row for each distinct call, whose fields native/tracer/calls.h explains.

        They are the stack's index, number, detail, failed, target, calls, bytes and pieces. The
        target is as `os.fsdecode` gives it. All other text in this module is valid Unicode.
        """

    def threads(self) -> list[tuple[int, int, int, int, bool]]:
        """Returns a row for each traced thread.

        It has the pid, the most threads that this process had at once, the thread's events outside
        a server's load and in it, and whether some of its mallocs went uncounted.
        """

    # These give what has been counted, by whichever means.

    def modules(
        self,
    ) -> list[tuple[str, Literal["unused", "open", "stripped", "missing", "changed"], bytes]]:
        """Returns each module's path, state and build ID.

        Call `locations` first, since that finds out which modules are stripped.
        """

    def locations(
        self, with_lines: bool, /
    ) -> list[tuple[int, int, int, list[tuple[str, str, int]]]]:
        """Returns a row for each location.

        It has the module's index or -1, the offset to show if there is no name, the address, and
        the function, file and line of the real function and then of each one inlined into it.
        """

    def stacks(
        self, first: int, count: int, /
    ) -> list[
        tuple[bytes, tuple[int, int, bool, int, int, int, int, int], tuple[int, int], int, int, int]
    ]:
        """Returns a row for each of `count` stacks, whose fields native/unwind/profile.h explains.

        It has the 32-bit locations from the leaf outwards; (pid, phase, by_trap, trap, syscall,
        cut, event, file); (stacks_read, weight_squares); samples; request_bytes; and host_ns.
        """

def cpuid(leaf: int, subleaf: int, /) -> tuple[int, int, int, int]:
    """Returns EAX, EBX, ECX and EDX, which are zeros for a leaf that the CPU lacks."""

def locate_file(pid: int, name: bytes, /) -> bytes:
    """Returns the path by which sgxprof reaches what a process knows as `name`, or raises OSError."""

def find_symbol(path: str, name: str, /) -> int | None:
    """Returns a symbol's address in an ELF file."""

def list_sections(path: str, /) -> list[tuple[str, int, int, int]]:
    """Returns the name, address, offset and size of each section that has bytes in an ELF file."""

def list_symbols(path: str, prefix: str = "", /) -> list[tuple[str, int, int]]:
    """Returns the name, address and size of each symbol that an ELF file defines."""

def find_offsets(path: str, members: tuple[tuple[str, str], ...], /) -> list[int | None]:
    """Returns the offset of each (structure, member) in an ELF file's debug info, or None."""
