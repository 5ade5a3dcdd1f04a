"""Classifies the frames of a profile, and picks the function in each call stack that is to blame.

The blame for a stack goes to code that the user can change, so never to the enclave's runtime or to
the C library. A profile stores each frame once, and a stack lists its frames' indexes, outermost
first. The loops here use `map` and `filter` because they run for every frame of every stack.
"""

from __future__ import annotations

import re
from functools import reduce
from operator import or_

from ...core.stacks import STANDARD, Frame, Profile, Stack
from .tags import Symbols

_C_RUNTIME = ("libc.so", "libc-", "ld-", "libpthread", "libm.so", "libstdc++", "libgcc_s", "[vdso")
_SYSTEM_HEADERS = ("/usr/include/", "/usr/lib/gcc/", "/usr/lib/llvm", "/rustc/")
_RUST_LIBRARY = ("library/std/", "library/core/", "library/alloc/")
_GO_LIBRARY = re.compile(r"(runtime|syscall|internal|os|io|bufio|fmt|log|net|time|sync)[./]")


def is_go_library(frame: Frame) -> bool:
    """Tell whether the frame is in Go's runtime or standard library."""
    if frame.language:
        return frame.language == "go" and frame.package == STANDARD
    return frame.file.endswith((".go", ".s")) and bool(_GO_LIBRARY.match(frame.function))


def is_python_interpreter(module: str) -> bool:
    """Tell whether the binary is Python's own, whose functions do not show which line it runs."""
    return module.startswith(("python", "libpython"))


def _may_be_blamed(frame: Frame) -> bool:
    return (
        frame.owner in ("application", "library")
        and (bool(frame.language) or not frame.module.startswith(_C_RUNTIME))
        and not frame.file.startswith(_SYSTEM_HEADERS)
        and frame.function != "_start"
        and frame.package != STANDARD
    )


class Frames:
    """What each frame of a profile is, worked out once for all of its stacks.

    Each list has one entry for each of the profile's frames.
    """

    def __init__(self, profile: Profile, symbols: Symbols) -> None:
        frames = profile.frames
        self.profile = profile
        # The bits of `Tag` that say what the function does.
        self.tags = [symbols.tags(frame) for frame in frames]
        # The call out of the enclave (OCALL) that the function makes, if any.
        self._ocalls = [symbols.ocall(frame) for frame in frames]
        self._may_be_blamed = [_may_be_blamed(frame) for frame in frames]
        # Rust and Go link their standard libraries into the program. Those are blamed only where a
        # stack has no code of the user's.
        self.is_user_code = [
            may_be_blamed and not (frame.file.startswith(_RUST_LIBRARY) or is_go_library(frame))
            for frame, may_be_blamed in zip(frames, self._may_be_blamed, strict=True)
        ]
        # The system call that the function serves, if it is the runtime's and serves one.
        self.syscalls = [
            None if may_be_blamed else symbols.syscall(frame)
            for frame, may_be_blamed in zip(frames, self._may_be_blamed, strict=True)
        ]
        self._is_named = [frame.named for frame in frames]
        # An application's function with a source line takes the blame whoever called it, so the
        # result of `blame` for it is made once.
        self._ready_blame = [
            (frame, None) if frame.owner == "application" and frame.file and frame.named else None
            for frame in frames
        ]
        self._has_tag_or_ocall = [
            bool(tags or ocall) for tags, ocall in zip(self.tags, self._ocalls, strict=True)
        ]
        self._tags_and_ocall_cache: dict[tuple[int, ...], tuple[int, str | None]] = {}

    def tags_and_ocall(self, stack: Stack) -> tuple[int, str | None]:
        """Return the tags of all the stack's frames together, and its innermost OCALL."""
        # Few frames have either, so many stacks share an entry in the cache.
        indexes = tuple(filter(self._has_tag_or_ocall.__getitem__, stack.frames))
        if indexes not in self._tags_and_ocall_cache:
            tags = reduce(or_, map(self.tags.__getitem__, indexes), 0)
            ocall = next(filter(None, map(self._ocalls.__getitem__, reversed(indexes))), None)
            self._tags_and_ocall_cache[indexes] = (tags, ocall)
        return self._tags_and_ocall_cache[indexes]

    def blame(self, stack: Stack) -> tuple[Frame, Frame | None] | None:
        """Return the innermost function that may be blamed, or None if the stack has none.

        If that function is a library's, the second item is the application's function that called it.
        """
        user_index = next(filter(self.is_user_code.__getitem__, reversed(stack.frames)), None)
        if user_index is not None and (blame := self._ready_blame[user_index]):
            return blame
        is_eligible = self._may_be_blamed if user_index is None else self.is_user_code
        indexes = list(filter(is_eligible.__getitem__, reversed(stack.frames)))
        if not indexes:
            return None
        frames = self.profile.frames
        innermost = frames[indexes[0]]
        named = list(map(frames.__getitem__, filter(self._is_named.__getitem__, indexes)))
        in_same_binary = [frame for frame in named if frame.module == innermost.module]
        candidates = in_same_binary or [innermost]
        # In a static program, only the missing lines tell the C library from the rest.
        culprit = next((frame for frame in candidates if frame.file), candidates[0])
        if culprit.owner != "library":
            return culprit, None
        for frame in named:
            is_interpreter = not frame.language and is_python_interpreter(frame.module)
            if frame.owner == "application" and not is_interpreter:
                return culprit, frame
        return culprit, None
