"""Steps through the Java frames of HotSpot, both interpreted and compiled.

The code of these frames is generated at run time, so no file has unwind information for it. An
interpreted frame has a frame pointer. A compiled one has a fixed size, which its code's header says.
"""

from __future__ import annotations

import itertools
import time
from dataclasses import dataclass

from ....core.stacks import MAX_DEPTH
from .hotspot_code import CodeBlob, CodeCache
from .hotspot_structures import JavaMethods, Structures, heap_counters
from .reading import GARBAGE, Binary, Fields, PlaceIds, RemoteMemory, Step

# By HotSpot's cpu/x86/frame_x86.hpp, these lie around an interpreted frame's pointer: the current
# bytecode, the method, and the caller's pc, sp and fp.
_INTERPRETED_FRAME = Fields((-64, "Q"), (-24, "Q"), (8, "Q"), (-8, "Q"), (0, "Q"))
_RETURN_ADDRESS_AND_FP = Fields((8, "Q"), (0, "Q"))
_MOST_FRAME_BYTES = 1 << 20
_HEAP_POLL_S = 0.02

# These are the first bytes of x86-64 instructions.
_PUSH_RBP = b"\x55"
_POP_RBP = b"\x5d"
_RETURN = b"\xc3"
_SAFEPOINT_POLL = b"\x49\x3b"
_DIRECT_CALL = 0xE8
_INDIRECT_CALL = 0xFF
_CALL_THROUGH_REGISTER = 0x1A  # These are the top five bits of an indirect call's second byte.


class HotSpotRuntime:
    """The file libjvm.so. Its version is known only once a process has started it."""

    def __init__(self, binary: Binary) -> None:
        symbols = binary.symbols("gHotSpotVM")
        self._exported = {name: address for name, (address, _) in symbols.items()}

    def frame_reader(
        self, memory: RemoteMemory, *, base: int, id_of: PlaceIds
    ) -> HotSpotFrameReader:
        """Returns a reader for a process that has loaded this file at the address `base`."""
        exported = {name: base + address for name, address in self._exported.items()}
        return HotSpotFrameReader(memory, exported=exported, id_of=id_of)


@dataclass(frozen=True, kw_only=True)
class _VirtualMachine:
    """What can be read from HotSpot only once it has started."""

    structures: Structures
    methods: JavaMethods
    code: CodeCache


class HotSpotFrameReader:
    """Reads the Java frames of one process, and notes the largest size of its heap."""

    def __init__(self, memory: RemoteMemory, *, exported: dict[str, int], id_of: PlaceIds) -> None:
        self.heap_bytes = 0
        self._memory = memory
        self._exported = exported
        self._id_of = id_of
        self._machine: _VirtualMachine | None = None
        self._interpreter_code = range(0)
        self._heap_counters: list[int] = []
        self._next_heap_poll_s = 0.0

    def step(self, *, pc: int, sp: int, fp: int, is_return: bool) -> Step | None:
        """Steps out of one frame. `is_return` is false if the thread was interrupted at `pc`."""
        machine = self._started_machine()
        self._poll_heap()
        has_frame_pointer = 0 <= fp - sp < _MOST_FRAME_BYTES
        if pc in self._interpreter_code:
            return self._step_interpreted(machine.methods, fp) if has_frame_pointer else None

        blob = machine.code.blob_at(pc)
        ids = self._frame_ids(machine.code, blob, pc=pc if is_return else pc + 1)
        if blob.frame_bytes > 0:
            sizes = [blob.frame_bytes] if is_return else self._likely_sizes(blob, pc)
        else:
            # A stub has no size. It has a frame pointer, or, if it is innermost, perhaps no frame.
            sizes = [] if is_return else [8]
            if has_frame_pointer:
                sizes.append(fp + 16 - sp)
        for size in sizes:
            return_address, saved_fp = self._memory.fields(sp + size - 16, _RETURN_ADDRESS_AND_FP)
            if is_return or self._follows_call(machine.code, return_address):
                return Step(
                    ids=ids, pc=return_address, sp=sp + size, fp=saved_fp if size > 8 else fp
                )
        return None

    def _started_machine(self) -> _VirtualMachine:
        """Reads HotSpot's tables, which are filled in by the time that generated code runs."""
        memory = self._memory
        if not self._machine:
            structures = Structures(memory, self._exported)
            methods = JavaMethods(memory, structures)
            code = CodeCache(memory, structures, methods)
            self._machine = _VirtualMachine(structures=structures, methods=methods, code=code)
        if not self._interpreter_code:
            structures = self._machine.structures
            queue = memory.word(structures["AbstractInterpreter._code"])
            start = memory.word(queue + structures["StubQueue._stub_buffer"])
            size = memory.value(queue + structures["StubQueue._buffer_limit"], "i")
            self._interpreter_code = range(start, start + size)
            self._heap_counters = heap_counters(memory, structures)
        return self._machine

    def _poll_heap(self) -> None:
        now_s = time.monotonic()
        if now_s > self._next_heap_poll_s:
            self._next_heap_poll_s = now_s + _HEAP_POLL_S
            committed_bytes = sum(map(self._memory.word, self._heap_counters))
            self.heap_bytes = max(self.heap_bytes, committed_bytes)

    def _step_interpreted(self, methods: JavaMethods, fp: int) -> Step:
        frame = self._memory.fields(fp, _INTERPRETED_FRAME)
        bytecode, method_address, callers_pc, callers_sp, callers_fp = frame
        method = methods.at(method_address)
        place = method.place(bytecode - method.bytecode_address)
        return Step(ids=[self._id_of(place)], pc=callers_pc, sp=callers_sp, fp=callers_fp)

    def _frame_ids(self, code: CodeCache, blob: CodeBlob, *, pc: int) -> list[int]:
        """Returns the ids of the methods of the instruction that ends at `pc`. A stub has none."""
        if blob.compile_id is None:
            return []
        offset = pc - blob.code_start
        if offset not in blob.ids_by_offset:
            places = itertools.islice(code.places(blob, offset), MAX_DEPTH)
            blob.ids_by_offset[offset] = [self._id_of(place) for place in places]
        return blob.ids_by_offset[offset]

    def _likely_sizes(self, blob: CodeBlob, pc: int) -> list[int]:
        """Returns the sizes that an innermost frame may have, the likeliest first.

        The frame may be half made or half gone. It then has only a return address, which is 8
        bytes, or that and the saved frame pointer, which is 16.
        """
        around = self._memory.read(pc - 7, 9)
        before = around[:7]
        after = around[7:]
        follows_poll = _SAFEPOINT_POLL in (before[:2], before[3:5])
        is_leaving = follows_poll or after.startswith((_RETURN, _SAFEPOINT_POLL))
        if after.startswith(_POP_RBP) or (before.endswith(_PUSH_RBP) and not is_leaving):
            return [16, blob.frame_bytes, 8]
        if is_leaving or pc - blob.code_start < blob.frame_complete:
            return [8, blob.frame_bytes, 16]
        return [blob.frame_bytes, 8, 16]

    def _follows_call(self, code: CodeCache, pc: int) -> bool:
        """Says whether a word from the stack can be a return address into generated code."""
        try:
            if pc in self._interpreter_code or code.blob_at(pc).compile_id is None:
                return True
            before = self._memory.read(pc - 5, 5)
        except GARBAGE:
            return False
        if before[0] == _DIRECT_CALL:
            return True
        return before[3] == _INDIRECT_CALL and before[4] >> 3 == _CALL_THROUGH_REGISTER
