"""CPython's frames, read from the interpreter's state and put among the native ones."""

from __future__ import annotations

import bisect
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import tomli

from ....core.stacks import MAX_DEPTH
from . import cpython_lines
from .reading import GARBAGE, Binary, Fields, Number, Place, ProcessMemory, UnknownVersion, bounded

_MOST_THREADS, _MOST_TABLE_BYTES = 4096, 1 << 20
_IS_FUNCTION = 1  # CO_OPTIMIZED
_TYPE, _SIZE, _BYTES = 8, 16, 32  # in any object, in one of variable size, and in bytes
# Since 3.13 the runtime begins with a table of offsets, since these move between its releases.
_OWN_TABLE = Fields((40, "Q"), (64, "Q"), (72, "Q"))
_ENTRY_OWNER = 3  # and above: a frame that only marks a call from C
# A thread's descriptor lies at the top of its stack, beyond its thread-local data.
_BELOW_DESCRIPTOR_BYTES = 1 << 18
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


def layouts() -> dict[str, dict[str, int]]:
    return tomli.loads(Path(__file__).with_name("cpython.toml").read_text(encoding="utf-8"))


class CPythonRuntime:
    def __init__(self, binary: Binary) -> None:
        names = ("_PyRuntime", "PyCode_Type", "Py_Version", "_PyEval_EvalFrameDefault")
        self.symbols = symbols = binary.symbols(*names)
        if "Py_Version" in symbols:
            self.minor = binary.integer(symbols["Py_Version"][0]) >> 16 & 255
        else:
            added = ("PyFrame_GetCode", "Py_NewRef")  # by 3.9 and by 3.10
            self.minor = 8 + sum(map(binary.mentions, added))
        if f"3.{self.minor}" not in layouts():
            raise UnknownVersion(f"Python 3.{self.minor}" + " or older" * (self.minor == 8))
        if binary.mentions("_Py_DecRefShared"):
            raise UnknownVersion(f"Python 3.{self.minor} without the GIL")
        self.offsets = layouts()[f"3.{self.minor}"]


class HostFrame(NamedTuple):
    """As in native/unwind/languages.h."""

    position: int
    address: int
    sp: int
    callers_sp: int


class _Call(NamedTuple):
    """The frames that one call of the interpreter's loop is running, innermost first."""

    anchor: int  # an address in that call's native frame, or 0
    frames: list[tuple[int, int]]  # each code object, and how far it has come


@dataclass
class _Code:
    identity: list[int]
    name: str
    file: str
    first_line: int
    table: bytes
    is_function: bool
    ids: dict[int, int] = field(default_factory=dict)


class CPythonFrameReader:
    def __init__(
        self, runtime: CPythonRuntime, memory: ProcessMemory, base: int, number: Number
    ) -> None:
        self._memory, self._number, self._minor = memory, number, runtime.minor
        self._at = at = dict(runtime.offsets)
        self._root, self._code_type = (
            base + runtime.symbols[n][0] for n in ("_PyRuntime", "PyCode_Type")
        )
        start, size = runtime.symbols["_PyEval_EvalFrameDefault"]
        self._loop = range(start, start + size)
        self._codes: dict[int, _Code] = {}
        self._states: dict[int, int] = {}  # of threads, by the outer end of their stacks
        self._frame = Fields(
            *((at[name], "Q") for name in ("frame_previous", "frame_code")),
            (at["frame_position"], "Q" if self._minor >= 11 else "i"),
            *([(at["frame_entry"], "B")] if self._minor >= 11 else []),
        )
        self._identity = Fields(*((at[f"code_{name}"], "Q") for name in ("name", "file", "lines")))
        self._header = Fields((_TYPE, "Q"), (at["code_flags"], "i"), (at["code_first_line"], "i"))

    def _threads(self) -> Iterator[int]:
        memory, at, left = self._memory, self._at, _MOST_THREADS
        if self._minor >= 13 and "interpreters" not in at:
            found = memory.fields(self._root, _OWN_TABLE)
            at.update(zip(("interpreters", "interpreter_next", "threads"), found, strict=True))
        interpreter = memory.word(self._root + at["interpreters"])
        while interpreter and (left := left - 1) > 0:
            state = memory.word(interpreter + at["threads"])
            while state and (left := left - 1) > 0:
                yield state
                state = memory.word(state + at["thread_next"])
            interpreter = memory.word(interpreter + at["interpreter_next"])

    def _calls(self, state: int) -> Iterator[_Call]:
        """Up to 3.11 a chain of its own leads through the native frames. Later the entry frames do."""
        memory, at, minor = self._memory, self._at, self._minor
        anchor = memory.word(state + at["thread_cframe"]) if "thread_cframe" in at else 0
        holder = anchor + at["cframe_frame"] if "cframe_frame" in at else state + at["thread_frame"]
        frame, frames = memory.word(holder), list[tuple[int, int]]()
        for _ in range(MAX_DEPTH + 1):
            if not frame:
                break
            previous, code, position, *mark = memory.fields(frame, self._frame)
            if minor >= 12 and mark[0] >= _ENTRY_OWNER:
                yield _Call(frame, frames)
                frames = []
            else:
                frames.append((code & ~7, position))  # 3.14 has a tag in the low bits
            if minor <= 10 or (minor == 11 and mark[0]):
                yield _Call(anchor, frames)
                frames, anchor = [], anchor and memory.word(anchor + at["cframe_previous"])
            frame = previous
        if frames:
            yield _Call(anchor if minor == 11 else 0, frames)

    def _is_own(self, state: int, hosts: list[HostFrame]) -> bool:
        if self._minor >= 10:
            calls = self._calls(state)
            # At its very start or end, the innermost call is in no native frame.
            return any(_holder(hosts, next(calls, _Call(0, [])).anchor) for _ in range(2))
        descriptor = self._memory.word(state + self._at["thread_id"])
        return 0 < descriptor - hosts[-1].sp < _BELOW_DESCRIPTOR_BYTES

    def _state(self, hosts: list[HostFrame]) -> int | None:
        def is_own(state: int) -> bool:
            try:
                return self._is_own(state, hosts)
            except GARBAGE:  # another thread's, which runs on
                return False

        key = hosts[-1].callers_sp
        if (known := self._states.get(key)) and is_own(known):
            return known
        states = list(self._threads())
        found = next(filter(is_own, states), None)
        if found:
            if len(self._states) > _MOST_THREADS:
                self._states.clear()
            self._states[key] = found
        # In 3.9 the main thread, which is the oldest, is known only by being none of the others.
        in_loop = self._minor == 9 and any(host.address in self._loop for host in hosts)
        is_whole = len(hosts) < MAX_DEPTH // 2 or len(states) == 1
        return found or (states[-1] if in_loop and is_whole else None)

    def _text(self, address: int) -> str:
        at = self._at
        length, state = self._memory.fields(address, Fields((_SIZE, "q"), (at["text_state"], "B")))
        width, is_compact, is_ascii = state >> 2 & 7, state >> 5 & 1, state >> 6 & 1
        if not is_compact or width not in _ENCODINGS:
            raise ValueError("no string")
        start = address + at["text_ascii" if is_ascii else "text_compact"]
        data = self._memory.read(start, bounded(length) * width)
        return data.decode(_ENCODINGS[width], errors="backslashreplace")

    def _code(self, address: int) -> _Code:
        """A module's code is freed once it has run, and the next may get all of its addresses."""
        memory, known = self._memory, self._codes.get(address)
        identity = name, file, lines = memory.fields(address, self._identity)
        is_alike = known is not None and known.identity == identity
        if known and is_alike and known.is_function:
            return known
        names = self._text(name), self._text(file)
        if known and is_alike and (known.name, known.file) == names:
            return known
        kind, flags, first_line = memory.fields(address, self._header)
        if kind != self._code_type:
            raise ValueError("no code object")
        table = memory.read(lines + _BYTES, bounded(memory.word(lines + _SIZE), _MOST_TABLE_BYTES))
        code = _Code(list(identity), *names, first_line, table, bool(flags & _IS_FUNCTION))
        self._codes[address] = code
        return code

    def _line(self, code: _Code, address: int, position: int) -> int:
        if self._minor >= 11:
            offset = position - address - self._at["code_bytecode"]
            return cpython_lines.since_3_11(code.table, code.first_line, offset)
        if self._minor == 10:
            return cpython_lines.in_3_10(code.table, code.first_line, 2 * position)
        return cpython_lines.in_3_9(code.table, code.first_line, position)

    def _id(self, address: int, position: int) -> int:
        code = self._code(address)
        if position not in code.ids:
            line = self._line(code, address, position)
            code.ids[position] = self._number(Place("python", code.name, code.file, line))
        return code.ids[position]

    def splice(self, ids: list[int], packed: bytes) -> list[int] | None:
        """The interpreter's own frames between Python's say nothing, and are left out."""
        hosts = list(map(HostFrame._make, struct.iter_unpack("4Q", packed)))
        if not (state := self._state(hosts)):
            return None
        calls = [call for call in self._calls(state) if call.frames]
        places = [_holder(hosts, call.anchor) for call in calls]
        if self._minor == 9:  # each frame has a call of the loop, though not all have its symbol
            loops = [host for host in hosts if host.address in self._loop][-len(calls) :]
            places = [*[None] * (len(calls) - len(loops)), *loops] if calls else []
        if not (place := next(filter(None, places), None)):
            return None
        own, spliced, at = {host.position for host in hosts}, ids[: place.position], place.position
        for call, found in zip(calls, places, strict=True):
            end = max(found.position if found else at, at)
            spliced += (ids[index] for index in range(at, end) if index not in own)
            spliced += (self._id(*frame) for frame in call.frames)
            at = end
        return spliced + ids[at + 1 :]


def _holder(hosts: list[HostFrame], address: int) -> HostFrame | None:
    at = bisect.bisect(hosts, address, key=lambda host: host.sp) - 1
    return hosts[at] if at >= 0 and hosts[at].sp <= address < hosts[at].callers_sp else None
