"""Steps through HotSpot's interpreted and compiled frames."""

from __future__ import annotations

import bisect
import itertools
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from ....core.stacks import MAX_DEPTH
from .hotspot_structures import Methods, Structures, heap_counters
from .reading import GARBAGE, Binary, Fields, Number, ProcessMemory, Step, bounded

# cpu/x86/frame_x86.hpp, from the frame pointer: the bytecode, the method, and the caller's registers.
_INTERPRETED = Fields((-64, "Q"), (-24, "Q"), (8, "Q"), (-8, "Q"), (0, "Q"))
_LINK = Fields((8, "Q"), (0, "Q"))
_MOST_FRAME_BYTES, _MOST_TABLE_BYTES, _MOST_HEAPS, _MOST_SITES = 1 << 20, 1 << 22, 8, 200_000
_FREE_SEGMENT = 255
_HEAP_LOOK_S = 0.02
_SCOPE_BYTES = 15  # three numbers
_PUSH_RBP, _POP_RBP, _RETURN, _POLL = b"\x55", b"\x5d", b"\xc3", b"\x49\x3b"


class HotSpotRuntime:
    def __init__(self, binary: Binary) -> None:
        self.exported = {name: at for name, (at, _) in binary.symbols("gHotSpotVM").items()}


@dataclass
class _Blob:
    """A piece of generated code. Only a compiled method has a `compile_id`."""

    address: int
    code: int
    frame_bytes: int
    frame_complete: int  # the offset in the code from which the frame has that size
    compile_id: int | None
    sites: list[tuple[int, int]] = field(default_factory=list)  # offsets of code and of scopes
    ids: dict[int, list[int]] = field(default_factory=dict)


class HotSpotFrameReader:
    def __init__(
        self, runtime: HotSpotRuntime, memory: ProcessMemory, base: int, number: Number
    ) -> None:
        self._memory, self._number = memory, number
        self._exported = {name: base + at for name, at in runtime.exported.items()}
        self._interpreter = range(0)
        self.heap_bytes, self._capacities, self._next_look = 0, list[int](), 0.0
        self._blobs: dict[int, _Blob] = {}  # by their address, and by each that was seen in them

    def _begin(self) -> None:
        """At the first generated code, by when the tables are filled in."""
        memory = self._memory
        if not hasattr(self, "_at"):
            self._at = Structures(memory, self._exported)
            self._methods = Methods(memory, self._at)
        queue = memory.word(self._at["AbstractInterpreter._code"])
        start = memory.word(queue + self._at["StubQueue._stub_buffer"])
        size = memory.value(queue + self._at["StubQueue._buffer_limit"], "i")
        self._interpreter = range(start, start + size)
        self._capacities = heap_counters(memory, self._at)

    def _look_at_heap(self) -> None:
        if (now := time.monotonic()) > self._next_look:
            self._next_look = now + _HEAP_LOOK_S
            self.heap_bytes = max(self.heap_bytes, sum(map(self._memory.word, self._capacities)))

    def _get(self, address: int, member: str, kind: str = "Q") -> int:
        return self._memory.value(address + self._at[member], kind)

    def _find_blob(self, pc: int) -> int:
        """Each segment of a heap of code has a byte that says how far back its block begins."""
        at, memory = self._at, self._memory
        heaps = memory.word(at["CodeCache._heaps"])
        count = bounded(self._get(heaps, "GrowableArrayBase._len", "i"), _MOST_HEAPS)
        listed = memory.read(self._get(heaps, "GrowableArray<int>._data"), 8 * count)
        for heap in memoryview(listed).cast("Q"):
            space = heap + at["CodeHeap._memory"]
            low, high = (self._get(space, f"VirtualSpace._{end}") for end in ("low", "high"))
            if not low <= pc < high:
                continue
            shift = bounded(self._get(heap, "CodeHeap._log2_segment_size", "i"), 16)
            segments = self._get(heap + at["CodeHeap._segmap"], "VirtualSpace._low")
            segment = pc - low >> shift
            while 0 < (back := memory.value(segments + segment, "B")) < _FREE_SEGMENT:
                segment = bounded(segment - back, segment)
            if not back:
                return low + (segment << shift) + at["HeapBlock"]
        raise ValueError("no generated code")

    def _is_current(self, blob: _Blob | None) -> bool:
        """Compiled methods are freed, and others take their place."""
        return blob is not None and (
            blob.compile_id is None
            or blob.compile_id == self._get(blob.address, "nmethod._compile_id", "i")
        )

    def _blob(self, pc: int) -> _Blob:
        if self._is_current(self._blobs.get(pc)):
            return self._blobs[pc]
        if len(self._blobs) > _MOST_SITES:
            self._blobs.clear()
        address, is_old = self._find_blob(pc), "CodeBlob._code_begin" in self._at
        if not self._is_current(self._blobs.get(address)):
            is_method = self._memory.string(self._get(address, "CodeBlob._name")).endswith(
                "nmethod"
            )
            self._blobs[address] = _Blob(
                address,
                self._get(address, "CodeBlob._code_begin")
                if is_old
                else address + self._get(address, "CodeBlob._code_offset", "i"),
                8 * self._get(address, "CodeBlob._frame_size", "i"),
                self._get(address, "CodeBlob._frame_complete_offset", "i" if is_old else "h"),
                self._get(address, "nmethod._compile_id", "i") if is_method else None,
            )
        blob = self._blobs[pc] = self._blobs[address]
        return blob

    def _tables(self, method: int) -> tuple[int, int, int, int]:
        """Where the sites begin and end, and where the scopes and the methods that they name are."""

        def offset(name: str) -> int:
            return self._get(method, name, "i")

        if "nmethod._immutable_data" not in self._at:
            names = ("scopes_pcs", "dependencies", "metadata")
            start, end, metadata = (method + offset(f"nmethod._{name}_offset") for name in names)
            return start, end, self._get(method, "CompiledMethod._scopes_data_begin"), metadata
        data = self._get(method, "nmethod._immutable_data")
        start, scopes = (
            data + offset(f"nmethod._scopes_{name}_offset") for name in ("pcs", "data")
        )
        metadata = self._get(method, "CodeBlob._mutable_data") + offset("CodeBlob._relocation_size")
        return start, scopes, scopes, metadata

    def _scopes(self, blob: _Blob, offset: int) -> Iterator[int]:
        """The methods that are inlined at an offset, innermost first. A site describes the code
        that ends at it."""
        start, end, scopes, metadata = self._tables(blob.address)
        if not blob.sites:
            table = self._memory.read(start, bounded(end - start, _MOST_TABLE_BYTES))
            blob.sites = list(struct.iter_unpack(f"ii{self._at['PcDesc'] - 8}x", table))
        later = itertools.islice(blob.sites, bisect.bisect_left(blob.sites, (offset, 0)), None)
        if not (scope := next((scope for _, scope in later if scope), 0)):
            owner = "nmethod" if "nmethod._method" in self._at else "CompiledMethod"
            yield self._number(
                self._methods.at(self._get(blob.address, f"{owner}._method")).place(0)
            )
        while scope:
            data = iter(self._memory.read(scopes + scope, _SCOPE_BYTES))
            scope, index, position = itertools.islice(self._at.numbers(data), 3)
            method = self._methods.at(self._memory.word(metadata + 8 * (index - 1)))
            yield self._number(method.place(position - 1, inlined=bool(scope)))

    def _follows_call(self, pc: int) -> bool:
        try:
            if pc in self._interpreter or self._blob(pc).compile_id is None:
                return True
            before = self._memory.read(pc - 5, 5)
        except GARBAGE:
            return False
        return before[0] == 0xE8 or (before[3] == 0xFF and before[4] >> 3 == 0x1A)

    def _likely_sizes(self, blob: _Blob, pc: int) -> list[int]:
        """Of the innermost frame, which may be half made or half gone. The likeliest is first."""
        before, code = (data := self._memory.read(pc - 7, 9))[:7], data[7:]
        leaving = code.startswith((_RETURN, _POLL)) or _POLL in (before[:2], before[3:5])
        if code.startswith(_POP_RBP) or (before.endswith(_PUSH_RBP) and not leaving):
            return [16, blob.frame_bytes, 8]
        if leaving or pc - blob.code < blob.frame_complete:
            return [8, blob.frame_bytes, 16]
        return [blob.frame_bytes, 8, 16]

    def _by_size(self, ids: list[int], sp: int, fp: int, size: int) -> Step:
        pc, saved = self._memory.fields(sp + size - 16, _LINK)
        return Step(ids, pc, sp + size, saved if size > 8 else fp)

    def step(self, pc: int, sp: int, fp: int, is_return: bool) -> Step | None:
        if not self._interpreter:
            self._begin()
        self._look_at_heap()
        has_link = 0 <= fp - sp < _MOST_FRAME_BYTES
        if pc in self._interpreter:
            if not has_link:
                return None
            bytecode, address, *caller = self._memory.fields(fp, _INTERPRETED)
            method = self._methods.at(address)
            return Step([self._number(method.place(bytecode - method.bytecode))], *caller)
        blob = self._blob(pc)
        ids, offset = list[int](), pc - blob.code + (not is_return)
        if blob.compile_id is not None:
            if offset not in blob.ids:
                blob.ids[offset] = list(itertools.islice(self._scopes(blob, offset), MAX_DEPTH))
            ids = blob.ids[offset]
        # A stub has no size: it has a frame pointer, or no frame.
        linked = [fp + 16 - sp] * has_link
        if is_return:
            sizes = [blob.frame_bytes] if blob.frame_bytes > 0 else linked
            return self._by_size(ids, sp, fp, sizes[0]) if sizes else None
        sizes = self._likely_sizes(blob, pc) if blob.frame_bytes > 0 else [8, *linked]
        steps = (self._by_size(ids, sp, fp, size) for size in sizes)
        return next((step for step in steps if self._follows_call(step.pc)), None)
