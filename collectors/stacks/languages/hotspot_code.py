"""Finds the machine code that HotSpot has generated at an address, and the Java methods in it.

HotSpot keeps such code in its code cache, as "blobs". A blob is either a stub of the virtual
machine's own, or an `nmethod`: a compiled Java method, with other methods inlined into it.
"""

from __future__ import annotations

import bisect
import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .hotspot_structures import JavaMethods, Structures
from .reading import Place, RemoteMemory, bounded

_MOST_TABLE_BYTES = 1 << 22
_MOST_CODE_HEAPS = 8
_MOST_CACHED_ADDRESSES = 200_000
_FREE_SEGMENT = 255
_SCOPE_BYTES = 15  # A scope begins with three compressed numbers, of up to five bytes each.


@dataclass(kw_only=True)
class CodeBlob:
    """A piece of generated code. Only a compiled method has a `compile_id`."""

    address: int
    code_start: int
    frame_bytes: int
    frame_complete: int  # From this offset in the code onwards, the frame has its full size.
    compile_id: int | None
    # Each site is an offset in the code, and the offset of the scope that describes it.
    sites: list[tuple[int, int]] = field(default_factory=list)
    # The reader of frames keeps here the ids that it has given to the frames at an offset.
    ids_by_offset: dict[int, list[int]] = field(default_factory=dict)


class _DebugTables(NamedTuple):
    """The addresses of a compiled method's debug information."""

    sites_start: int
    sites_end: int
    scopes: int
    methods: int


class CodeCache:
    """The generated code of one process."""

    def __init__(self, memory: RemoteMemory, structures: Structures, methods: JavaMethods) -> None:
        self._memory = memory
        self._structures = structures
        self._methods = methods
        # A blob is kept under its own address, and under each address that was looked up in it.
        self._blobs: dict[int, CodeBlob] = {}

    def blob_at(self, pc: int) -> CodeBlob:
        """Returns the blob that contains an address. It raises ValueError if there is none."""
        if self._is_current(self._blobs.get(pc)):
            return self._blobs[pc]
        if len(self._blobs) > _MOST_CACHED_ADDRESSES:
            self._blobs.clear()
        address = self._find_blob(pc)
        if not self._is_current(self._blobs.get(address)):
            self._blobs[address] = self._read_blob(address)
        self._blobs[pc] = self._blobs[address]
        return self._blobs[pc]

    def places(self, blob: CodeBlob, offset: int) -> Iterator[Place]:
        """Yields the methods that a compiled method is running at an offset, innermost first."""
        tables = self._debug_tables(blob.address)
        if not blob.sites:
            size = bounded(tables.sites_end - tables.sites_start, _MOST_TABLE_BYTES)
            table = self._memory.read(tables.sites_start, size)
            blob.sites = list(struct.iter_unpack(f"ii{self._structures['PcDesc'] - 8}x", table))
        # A site describes the code that ends at it.
        later = itertools.islice(blob.sites, bisect.bisect_left(blob.sites, (offset, 0)), None)
        scope = next((scope for _, scope in later if scope), 0)
        if not scope:
            holder = "nmethod" if "nmethod._method" in self._structures else "CompiledMethod"
            yield self._methods.at(self._member(blob.address, f"{holder}._method")).place(0)
        while scope:
            data = iter(self._memory.read(tables.scopes + scope, _SCOPE_BYTES))
            # A scope names that of its caller, its method and its bytecode, the last two from 1.
            scope, method_number, position = itertools.islice(self._structures.decompress(data), 3)
            method = self._methods.at(self._memory.word(tables.methods + 8 * (method_number - 1)))
            yield method.place(position - 1, inlined=bool(scope))

    def _member(self, address: int, member: str, kind: str = "Q") -> int:
        return self._memory.value(address + self._structures[member], kind)

    def _is_current(self, blob: CodeBlob | None) -> bool:
        """Says whether a blob is still there. A compiled method can be freed and replaced."""
        if blob is None:
            return False
        if blob.compile_id is None:
            return True
        return blob.compile_id == self._member(blob.address, "nmethod._compile_id", "i")

    def _find_blob(self, pc: int) -> int:
        structures = self._structures
        heaps = self._memory.word(structures["CodeCache._heaps"])
        count = bounded(self._member(heaps, "GrowableArrayBase._len", "i"), _MOST_CODE_HEAPS)
        array = self._memory.read(self._member(heaps, "GrowableArray<int>._data"), 8 * count)
        for heap in memoryview(array).cast("Q"):
            space = heap + structures["CodeHeap._memory"]
            low = self._member(space, "VirtualSpace._low")
            if not low <= pc < self._member(space, "VirtualSpace._high"):
                continue
            # Each segment of a heap has a byte that says how far back its block begins.
            shift = bounded(self._member(heap, "CodeHeap._log2_segment_size", "i"), 16)
            segment_map = self._member(heap + structures["CodeHeap._segmap"], "VirtualSpace._low")
            segment = (pc - low) >> shift
            while 0 < (distance := self._memory.value(segment_map + segment, "B")) < _FREE_SEGMENT:
                segment = bounded(segment - distance, segment)
            if not distance:
                return low + (segment << shift) + structures["HeapBlock"]
        raise ValueError("no generated code")

    def _read_blob(self, address: int) -> CodeBlob:
        if "CodeBlob._code_begin" in self._structures:  # This is so up to Java 21.
            code_start = self._member(address, "CodeBlob._code_begin")
            frame_complete = self._member(address, "CodeBlob._frame_complete_offset", "i")
        else:
            code_start = address + self._member(address, "CodeBlob._code_offset", "i")
            frame_complete = self._member(address, "CodeBlob._frame_complete_offset", "h")
        compile_id = None
        if self._memory.string(self._member(address, "CodeBlob._name")).endswith("nmethod"):
            compile_id = self._member(address, "nmethod._compile_id", "i")
        return CodeBlob(
            address=address,
            code_start=code_start,
            frame_bytes=8 * self._member(address, "CodeBlob._frame_size", "i"),
            frame_complete=frame_complete,
            compile_id=compile_id,
        )

    def _debug_tables(self, nmethod: int) -> _DebugTables:
        def offset(member: str) -> int:
            return self._member(nmethod, member, "i")

        if "nmethod._immutable_data" not in self._structures:  # This is so up to Java 21.
            return _DebugTables(
                sites_start=nmethod + offset("nmethod._scopes_pcs_offset"),
                sites_end=nmethod + offset("nmethod._dependencies_offset"),
                scopes=self._member(nmethod, "CompiledMethod._scopes_data_begin"),
                methods=nmethod + offset("nmethod._metadata_offset"),
            )
        immutable = self._member(nmethod, "nmethod._immutable_data")
        mutable = self._member(nmethod, "CodeBlob._mutable_data")
        scopes = immutable + offset("nmethod._scopes_data_offset")
        return _DebugTables(
            sites_start=immutable + offset("nmethod._scopes_pcs_offset"),
            sites_end=scopes,
            scopes=scopes,
            methods=mutable + offset("CodeBlob._relocation_size"),
        )
