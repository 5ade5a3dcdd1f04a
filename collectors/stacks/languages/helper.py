"""Answers the unwinder: native/unwind/languages.h says when each method is called."""

from __future__ import annotations

import contextlib
import importlib
import os
from array import array
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from ....core.notes import Note
from ....core.stacks import STANDARD
from . import origins
from .reading import GARBAGE, Binary, Place, ProcessMemory, UnknownVersion

NAMED = 1 << 31
_RULES, _STEPS, _SPLICES = 1, 2, 4
# A symbol that the runtime exports, our module for it, and the help that it needs. Each module has
# a `Runtime`, made from the file, and a `Reader` for each process.
_RUNTIMES = (
    ("_PyRuntime", "cpython", _SPLICES),
    ("gHotSpotVMStructs", "hotspot", _STEPS),
    ("v8dbg_off_fp_function", "v8", _STEPS),
)
_MOST_PROCESSES = 256  # each has a descriptor, and most of so many have ended


class Languages:
    def __init__(self, on_host: Callable[[str], str] = str) -> None:
        """`on_host` turns a path as the program knows it into the host's."""
        self.on_host = on_host
        self.places: dict[Place, int] = {}
        self._unknown: dict[str, None] = {}
        self._runtimes: dict[int, tuple[Any, Any, int]] = {}  # by the unwinder's module
        self._paths: dict[str, str] = {}  # of runtimes, with our module's name
        self._readers: dict[tuple[int, int], Any] = {}  # by pid and help

    def _number(self, place: Place) -> int:
        return self.places.setdefault(place, NAMED | len(self.places))

    def recognise(self, module: int, path: bytes) -> int:
        with contextlib.suppress(*GARBAGE):
            binary = Binary(os.fsdecode(path))
            found = (row[1:] for row in _RUNTIMES if binary.exports(row[0]))
            is_go = any(name.endswith(".gopclntab") for name in binary.sections)
            if not (known := ("go", _RULES) if is_go else next(found, None)):
                return 0
            name, help_ = known
            self._paths[binary.path] = name
            code = importlib.import_module(f"{__package__}.{name}")
            try:
                self._runtimes[module] = code, code.Runtime(binary), help_
                return help_
            except UnknownVersion as error:
                self._unknown[str(error)] = None
        return 0

    def rule(self, module: int, address: int) -> tuple[int, bool, bool] | None:
        with contextlib.suppress(*GARBAGE):
            rule: tuple[int, bool, bool] | None = self._runtimes[module][1].rule(address)
            return rule
        return None

    def attach(self, pid: int, module: int, base: int) -> None:
        code, runtime, help_ = self._runtimes[module]
        if len(self._readers) >= _MOST_PROCESSES:
            alive = (key for key in self._readers if os.path.exists(f"/proc/{key[0]}"))  # noqa: PTH110
            self._readers = {key: self._readers[key] for key in alive}
        with contextlib.suppress(*GARBAGE):
            self._readers[pid, help_] = code.Reader(runtime, ProcessMemory(pid), base, self._number)

    def step(
        self, pid: int, pc: int, sp: int, fp: int, is_return: int
    ) -> tuple[bytes, int, int, int] | None:
        try:
            reader = self._readers.get((pid, _STEPS))
            step = reader and reader.step(pc, sp, fp, bool(is_return))
        except GARBAGE:
            return None
        except UnknownVersion as error:
            self._unknown[str(error)] = None
            del self._readers[pid, _STEPS]
            return None
        return (
            (array("I", step.ids).tobytes(), step.pc, step.sp, step.fp)
            if step and step.sp > sp
            else None
        )

    def splice(self, pid: int, ids: bytes, hosts: bytes) -> bytes | None:
        with contextlib.suppress(*GARBAGE):
            reader = self._readers.get((pid, _SPLICES))
            if spliced := reader and reader.splice(array("I", ids).tolist(), hosts):
                return array("I", spliced).tobytes()
        return None

    def places_at(self, module: int, address: int) -> list[Place]:
        """Of a native frame whose names are in a language's own tables."""
        _, runtime, help_ = self._runtimes.get(module, (None, None, 0))
        with contextlib.suppress(*GARBAGE):
            return list(runtime.places(address)) if help_ == _RULES else []
        return []

    def is_runtime(self, path: str) -> bool:
        return path in self._paths or self.package_of(path) == STANDARD

    def package_of(self, path: str) -> str:
        """Of a file of native code."""
        if path in self._paths:
            return "" if self._paths[path] == "go" else STANDARD
        for runtime, name in self._paths.items():
            if name == "cpython" and ".so" in path and (package := origins.of_python_file(path)):
                return package
            # HOME/lib/server/libjvm.so
            if name == "hotspot" and path.startswith(f"{PurePosixPath(runtime).parents[2]}/"):
                return STANDARD
        # The program that only starts a runtime's library.
        names = (PurePosixPath(runtime).name.removeprefix("lib") for runtime in self._paths)
        own = PurePosixPath(path).name
        return STANDARD if any(name.startswith(f"{own}.") for name in names) else ""

    @property
    def heap_bytes(self) -> int | None:
        """The most that any runtime was seen to commit, of those that tell."""
        sizes = (getattr(reader, "heap_bytes", 0) for reader in self._readers.values())
        return max(sizes, default=0) or None

    @property
    def notes(self) -> list[Note]:
        return [Note(kind="unknown_language", values=(text,)) for text in self._unknown]
