"""Steps through Node's JavaScript frames, by the constants that V8 exports for debuggers."""

from __future__ import annotations

import bisect
import re

from .reading import Binary, Fields, Number, Place, ProcessMemory, Step, UnknownVersion, bounded

VERSIONS = (11, 12, 13)  # of V8, as in Node 20, 22 and 24
_PREFIX = "v8dbg_"
_MOST_FRAME_BYTES, _MOST_SOURCE, _MOST_PIECES, _MOST_FUNCTIONS = 1 << 20, 1 << 20, 64, 200_000
_MOST_INLINED_NAMES = 75  # objects/scope-info.h: with more, a scope has one table in their place
_NEEDED = {
    "function": "off_fp_function",
    "shared": "class_JSFunction__shared__",
    "name": "class_SharedFunctionInfo__name_or_scope_info__",
    "script": "class_SharedFunctionInfo__script",
    "script_name": "class_Script__name__",
    "source": "class_Script__source__",
    "type": "class_Map__instance_type__",
    "length": "class_String__length__",
    "characters": "class_SeqOneByteString__chars__",
    "first": "class_ConsString__first__",
    "second": "class_ConsString__second__",
    "actual": "class_ThinString__actual__",
    "locals": "scopeinfo_idx_ncontextlocals",
    "variables": "scopeinfo_idx_first_vars",
    "is_shared": "type_SharedFunctionInfo__",
    "is_scope": "type_ScopeInfo__",
    "is_script": "type_Script__",
    "not_string": "FirstNonstringType",
    "shape": "StringRepresentationMask",
    "flat": "SeqStringTag",
    "joined": "ConsStringTag",
    "thin": "ThinStringTag",
    "narrow": "OneByteStringTag",
    "shift": "SmiShiftSize",
}


class V8Runtime:
    def __init__(self, binary: Binary) -> None:
        at = binary.find(".rodata", b"-node.")
        while at > 0 and not binary.bytes[at - 1 : at].isdigit():
            at = binary.bytes.find(b"-node.", at + 1)
        found = re.search(rb"(\d+)\.\d+\.\d+\.\d+$", binary.bytes[max(at - 24, 0) : max(at, 0)])
        version = int(found[1]) if found else None
        symbols = sorted(binary.symbols(_PREFIX).items())
        self.at = {
            key: binary.integer(address)
            for key, start in _NEEDED.items()
            for name, (address, _) in symbols
            if name.startswith(_PREFIX + start)
        }
        # Without the shift, its pointers are compressed.
        if version not in VERSIONS or len(self.at) < len(_NEEDED) or not self.at["shift"]:
            raise UnknownVersion(f"Node with V8 {version}" if version else "this build of V8")


class V8FrameReader:
    """A pointer to an object is its address plus one. Any other word is a number, in its top half."""

    def __init__(
        self, runtime: V8Runtime, memory: ProcessMemory, base: int, number: Number
    ) -> None:
        self._memory, self._number, self._at = memory, number, runtime.at
        # What kind of frame it is, its function, and its caller's address and frame.
        self._frame = Fields((-8, "Q"), (self._at["function"], "Q"), (8, "Q"), (0, "Q"))
        self._shared = Fields((self._at["name"] - 1, "Q"), (self._at["script"] - 1, "Q"))
        self._ids: dict[tuple[int, ...], int] = {}
        self._line_starts: dict[str, list[int]] = {}

    def _get(self, pointer: int, member: str) -> int:
        return self._memory.word(pointer - 1 + self._at[member])

    def _type(self, pointer: int) -> int:
        """-1 for a number, and for an object that the collector has just moved."""
        shape = self._memory.word(pointer - 1) if pointer & 1 else 0
        return self._memory.value(shape - 1 + self._at["type"], "H") if shape & 1 else -1

    def _text(self, pointer: int, most: int = 4096, depth: int = 0) -> str:
        """Empty for what is no string, or has its characters outside the heap."""
        at, kind = self._at, self._type(pointer)
        if not 0 <= kind < at["not_string"] or depth > _MOST_PIECES:
            return ""
        length = self._memory.value(pointer - 1 + at["length"], "i")
        shape, is_narrow = kind & at["shape"], kind & at["narrow"]
        if length > most:
            return ""
        if shape == at["flat"]:
            data = self._memory.read(pointer - 1 + at["characters"], length << (not is_narrow))
            return data.decode("latin-1" if is_narrow else "utf-16-le", errors="backslashreplace")
        parts = {at["joined"]: ("first", "second"), at["thin"]: ("actual",)}.get(shape, ())
        return "".join(self._text(self._get(pointer, part), length, depth + 1) for part in parts)

    def _name_and_position(self, scope: int) -> tuple[str, int | None]:
        """After a function's variables come its name, a slot, and the name that V8 inferred. Its
        position follows those, or since V8 12 precedes the variables."""
        at = self._at

        def slot(index: int) -> int:
            return self._memory.word(scope + 7 + 8 * index)

        count = bounded(slot(at["locals"]) >> 32, 1 << 20)
        after = at["variables"] + count + (count if count < _MOST_INLINED_NAMES else 1)
        name = self._text(slot(after)) or self._text(slot(after + 2))
        index = at["locals"] + 1 if at["variables"] > at["locals"] + 1 else after + 3
        start, end = slot(index), slot(index + 1)
        return name, start >> 32 if start <= end and not (start | end) & 0xFFFFFFFF else None

    def _line(self, script: int, file: str, position: int) -> int:
        if file not in self._line_starts:
            source = self._text(self._get(script, "source"), _MOST_SOURCE)
            units = memoryview(source.encode("utf-16-le")).cast("H")
            ends = [at + 1 for at, unit in enumerate(units) if unit == ord("\n")]
            self._line_starts[file] = [0, *ends] if source else []
        return bisect.bisect(self._line_starts[file], position)

    def _place(self, named: int, script: int) -> Place:
        is_scope = self._type(named) == self._at["is_scope"]
        name, position = self._name_and_position(named) if is_scope else (self._text(named), None)
        has_script = self._type(script) == self._at["is_script"]
        file = self._text(self._get(script, "script_name")) if has_script else ""
        file = file.removeprefix("file://")
        # The source is slow to read, so only the user's own is.
        is_own = file and not file.startswith("node:") and "/node_modules/" not in file
        line = self._line(script, file, position) if is_own and position is not None else 0
        name = name or ("(top level)" if position == 0 else "(anonymous)")
        return Place("javascript", name, file, line)

    def _function(self, pointer: int) -> list[int]:
        """The collector moves objects, so a function is known by three addresses together."""
        shared = self._get(pointer, "shared") if pointer & 1 else 0
        if not shared & 1:
            return []
        key = shared, *self._memory.fields(shared, self._shared)
        if key not in self._ids:
            if self._type(shared) != self._at["is_shared"]:
                return []
            if len(self._ids) > _MOST_FUNCTIONS:
                self._ids.clear()
            self._ids[key] = self._number(self._place(*key[1:]))
        return [self._ids[key]]

    def step(self, pc: int, sp: int, fp: int, is_return: bool) -> Step | None:
        """Every frame has a frame pointer. One of V8's own has a number in place of a context."""
        if not 0 <= fp - sp < _MOST_FRAME_BYTES:
            return None
        context, function, pc, link = self._memory.fields(fp, self._frame)
        is_whole = context & 1 and fp + self._at["function"] >= sp
        try:
            ids = self._function(function) if is_whole else []
        except (OSError, OverflowError):
            ids = []
        return Step(ids, pc, fp + 16, link)
