"""Helps the C unwinder with the frames of Python, Java, JavaScript and Go.

The unwinder follows call frame information (CFI), which these languages' frames lack. It therefore
calls a `Languages` object, which finds out which runtime a file holds and asks that runtime's
module. native/unwind/languages.h says when each method is called. A "module" in those calls is the
unwinder's number for an ELF file.
"""

from __future__ import annotations

import contextlib
import importlib
import os
from array import array
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal, get_args

from ....core.notes import Note
from ....core.stacks import STANDARD
from . import origins
from .reading import GARBAGE, Binary, Place, RemoteMemory, UnknownVersion

if TYPE_CHECKING:
    from .cpython import CPythonFrameReader, CPythonRuntime
    from .go import GoRuntime, UnwindRule
    from .hotspot import HotSpotFrameReader, HotSpotRuntime
    from .v8 import V8FrameReader, V8Runtime

RuntimeName = Literal["go", "cpython", "hotspot", "v8"]

# In a stack, this bit marks the id of a language's frame, as opposed to that of a native one.
NAMED = 1 << 31
# These are the values of `enum sgxprof_help`: the kinds of help that a runtime needs.
_NO_HELP = 0
_UNWIND_RULES = 1
_STEPS = 2
_SPLICES = 4
_RUNTIMES_BY_SYMBOL: dict[str, RuntimeName] = {
    "_PyRuntime": "cpython",
    "gHotSpotVMStructs": "hotspot",
    "v8dbg_off_fp_function": "v8",
}
# Each reader holds a descriptor. With this many, those of processes that have ended are dropped.
_MOST_READERS = 256


def _runtime_in(binary: Binary) -> RuntimeName | None:
    if any(section.endswith(".gopclntab") for section in binary.sections):
        return "go"
    for symbol, name in _RUNTIMES_BY_SYMBOL.items():
        if binary.exports(symbol):
            return name
    return None


def _is_alive(pid: int) -> bool:
    return Path(f"/proc/{pid}").exists()


class Languages:
    """Answers one unwinder, and remembers the source places of the frames that it has named."""

    def __init__(self, on_host: Callable[[str], str] = str, *, entrypoint: str = "") -> None:
        """`on_host` turns a path as the program knows it, such as `entrypoint`, into the host's."""
        self.on_host = on_host
        self.entrypoint = entrypoint
        self.places: dict[Place, int] = {}  # Each place has the id that stands for it in stacks.
        self._unsupported: dict[str, None] = {}  # This is an ordered set of runtimes' versions.
        self._runtimes_by_path: dict[str, RuntimeName] = {}
        # These three are keyed by the unwinder's module.
        self._go_programs: dict[int, GoRuntime] = {}
        self._interpreters: dict[int, CPythonRuntime] = {}
        self._compilers: dict[int, HotSpotRuntime | V8Runtime] = {}
        # These two are keyed by pid.
        self._interpreter_readers: dict[int, CPythonFrameReader] = {}
        self._compiler_readers: dict[int, HotSpotFrameReader | V8FrameReader] = {}

    def _id_of(self, place: Place) -> int:
        return self.places.setdefault(place, NAMED | len(self.places))

    @staticmethod
    def prepare() -> None:
        """Imports the readers now, so that no thread is held while they load."""
        for name in get_args(RuntimeName):
            importlib.import_module(f".{name}", __package__)

    def recognise(self, module: int, path: bytes) -> int:
        """Returns the kind of help that a file needs, which is none unless it holds a runtime."""
        try:
            binary = Binary(os.fsdecode(path))
            if name := _runtime_in(binary):
                self._runtimes_by_path[binary.path] = name
                return self._load_runtime(name, module=module, binary=binary)
        except UnknownVersion as error:
            self._unsupported[str(error)] = None
        except GARBAGE:
            pass
        return _NO_HELP

    def _load_runtime(self, name: RuntimeName, *, module: int, binary: Binary) -> int:
        # Commands that read no stacks do not pay for these imports.
        from . import cpython, go, hotspot, v8

        if name == "go":
            self._go_programs[module] = go.GoRuntime(binary)
            return _UNWIND_RULES
        if name == "cpython":
            self._interpreters[module] = cpython.CPythonRuntime(binary)
            return _SPLICES
        if name == "hotspot":
            self._compilers[module] = hotspot.HotSpotRuntime(binary)
        else:
            self._compilers[module] = v8.V8Runtime(binary)
        return _STEPS

    def rule(self, module: int, address: int) -> UnwindRule | None:
        """Returns how to step out of the frame at an address of a Go program."""
        with contextlib.suppress(*GARBAGE):
            return self._go_programs[module].rule(address)
        return None

    def attach(self, pid: int, module: int, base: int) -> None:
        """Starts to read the runtime that a process has loaded at the address `base`."""
        if len(self._interpreter_readers) + len(self._compiler_readers) >= _MOST_READERS:
            for readers in (self._interpreter_readers, self._compiler_readers):
                for ended in [other for other in readers if not _is_alive(other)]:
                    del readers[ended]
        with contextlib.suppress(*GARBAGE):
            memory = RemoteMemory(pid)
            if module in self._interpreters:
                self._interpreter_readers[pid] = self._interpreters[module].frame_reader(
                    memory, base=base, id_of=self._id_of
                )
            else:
                self._compiler_readers[pid] = self._compilers[module].frame_reader(
                    memory, base=base, id_of=self._id_of
                )

    def step(
        self, pid: int, pc: int, sp: int, fp: int, is_return: int
    ) -> tuple[bytes, int, int, int] | None:
        """Steps out of generated code. Returns its frames' ids, and the caller's pc, sp and fp."""
        reader = self._compiler_readers.get(pid)
        if not reader:
            return None
        try:
            step = reader.step(pc=pc, sp=sp, fp=fp, is_return=bool(is_return))
        except GARBAGE:
            return None
        except UnknownVersion as error:
            self._unsupported[str(error)] = None
            del self._compiler_readers[pid]
            return None
        if not step or step.sp <= sp:
            return None
        return array("I", step.ids).tobytes(), step.pc, step.sp, step.fp

    def splice(self, pid: int, ids: bytes, native_frames: bytes) -> bytes | None:
        """Returns a stack's ids with an interpreter's frames put among the native ones."""
        reader = self._interpreter_readers.get(pid)
        with contextlib.suppress(*GARBAGE):
            if reader and (spliced := reader.splice(array("I", ids).tolist(), native_frames)):
                return array("I", spliced).tobytes()
        return None

    def places_at(self, module: int, address: int) -> list[Place]:
        """Returns the functions at an address of a Go program, and none for any other file."""
        if module in self._go_programs:
            with contextlib.suppress(*GARBAGE):
                return self._go_programs[module].places(address)
        return []

    def is_runtime(self, path: str) -> bool:
        """Says whether a file holds a language's runtime, or came with one."""
        return path in self._runtimes_by_path or self.package_of(path) == STANDARD

    def package_of(self, path: str) -> str:
        """Returns the language's package that a file of native code belongs to, or ""."""
        if path in self._runtimes_by_path:
            return "" if self._runtimes_by_path[path] == "go" else STANDARD
        for runtime, name in self._runtimes_by_path.items():
            if name == "cpython" and ".so" in path and (package := origins.of_python_file(path)):
                return package
            # HotSpot is HOME/lib/server/libjvm.so, and all else in HOME is Java's too.
            if name == "hotspot" and path.startswith(f"{PurePosixPath(runtime).parents[2]}/"):
                return STANDARD
        # A program such as python3.11 only starts the library of the same name.
        for runtime in self._runtimes_by_path:
            library = PurePosixPath(runtime).name.removeprefix("lib")
            if library.startswith(f"{PurePosixPath(path).name}."):
                return STANDARD
        return ""

    @property
    def heap_bytes(self) -> int | None:
        """The largest heap that any runtime was seen to commit. Only Java tells."""
        sizes = (reader.heap_bytes for reader in self._compiler_readers.values())
        return max(sizes, default=0) or None

    @property
    def notes(self) -> list[Note]:
        """A warning for each runtime whose version cannot be read."""
        return [Note(kind="unknown_language", values=(text,)) for text in self._unsupported]
