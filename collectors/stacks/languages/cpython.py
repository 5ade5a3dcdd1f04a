"""Reads a thread's Python frames from a running CPython, and puts them among its native frames.

Python's frames are not on the native stack, which shows only calls of the interpreter's loop. So
this module finds the thread's `PyThreadState`, follows its chain of Python frames, and works out
which call of the loop is running each of them. cpython.toml has the offsets for each version.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import tomli

from ....core.stacks import MAX_DEPTH
from .cpython_code import CodeObjects
from .reading import GARBAGE, Binary, Fields, PlaceIds, RemoteMemory, UnknownVersion

_LOOP_FUNCTION = "_PyEval_EvalFrameDefault"
_MOST_THREADS = 4096
# Since 3.13 `_PyRuntime` begins with a table of offsets, since these move between patch releases.
_PUBLISHED_NAMES = ("interpreters", "interpreter_next", "threads")
_PUBLISHED_OFFSETS = Fields((40, "Q"), (64, "Q"), (72, "Q"))
# Since 3.12 a frame with this `owner` or a higher one runs no code, and only marks a call from C.
_FIRST_ENTRY_OWNER = 3
# A thread's pthread descriptor lies at the top of its stack, beyond its thread-local data.
_BELOW_DESCRIPTOR_BYTES = 1 << 18


def layouts() -> dict[str, dict[str, int]]:
    """Returns the offsets of CPython's structures for each version, such as "3.12"."""
    return tomli.loads(Path(__file__).with_name("cpython.toml").read_text(encoding="utf-8"))


class CPythonRuntime:
    """The file of one CPython. It raises UnknownVersion if that version cannot be read."""

    def __init__(self, binary: Binary) -> None:
        self.symbols = binary.symbols("_PyRuntime", "PyCode_Type", "Py_Version", _LOOP_FUNCTION)
        if "Py_Version" in self.symbols:
            self.minor = binary.integer(self.symbols["Py_Version"][0]) >> 16 & 255
        elif binary.mentions("Py_NewRef"):
            self.minor = 10
        elif binary.mentions("PyFrame_GetCode"):
            self.minor = 9
        else:
            raise UnknownVersion("Python 3.8 or older")
        offsets = layouts().get(f"3.{self.minor}")
        if offsets is None:
            raise UnknownVersion(f"Python 3.{self.minor}")
        if binary.mentions("_Py_DecRefShared"):
            raise UnknownVersion(f"Python 3.{self.minor} without the GIL")
        self.offsets = offsets

    def frame_reader(
        self, memory: RemoteMemory, *, base: int, id_of: PlaceIds
    ) -> CPythonFrameReader:
        """Returns a reader for a process that has loaded this file at the address `base`."""
        return CPythonFrameReader(self, memory, base=base, id_of=id_of)


class _NativeFrames:
    """The frames of CPython's own C code in one stack, innermost first, as a column for each member.

    They come as an array of `struct sgxprof_host_frame`, from native/unwind/languages.h.
    """

    def __init__(self, packed: bytes) -> None:
        words = memoryview(packed).cast("Q").tolist()
        self.positions = words[0::4]  # These are their indexes in the whole stack.
        self.addresses = words[1::4]
        self.sps = words[2::4]
        self.callers_sps = words[3::4]

    def position_holding(self, address: int) -> int | None:
        """Returns the position of the frame whose part of the stack contains an address."""
        index = bisect.bisect(self.sps, address) - 1
        if index >= 0 and self.sps[index] <= address < self.callers_sps[index]:
            return self.positions[index]
        return None


class _LoopCall(NamedTuple):
    """One call of the interpreter's loop, with the Python frames that it is running."""

    anchor: int  # This is an address inside that call's native frame, or 0 if none is known.
    frames: list[tuple[int, int]]  # Each is a code object and a position in it, innermost first.


class CPythonFrameReader:
    """Reads the Python frames of the threads of one process."""

    def __init__(
        self, runtime: CPythonRuntime, memory: RemoteMemory, *, base: int, id_of: PlaceIds
    ) -> None:
        offsets = dict(runtime.offsets)
        self._memory = memory
        self._minor = runtime.minor
        self._offsets = offsets
        self._runtime_address = base + runtime.symbols["_PyRuntime"][0]
        self._code_objects = CodeObjects(
            memory,
            minor=runtime.minor,
            offsets=offsets,
            code_type=base + runtime.symbols["PyCode_Type"][0],
            id_of=id_of,
        )
        start, size = runtime.symbols[_LOOP_FUNCTION]
        self._loop_addresses = range(start, start + size)
        # A thread is known here by the outer end of its stack.
        self._states_by_stack: dict[int, int] = {}
        members = [(offsets["frame_previous"], "Q"), (offsets["frame_code"], "Q")]
        if self._minor >= 11:
            members += [(offsets["frame_position"], "Q"), (offsets["frame_entry"], "B")]
        else:
            members.append((offsets["frame_position"], "i"))
        self._frame_fields = Fields(*members)

    def splice(self, ids: list[int], packed_frames: bytes) -> list[int] | None:
        """Returns a native stack with Python's frames in it, or None if it has none.

        `ids` are the stack's frames, innermost first, and `packed_frames` describes those of
        CPython's own code. Such frames between two of Python's say nothing, and are left out.
        """
        native_frames = _NativeFrames(packed_frames)
        calls = [call for call in self._calls_of_thread(native_frames) if call.frames]
        holders = self._holders(calls, native_frames)
        known_holders = [holder for holder in holders if holder is not None]
        if not known_holders:
            return None

        interpreter_positions = set(native_frames.positions)
        # Nested imports repeat a few frames many times, and each is read only once.
        id_by_frame: dict[tuple[int, int], int] = {}
        position = known_holders[0]
        spliced = ids[:position]
        for call, holder in zip(calls, holders, strict=True):
            end = position if holder is None else max(holder, position)
            for index in range(position, end):
                if index not in interpreter_positions:
                    spliced.append(ids[index])
            for frame in call.frames:
                if frame not in id_by_frame:
                    id_by_frame[frame] = self._code_objects.frame_id(*frame)
                spliced.append(id_by_frame[frame])
            position = end
        return spliced + ids[position + 1 :]

    def _holders(self, calls: list[_LoopCall], native_frames: _NativeFrames) -> list[int | None]:
        """Returns the position of the native frame of each call of the loop, where it is found."""
        if self._minor >= 10 or not calls:
            return [native_frames.position_holding(call.anchor) for call in calls]
        # In 3.9 each Python frame has a call of the loop, though not all have the loop's symbol.
        loops = self._loop_positions(native_frames)[-len(calls) :]
        unmatched = [None for _ in range(len(calls) - len(loops))]
        return [*unmatched, *loops]

    def _loop_positions(self, native_frames: _NativeFrames) -> list[int]:
        frames = zip(native_frames.positions, native_frames.addresses, strict=True)
        return [position for position, address in frames if address in self._loop_addresses]

    def _thread_states(self) -> Iterator[int]:
        """Yields the address of every `PyThreadState`. A stale list may be a cycle, so it is cut."""
        memory = self._memory
        offsets = self._offsets
        if self._minor >= 13 and "interpreters" not in offsets:
            published = memory.fields(self._runtime_address, _PUBLISHED_OFFSETS)
            offsets.update(zip(_PUBLISHED_NAMES, published, strict=True))
        steps_left = _MOST_THREADS
        interpreter = memory.word(self._runtime_address + offsets["interpreters"])
        while interpreter and steps_left > 0:
            steps_left -= 1
            state = memory.word(interpreter + offsets["threads"])
            while state and steps_left > 0:
                steps_left -= 1
                yield state
                state = memory.word(state + offsets["thread_next"])
            interpreter = memory.word(interpreter + offsets["interpreter_next"])

    def _loop_calls(self, state: int) -> Iterator[_LoopCall]:
        """Yields a thread's calls of the loop, innermost first.

        In 3.10 and 3.11 each call keeps a `CFrame` on the native stack, and these form a chain.
        Since 3.12 it keeps an entry frame there, which is in the chain of Python's frames.
        """
        memory = self._memory
        offsets = self._offsets
        cframe = memory.word(state + offsets["thread_cframe"]) if "thread_cframe" in offsets else 0
        if "cframe_frame" in offsets:
            frame = memory.word(cframe + offsets["cframe_frame"])
        else:
            frame = memory.word(state + offsets["thread_frame"])
        frames: list[tuple[int, int]] = []
        for _ in range(MAX_DEPTH + 1):
            if not frame:
                break
            # The last member is `is_entry` in 3.11, and `owner` later.
            previous, code, position, *entry = memory.fields(frame, self._frame_fields)
            if self._minor >= 12 and entry[0] >= _FIRST_ENTRY_OWNER:
                yield _LoopCall(anchor=frame, frames=frames)
                frames = []
            else:
                frames.append((code & ~7, position))  # 3.14 has a tag in the low bits.
            if self._minor <= 10 or (self._minor == 11 and entry[0]):
                yield _LoopCall(anchor=cframe, frames=frames)
                frames = []
                if cframe:
                    cframe = memory.word(cframe + offsets["cframe_previous"])
            frame = previous
        if frames:
            yield _LoopCall(anchor=cframe if self._minor == 11 else 0, frames=frames)

    def _calls_if_own(self, state: int, native_frames: _NativeFrames) -> list[_LoopCall] | None:
        """Returns the calls of the loop in a thread state, or None if it is not that of the thread
        with these native frames."""
        calls = self._loop_calls(state)
        first_calls = []
        try:
            if self._minor >= 10:
                # At its very start or end, the innermost call is in no native frame.
                first_calls = list(islice(calls, 2))
                holders = self._holders(first_calls, native_frames)
                is_own = holders.count(None) < len(holders)
            else:
                descriptor = self._memory.word(state + self._offsets["thread_id"])
                is_own = 0 < descriptor - native_frames.sps[-1] < _BELOW_DESCRIPTOR_BYTES
        except GARBAGE:  # It is the state of another thread, which has run on meanwhile.
            return None
        return [*first_calls, *calls] if is_own else None

    def _calls_of_thread(self, native_frames: _NativeFrames) -> list[_LoopCall]:
        """Finds the `PyThreadState` of the thread with these native frames, and returns its calls
        of the loop."""
        stack_end = native_frames.callers_sps[-1]
        cached = self._states_by_stack.get(stack_end)
        if cached and (calls := self._calls_if_own(cached, native_frames)) is not None:
            return calls
        states = list(self._thread_states())
        for state in states:
            if (calls := self._calls_if_own(state, native_frames)) is not None:
                if len(self._states_by_stack) > _MOST_THREADS:
                    self._states_by_stack.clear()
                self._states_by_stack[stack_end] = state
                return calls
        if self._minor != 9:
            return []
        # In 3.9 the main thread, which is the oldest, is known only by being none of the others.
        is_whole = len(native_frames.positions) < MAX_DEPTH // 2 or len(states) == 1
        if is_whole and self._loop_positions(native_frames):
            return list(self._loop_calls(states[-1]))
        return []
