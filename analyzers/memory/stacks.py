"""Finds the functions that are to blame for the stacks of a memory profile."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import asdict

from ...core.memory import MemoryProfile
from ...core.stacks import Frame, Profile, Stack
from ..budget.culprits import at_frame, grouping_key
from ..observations.frames import Frames
from ..observations.tags import Symbols
from ..result import MemoryCulprit
from . import allocators

# A stack is a tuple of indexes into the profile's frames, with the outermost frame first.
Indexes = tuple[int, ...]

_MOST_CULPRITS = 10
_SMALLEST_SHARE = 0.01


class _Blame(NamedTuple):
    frame: Frame
    # If the frame is a library's, this is the application's frame that called it.
    caller: Frame | None = None
    # This names the library, or else the wrapper of malloc, through which the frame asked.
    through: str | None = None

    @property
    def key(self) -> tuple[str, str]:
        return grouping_key(self.frame, self.caller)


class Stacks:
    """The stacks of one memory profile."""

    def __init__(self, profile: MemoryProfile) -> None:
        self._frames = profile.frames
        self._classified = Frames(Profile(frames=profile.frames), Symbols())

    def frames(self, stack: Indexes) -> list[Frame]:
        return [self._frames[index] for index in stack]

    def _blame(self, stack: Indexes) -> _Blame | None:
        found = self._classified.blame(Stack(frames=stack, samples=1))
        if not found:
            return None
        frame, caller = found
        wrapper = None
        while allocators.is_wrapper(frame):
            stack = self._callers_of(frame, stack)
            found = self._classified.blame(Stack(frames=stack, samples=1))
            if not found:
                break
            wrapper = frame.function if frame.named else frame.module
            frame, caller = found
        # A library allocates what it is asked for, and it is the user's function that keeps it.
        if caller and caller.file and not caller.packaged:
            return _Blame(frame=caller, through=frame.package or frame.module)
        return _Blame(frame=frame, caller=caller, through=wrapper)

    def _callers_of(self, frame: Frame, stack: Indexes) -> Indexes:
        depth = max(depth for depth, index in enumerate(stack) if self._frames[index] == frame)
        return stack[:depth]

    def culprit_key(self, stack: Indexes) -> tuple[str, str] | None:
        """Returns a value that is equal for the stacks of one culprit, or None if there is none."""
        blame = self._blame(stack)
        return blame.key if blame else None

    def culprits(
        self, sizes: Iterable[tuple[Indexes, int]], total_bytes: int
    ) -> list[MemoryCulprit]:
        """Returns the functions that asked for most of these bytes, each at its largest line."""
        by_function: dict[tuple[str, str], Counter[_Blame]] = defaultdict(Counter)
        for stack, size_bytes in sizes:
            if blame := self._blame(stack):
                by_function[blame.key][blame] += size_bytes

        culprits = []
        for bytes_by_line in by_function.values():
            share = bytes_by_line.total() / total_bytes if total_bytes else 1
            if share < _SMALLEST_SHARE:
                continue
            (frame, caller, through), _ = bytes_by_line.most_common(1)[0]
            fields = asdict(at_frame(frame, caller=caller, share=share))
            culprits.append(MemoryCulprit(**fields, bytes=bytes_by_line.total(), through=through))
        return sorted(culprits, key=lambda culprit: -culprit.bytes)[:_MOST_CULPRITS]
