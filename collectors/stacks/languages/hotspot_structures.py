"""HotSpot's description of its own structures, and the names and lines of its methods."""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from .reading import Fields, Place, ProcessMemory, UnknownVersion, bounded

VERSIONS = (17, 21, 25)
_MOST_ENTRIES, _MOST_METHOD_BYTES = 10_000, 1 << 20
_HAS_LINES = 1
_CAPACITY = re.compile(rb"sun\.gc\.generation\.[01]\.capacity\0")
_TYPES = {
    *("Abstract_VM_Version", "AbstractInterpreter", "StubQueue", "VirtualSpace", "HeapBlock"),
    *("CodeBlob", "CodeCache", "CodeHeap", "CompiledMethod", "nmethod", "PcDesc"),
    *("ConstMethod", "ConstantPool", "InstanceKlass", "Klass", "Method", "Symbol"),
    *("GrowableArrayBase", "GrowableArray<int>", "PerfMemory"),
}


class Structures:
    """Offsets, and the addresses of static members, as `Type.member`. Sizes are under `Type`."""

    def __init__(self, memory: ProcessMemory, exported: dict[str, int]) -> None:
        """`exported` has the addresses of the gHotSpotVM variables."""
        self._memory, self._found = memory, dict[str, int]()
        self._exported = {name: memory.word(address) for name, address in exported.items()}
        columns = ("FieldName", "Offset", "Address")
        for kind, (member, offset, address) in self._rows("Struct", columns):
            self._found[f"{kind}.{memory.string(member)}"] = address or offset
        for kind, (size,) in self._rows("Type", ("Size",)):
            self._found[kind] = size
        self.version = memory.value(self["Abstract_VM_Version._vm_major_version"], "i")
        if self.version not in VERSIONS:
            raise UnknownVersion(f"Java {self.version}")

    def _rows(self, table: str, columns: tuple[str, ...]) -> Iterator[tuple[str, list[int]]]:
        entry, names = f"gHotSpotVM{table}Entry", dict[int, str]()
        wanted = Fields(
            *((self._exported[f"{entry}{c}Offset"], "Q") for c in ("TypeName", *columns))
        )
        first, stride = (self._exported[n] for n in (f"gHotSpotVM{table}s", f"{entry}ArrayStride"))
        for index in range(_MOST_ENTRIES):
            name, *values = self._memory.fields(first + index * stride, wanted)
            if not name:
                return
            if (
                kind := names.get(name) or names.setdefault(name, self._memory.string(name))
            ) in _TYPES:
                yield kind, values

    def __contains__(self, name: str) -> bool:
        return name in self._found

    def __getitem__(self, name: str) -> int:
        if name not in self._found:
            raise ValueError(f"HotSpot has not yet described {name}")
        return self._found[name]

    def numbers(self, data: Iterator[int]) -> Iterator[int]:
        """Of a compressed stream: up to five bytes each, of which the large ones are not the last."""
        excluded = int(self.version >= 20)
        for first in data:
            value = 0
            for count, byte in enumerate(itertools.chain([first], data)):
                value += byte - excluded << 6 * count
                if byte < 192 or count == 4:
                    break
            yield value


def heap_counters(memory: ProcessMemory, at: Structures) -> list[int]:
    """The addresses of what the generations have committed, among the counters that jstat reads."""
    start, top = (memory.word(at[f"PerfMemory._{end}"]) for end in ("start", "top"))
    data = memory.read(start, bounded(top - start, _MOST_METHOD_BYTES)) if start else bytes(32)
    found, (offset, count) = [], struct.unpack_from("<ii", data, 24)
    for _ in range(bounded(count)):
        size, name, value = struct.unpack_from("<ii8xi", data, offset)
        if _CAPACITY.match(data, offset + name):
            found.append(start + offset + value)
        offset += size
    return found


@dataclass(frozen=True)
class Method:
    name: str
    file: str
    bytecode: int  # its address
    lines: list[tuple[int, int]]  # by the offset at which each begins

    def place(self, offset: int, inlined: bool = False) -> Place:
        begun = (entry for entry in self.lines if entry[0] <= max(offset, 0))
        return Place("java", self.name, self.file, max(begun, default=(0, 0))[1], inlined)


class Methods:
    def __init__(self, memory: ProcessMemory, at: Structures) -> None:
        self._memory, self._at, self._known = memory, at, dict[tuple[int, int], Method]()
        flags = "ConstMethod._flags" if "ConstMethod._flags" in at else "ConstMethod._flags._flags"
        self._fields = Fields(
            (at["ConstMethod._constants"], "Q"),
            (at["ConstMethod._constMethod_size"], "i"),
            *((at[f"ConstMethod._{name}"], "H") for name in ("code_size", "name_index")),
            (at[flags], "H"),
        )

    def _symbol(self, address: int) -> str:
        length = self._memory.value(address + self._at["Symbol._length"], "H")
        data = self._memory.read(address + self._at["Symbol._body"], bounded(length))
        return data.decode(errors="backslashreplace")

    def _constant(self, pool: int, index: int) -> str:
        return self._symbol(self._memory.word(pool + self._at["ConstantPool"] + 8 * index) & ~1)

    def _lines(self, table: bytes) -> Iterator[tuple[int, int]]:
        data, offset, line = iter(table), 0, 0
        for byte in itertools.takewhile(bool, data):
            steps = [byte >> 3, byte & 7]
            if byte == 255:
                steps = [n >> 1 ^ -(n & 1) for n in itertools.islice(self._at.numbers(data), 2)]
            offset, line = offset + steps[0], line + steps[1]
            yield offset, line

    def at(self, address: int) -> Method:
        """Raises unless there is one."""
        memory, at = self._memory, self._at
        constant = memory.word(address + at["Method._constMethod"])
        if known := self._known.get((address, constant)):
            return known
        pool, words, code_bytes, name, flags = memory.fields(constant, self._fields)
        owner = memory.word(pool + at["ConstantPool._pool_holder"])
        if memory.word(owner + at["InstanceKlass._constants"]) != pool:
            raise ValueError("no method")
        # A hidden class, such as a lambda's, has its address in its name.
        path = self._symbol(memory.word(owner + at["Klass._name"])).partition("+0x")[0]
        source = memory.value(pool + at["ConstantPool._source_file_name_index"], "H")
        file = path[: path.rfind("/") + 1] + self._constant(pool, source) if source else ""
        bytecode = constant + at["ConstMethod"]
        rest = bounded(8 * words - at["ConstMethod"] - code_bytes, _MOST_METHOD_BYTES)
        table = memory.read(bytecode + code_bytes, rest) if flags & _HAS_LINES else b""
        whole = f"{path.replace('/', '.')}.{self._constant(pool, name)}"
        found = self._known[address, constant] = Method(
            whole, file, bytecode, [*self._lines(table)]
        )
        return found
