"""Reads the structures of a running HotSpot, the Java virtual machine.

HotSpot describes its own C++ types for debuggers, in tables that the `gHotSpotVM` variables point
to. This module reads those tables, and with them the names and lines of Java methods.
"""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from .reading import Fields, Place, RemoteMemory, UnknownVersion, bounded

VERSIONS = (17, 21, 25)  # These are the versions of Java that can be read.

_MOST_TABLE_ENTRIES = 10_000
_MOST_READ_BYTES = 1 << 20
_HAS_LINE_TABLE = 1  # This is a flag of a `ConstMethod`.
_CAPACITY_COUNTER = re.compile(rb"sun\.gc\.generation\.[01]\.capacity\0")
_NEEDED_TYPES = {
    "AbstractInterpreter",
    "Abstract_VM_Version",
    "CodeBlob",
    "CodeCache",
    "CodeHeap",
    "CompiledMethod",
    "ConstMethod",
    "ConstantPool",
    "GrowableArray<int>",
    "GrowableArrayBase",
    "HeapBlock",
    "InstanceKlass",
    "Klass",
    "Method",
    "PcDesc",
    "PerfMemory",
    "StubQueue",
    "Symbol",
    "VirtualSpace",
    "nmethod",
}


class Structures:
    """HotSpot's description of its types, as a mapping.

    The key `Type.member` gives a member's offset, or the address of a static member. The key `Type`
    gives the type's size.
    """

    def __init__(self, memory: RemoteMemory, exported: dict[str, int]) -> None:
        """`exported` has the addresses of the gHotSpotVM variables."""
        self._memory = memory
        self._variables = {name: memory.word(address) for name, address in exported.items()}
        self._values: dict[str, int] = {}
        columns = ("FieldName", "Offset", "Address")
        for type_name, (member, offset, address) in self._rows("Struct", columns):
            self._values[f"{type_name}.{memory.string(member)}"] = address or offset
        for type_name, (size,) in self._rows("Type", ("Size",)):
            self._values[type_name] = size
        self.version = memory.value(self["Abstract_VM_Version._vm_major_version"], "i")
        if self.version not in VERSIONS:
            raise UnknownVersion(f"Java {self.version}")

    def _rows(self, table: str, columns: tuple[str, ...]) -> Iterator[tuple[str, list[int]]]:
        """Yields the type's name and these columns, for each row that is about a needed type."""
        entry = f"gHotSpotVM{table}Entry"
        members = [
            (self._variables[f"{entry}{column}Offset"], "Q") for column in ("TypeName", *columns)
        ]
        fields = Fields(*members)
        first_row = self._variables[f"gHotSpotVM{table}s"]
        row_bytes = self._variables[f"{entry}ArrayStride"]
        names_by_address: dict[int, str] = {}
        for index in range(_MOST_TABLE_ENTRIES):
            name_address, *values = self._memory.fields(first_row + index * row_bytes, fields)
            if not name_address:
                return
            if name_address not in names_by_address:
                names_by_address[name_address] = self._memory.string(name_address)
            if names_by_address[name_address] in _NEEDED_TYPES:
                yield names_by_address[name_address], values

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def __getitem__(self, name: str) -> int:
        if name not in self._values:
            raise ValueError(f"HotSpot has not yet described {name}")
        return self._values[name]

    def decompress(self, data: Iterator[int]) -> Iterator[int]:
        """Yields the numbers in the bytes of a `CompressedStream`.

        A number has up to five bytes, and ends at the first that is below 192.
        """
        bias = 1 if self.version >= 20 else 0  # Since Java 20 no byte is 0.
        for first in data:
            value = 0
            for index, byte in enumerate(itertools.chain([first], data)):
                value += (byte - bias) << (6 * index)
                if byte < 192 or index == 4:
                    break
            yield value


def heap_counters(memory: RemoteMemory, structures: Structures) -> list[int]:
    """Returns the addresses of the counters of the bytes that each generation has committed.

    They are among the performance counters that `jstat` reads.
    """
    start = memory.word(structures["PerfMemory._start"])
    top = memory.word(structures["PerfMemory._top"])
    if not start:
        return []
    data = memory.read(start, bounded(top - start, _MOST_READ_BYTES))
    entry, count = struct.unpack_from("<ii", data, 24)
    addresses = []
    for _ in range(bounded(count)):
        entry_bytes, name_offset, value_offset = struct.unpack_from("<ii8xi", data, entry)
        if _CAPACITY_COUNTER.match(data, entry + name_offset):
            addresses.append(start + entry + value_offset)
        entry += entry_bytes
    return addresses


@dataclass(frozen=True, kw_only=True)
class JavaMethod:
    name: str
    file: str
    bytecode_address: int
    lines: list[
        tuple[int, int]
    ]  # Each is an offset in the bytecode, and the line that begins there.

    def place(self, offset: int, inlined: bool = False) -> Place:
        """Returns the place in the source of an offset in the method's bytecode."""
        begun = (entry for entry in self.lines if entry[0] <= max(offset, 0))
        _, line = max(begun, default=(0, 0))
        return Place(
            language="java", function=self.name, file=self.file, line=line, inlined=inlined
        )


class JavaMethods:
    """The methods of one process. Each is read once."""

    def __init__(self, memory: RemoteMemory, structures: Structures) -> None:
        self._memory = memory
        self._structures = structures
        self._cache: dict[tuple[int, int], JavaMethod] = {}
        flags = "ConstMethod._flags"
        if flags not in structures:
            flags = "ConstMethod._flags._flags"
        self._const_method_fields = Fields(
            (structures["ConstMethod._constants"], "Q"),
            (structures["ConstMethod._constMethod_size"], "i"),
            (structures["ConstMethod._code_size"], "H"),
            (structures["ConstMethod._name_index"], "H"),
            (structures[flags], "H"),
        )

    def at(self, address: int) -> JavaMethod:
        """Returns the `Method` at an address. It raises ValueError or OSError if there is none."""
        const_method = self._memory.word(address + self._structures["Method._constMethod"])
        key = (address, const_method)
        if key not in self._cache:
            self._cache[key] = self._read_method(const_method)
        return self._cache[key]

    def _read_method(self, const_method: int) -> JavaMethod:
        memory = self._memory
        structures = self._structures
        fields = memory.fields(const_method, self._const_method_fields)
        pool, size_words, code_bytes, name_index, flags = fields
        java_class = memory.word(pool + structures["ConstantPool._pool_holder"])
        if memory.word(java_class + structures["InstanceKlass._constants"]) != pool:
            raise ValueError("no method")
        class_symbol = self._symbol(memory.word(java_class + structures["Klass._name"]))
        # A hidden class, such as a lambda's, has its address in its name.
        class_path = class_symbol.partition("+0x")[0]

        file = ""
        file_index = memory.value(pool + structures["ConstantPool._source_file_name_index"], "H")
        if file_index:
            package_path = class_path[: class_path.rfind("/") + 1]
            file = package_path + self._constant(pool, file_index)

        # The bytecode follows the structure, and the table of lines follows the bytecode.
        bytecode = const_method + structures["ConstMethod"]
        trailing_bytes = 8 * size_words - structures["ConstMethod"] - code_bytes
        trailing_bytes = bounded(trailing_bytes, _MOST_READ_BYTES)
        lines = []
        if flags & _HAS_LINE_TABLE:
            lines = list(self._lines(memory.read(bytecode + code_bytes, trailing_bytes)))
        return JavaMethod(
            name=f"{class_path.replace('/', '.')}.{self._constant(pool, name_index)}",
            file=file,
            bytecode_address=bytecode,
            lines=lines,
        )

    def _symbol(self, address: int) -> str:
        length = self._memory.value(address + self._structures["Symbol._length"], "H")
        data = self._memory.read(address + self._structures["Symbol._body"], bounded(length))
        return data.decode(errors="backslashreplace")

    def _constant(self, pool: int, index: int) -> str:
        slot = pool + self._structures["ConstantPool"] + 8 * index
        return self._symbol(self._memory.word(slot) & ~1)

    def _lines(self, table: bytes) -> Iterator[tuple[int, int]]:
        """Yields offsets and lines. A byte holds both changes, or is 255 if two numbers follow."""
        data = iter(table)
        offset = line = 0
        for byte in itertools.takewhile(bool, data):
            changes = [byte >> 3, byte & 7]
            if byte == 255:
                numbers = itertools.islice(self._structures.decompress(data), 2)
                changes = [(number >> 1) ^ -(number & 1) for number in numbers]
            offset += changes[0]
            line += changes[1]
            yield offset, line
