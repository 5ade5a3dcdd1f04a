"""Steps through the JavaScript frames of Node, whose engine is V8.

V8 exports the offsets and type numbers of its objects for debuggers, as `v8dbg_` constants. A word
that points to an object holds the object's address plus one. Any other word is a small integer,
which is in the word's top half.
"""

from __future__ import annotations

import bisect
import re

from .reading import (
    MOST_NAME_BYTES,
    Binary,
    Fields,
    Place,
    PlaceIds,
    RemoteMemory,
    Step,
    UnknownVersion,
    bounded,
)

VERSIONS = (11, 12, 13)  # These are the versions of V8 in Node 20, 22 and 24.

_MOST_FRAME_BYTES = 1 << 20
_MOST_SOURCE_CHARACTERS = 1 << 20
_MOST_VARIABLES = 1 << 20
_MOST_STRING_NESTING = 64
_MOST_CACHED_FUNCTIONS = 200_000
# By V8's objects/scope-info.h, a scope with this many variables has one table for their names.
_MOST_INLINED_NAMES = 75
_PREFIX = "v8dbg_"
# Each constant has a short name here. Its symbol begins like this, and may end in a type's name.
_CONSTANTS = {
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
    "variable_count_slot": "scopeinfo_idx_ncontextlocals",
    "first_variable_slot": "scopeinfo_idx_first_vars",
    "shared_type": "type_SharedFunctionInfo__",
    "scope_type": "type_ScopeInfo__",
    "script_type": "type_Script__",
    "first_nonstring_type": "FirstNonstringType",
    "representation_mask": "StringRepresentationMask",
    "sequential_tag": "SeqStringTag",
    "cons_tag": "ConsStringTag",
    "thin_tag": "ThinStringTag",
    "one_byte_tag": "OneByteStringTag",
    "integer_shift": "SmiShiftSize",
}


def _major_version(binary: Binary) -> int | None:
    """Finds V8's version in a text such as "12.4.254.21-node.33"."""
    suffix = binary.find(".rodata", b"-node.")
    while suffix > 0 and not binary.bytes[suffix - 1 : suffix].isdigit():
        suffix = binary.bytes.find(b"-node.", suffix + 1)
    if suffix <= 0:
        return None
    match = re.search(rb"(\d+)\.\d+\.\d+\.\d+$", binary.bytes[max(suffix - 24, 0) : suffix])
    return int(match[1]) if match else None


class V8Runtime:
    """The file that holds V8. It raises UnknownVersion if that build cannot be read."""

    def __init__(self, binary: Binary) -> None:
        version = _major_version(binary)
        symbols = sorted(binary.symbols(_PREFIX).items())
        self._constants = {
            key: binary.integer(address)
            for key, beginning in _CONSTANTS.items()
            for name, (address, _) in symbols
            if name.startswith(_PREFIX + beginning)
        }
        has_all = len(self._constants) == len(_CONSTANTS)
        # A build that does not shift its integers has compressed pointers.
        if version not in VERSIONS or not has_all or not self._constants["integer_shift"]:
            raise UnknownVersion(f"Node with V8 {version}" if version else "this build of V8")

    def frame_reader(self, memory: RemoteMemory, *, base: int, id_of: PlaceIds) -> V8FrameReader:
        """Returns a reader for a process. V8 needs no `base`, since no variable of it is read."""
        return V8FrameReader(memory, constants=self._constants, id_of=id_of)


class V8FrameReader:
    """Reads the JavaScript frames of one process."""

    heap_bytes = 0  # V8 does not say how large its heap is.

    def __init__(self, memory: RemoteMemory, *, constants: dict[str, int], id_of: PlaceIds) -> None:
        self._memory = memory
        self._constants = constants
        self._id_of = id_of
        # Around a frame's pointer lie its context, its function, and the caller's pc and fp.
        self._frame_fields = Fields((-8, "Q"), (constants["function"], "Q"), (8, "Q"), (0, "Q"))
        self._shared_fields = Fields((constants["name"] - 1, "Q"), (constants["script"] - 1, "Q"))
        self._ids_by_function: dict[tuple[int, int, int], int] = {}
        self._line_starts_by_file: dict[str, list[int]] = {}

    def step(self, *, pc: int, sp: int, fp: int, is_return: bool) -> Step | None:
        """Steps out of one frame by its frame pointer, which every frame of V8 has."""
        if not 0 <= fp - sp < _MOST_FRAME_BYTES:
            return None
        context, function, callers_pc, callers_fp = self._memory.fields(fp, self._frame_fields)
        # A frame of V8's own has an integer in place of a context.
        is_javascript = context & 1
        has_pushed_function = fp + self._constants["function"] >= sp
        try:
            ids = self._function_ids(function) if is_javascript and has_pushed_function else []
        except (OSError, OverflowError):
            ids = []
        return Step(ids=ids, pc=callers_pc, sp=fp + 16, fp=callers_fp)

    def _function_ids(self, function: int) -> list[int]:
        """Returns the id of a function's frame as a list, which is empty if it is no function."""
        shared = self._member(function, "shared") if function & 1 else 0
        if not shared & 1:
            return []
        name_or_scope, script = self._memory.fields(shared, self._shared_fields)
        # The garbage collector moves objects, so a function is known by three addresses together.
        key = (shared, name_or_scope, script)
        if key not in self._ids_by_function:
            if self._type(shared) != self._constants["shared_type"]:
                return []
            if len(self._ids_by_function) > _MOST_CACHED_FUNCTIONS:
                self._ids_by_function.clear()
            self._ids_by_function[key] = self._id_of(self._place(name_or_scope, script))
        return [self._ids_by_function[key]]

    def _place(self, name_or_scope: int, script: int) -> Place:
        """Returns a function's name, its file, and the line on which it begins."""
        if self._type(name_or_scope) == self._constants["scope_type"]:
            name, position = self._name_and_position(name_or_scope)
        else:
            name = self._string(name_or_scope)
            position = None
        if not name:
            name = "(top level)" if position == 0 else "(anonymous)"
        file = ""
        if self._type(script) == self._constants["script_type"]:
            file = self._string(self._member(script, "script_name")).removeprefix("file://")
        # A line can be found only in the source, which is slow to read, so only the user's own is.
        is_users = file and not file.startswith("node:") and "/node_modules/" not in file
        line = 0
        if is_users and position is not None:
            line = self._line(script, file=file, position=position)
        return Place(language="javascript", function=name, file=file, line=line)

    def _name_and_position(self, scope: int) -> tuple[str, int | None]:
        """Returns a function's name, and its position in the source, from its `ScopeInfo`.

        After the variables come the name, another slot, and the name that V8 inferred. The position
        follows those, or since V8 12 precedes the variables.
        """

        def slot(index: int) -> int:
            return self._memory.word(scope + 7 + 8 * index)

        count_slot = self._constants["variable_count_slot"]
        first_variable_slot = self._constants["first_variable_slot"]
        variables = bounded(slot(count_slot) >> 32, _MOST_VARIABLES)
        slots_of_names = variables if variables < _MOST_INLINED_NAMES else 1
        name_slot = first_variable_slot + variables + slots_of_names
        name = self._string(slot(name_slot)) or self._string(slot(name_slot + 2))
        position_slot = count_slot + 1 if first_variable_slot > count_slot + 1 else name_slot + 3
        start = slot(position_slot)
        end = slot(position_slot + 1)
        are_integers = not (start | end) & 0xFFFFFFFF
        if are_integers and start <= end:
            return name, start >> 32
        return name, None

    def _line(self, script: int, *, file: str, position: int) -> int:
        """Returns the line of a position, which counts UTF-16 units, or 0 without the source."""
        if file not in self._line_starts_by_file:
            source = self._string(self._member(script, "source"), _MOST_SOURCE_CHARACTERS)
            units = memoryview(source.encode("utf-16-le")).cast("H")
            starts = [index + 1 for index, unit in enumerate(units) if unit == ord("\n")]
            self._line_starts_by_file[file] = [0, *starts] if source else []
        return bisect.bisect(self._line_starts_by_file[file], position)

    def _member(self, pointer: int, member: str) -> int:
        return self._memory.word(pointer - 1 + self._constants[member])

    def _type(self, pointer: int) -> int:
        """Returns an object's type, or -1 for an integer or an object that has just been moved."""
        object_map = self._memory.word(pointer - 1) if pointer & 1 else 0
        if not object_map & 1:
            return -1
        return self._memory.value(object_map - 1 + self._constants["type"], "H")

    def _string(self, pointer: int, most: int = MOST_NAME_BYTES, nesting: int = 0) -> str:
        """Returns a string's text, or "" if it is no string, too long, or outside the heap."""
        constants = self._constants
        object_type = self._type(pointer)
        if not 0 <= object_type < constants["first_nonstring_type"]:
            return ""
        length = self._memory.value(pointer - 1 + constants["length"], "i")
        if length > most or nesting > _MOST_STRING_NESTING:
            return ""
        representation = object_type & constants["representation_mask"]
        if representation == constants["sequential_tag"]:
            characters = pointer - 1 + constants["characters"]
            if object_type & constants["one_byte_tag"]:
                return self._memory.read(characters, length).decode("latin-1")
            data = self._memory.read(characters, 2 * length)
            return data.decode("utf-16-le", errors="backslashreplace")
        if representation == constants["cons_tag"]:
            parts = ["first", "second"]
        elif representation == constants["thin_tag"]:
            parts = ["actual"]
        else:
            return ""
        return "".join(
            self._string(self._member(pointer, part), length, nesting + 1) for part in parts
        )
