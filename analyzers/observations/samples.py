"""A profile's stacks, with the questions that causes ask of them."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import attrgetter, or_

from ...core.stacks import GRAMINE_OWNERS, STANDARD, Frame, Profile, Stack
from .processes import first_pid
from .tags import Symbols, Tag

SYS_MMAP, SYS_MUNMAP = 9, 11

_C_RUNTIME = ("libc.so", "libc-", "ld-", "libpthread", "libm.so", "libstdc++", "libgcc_s", "[vdso")
_SYSTEM_HEADERS = ("/usr/include/", "/usr/lib/gcc/", "/usr/lib/llvm", "/rustc/")
_RUST_LIBRARY = ("library/std/", "library/core/", "library/alloc/")
_GO_LIBRARY = re.compile(r"(runtime|syscall|internal|os|io|bufio|fmt|log|net|time|sync)[./]")


def is_go_library(frame: Frame) -> bool:
    if frame.language:
        return (frame.language, frame.package) == ("go", STANDARD)
    return frame.file.endswith((".go", ".s")) and bool(_GO_LIBRARY.match(frame.function))


def is_python_interpreter(module: str) -> bool:
    """The interpreter's functions do not tell which line of Python they run."""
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
    """What is known of each frame of a profile, worked out once for all of its stacks."""

    def __init__(self, profile: Profile, symbols: Symbols) -> None:
        self.profile, frames = profile, profile.frames
        self.tags = list(map(symbols.tags, frames))
        self.ocalls = list(map(symbols.ocall, frames))
        self.blamable = list(map(_may_be_blamed, frames))
        # Rust and Go link their standard libraries into the program.
        self.own = [
            blamable and not (frame.file.startswith(_RUST_LIBRARY) or is_go_library(frame))
            for frame, blamable in zip(frames, self.blamable, strict=True)
        ]
        self.syscalls = [
            None if blamable else symbols.syscall(frame)
            for frame, blamable in zip(frames, self.blamable, strict=True)
        ]
        self._named = [frame.named for frame in frames]
        # These take the blame whoever called them.
        self._alone = [
            (frame, None) if frame.owner == "application" and frame.file and frame.named else None
            for frame in frames
        ]
        self._is_marked = [any(marks) for marks in zip(self.tags, self.ocalls, strict=True)]
        self._marks: dict[tuple[int, ...], tuple[int, str | None]] = {}

    def marks(self, stack: Stack) -> tuple[int, str | None]:
        """Its tags, and its innermost OCALL. Few frames have either, so many stacks are alike."""
        marked = tuple(filter(self._is_marked.__getitem__, stack.frames))
        if marked not in self._marks:
            tags = reduce(or_, map(self.tags.__getitem__, marked), 0)
            ocall = next(filter(None, map(self.ocalls.__getitem__, reversed(marked))), None)
            self._marks[marked] = tags, ocall
        return self._marks[marked]

    def blame(self, stack: Stack) -> tuple[Frame, Frame | None] | None:
        """The innermost function that is neither the runtime's nor the C library's, and if that is
        a library's, the application's function that called it."""
        nearest = next(filter(self.own.__getitem__, reversed(stack.frames)), None)
        if nearest is not None and (alone := self._alone[nearest]):
            return alone
        eligible = self.blamable if nearest is None else self.own
        if not (indexes := list(filter(eligible.__getitem__, reversed(stack.frames)))):
            return None
        frames = self.profile.frames
        inner = frames[indexes[0]]
        named = list(map(frames.__getitem__, filter(self._named.__getitem__, indexes)))
        beside = [frame for frame in named if frame.module == inner.module] or [inner]
        # In a static program, only the missing lines tell the C library from the rest.
        culprit = next(filter(attrgetter("file"), beside), beside[0])
        if culprit.owner != "library":
            return culprit, None
        callers = (frame for frame in named if frame.owner == "application")
        return culprit, next(
            (f for f in callers if f.language or not is_python_interpreter(f.module)), None
        )


class Samples:
    """The samples of one stack. Causes look at its ancestors: leaves are shared by many."""

    def __init__(
        self, known: Frames, stack: Stack, in_child: bool = False, index: int = -1
    ) -> None:
        profile, indexes = known.profile, stack.frames
        self._known, self.stack, self.count, self.in_child = known, stack, stack.samples, in_child
        self.index = index  # among the stacks of the profile as it is stored
        self.at_once: float | None = None  # the threads that ran at those times, by the timeline
        self.is_ocall = profile.period_s is None  # each sample is an OCALL, rather than time
        # The kind of OCALL that is being made is a word such as `pwrite`.
        self.tags, self.ocall = known.marks(stack)
        self.blamed = known.blame(stack)
        self.in_runtime = profile.frames[indexes[-1]].owner in GRAMINE_OWNERS
        self.in_handler = stack.by_trap or self.has(Tag.HANDLER)
        # On the way out of the enclave or back, which an OCALL's unit cost already covers.
        self.crossing = bool(self.is_ocall or self.ocall or known.tags[indexes[-1]] & Tag.CROSSING)

    def has(self, tags: int) -> bool:
        """Any of them."""
        return bool(self.tags & tags)

    def innermost_is(self, tags: int) -> bool:
        return bool(self._known.tags[self.stack.frames[-1]] & tags)

    @property
    def frames(self) -> list[Frame]:
        return self._known.profile.frames_of(self.stack)

    @property
    def leaf(self) -> Frame:
        return self._known.profile.frames[self.stack.frames[-1]]

    @property
    def users_frames(self) -> list[Frame]:
        """Outermost first."""
        frames = (self._known.profile.frames[n] for n in self.stack.frames if self._known.own[n])
        return [frame for frame in frames if frame.owner == "application"]

    def outwards(self) -> Iterator[Frame]:
        """From the leaf, for a search that ends early."""
        return map(self._known.profile.frames.__getitem__, reversed(self.stack.frames))

    def under(self, name: str) -> bool:
        return name in map(attrgetter("function"), self.outwards())

    @property
    def lacks_callers(self) -> bool:
        return self._known.profile.lacks_callers(self.stack)

    @property
    def syscall(self) -> str | None:
        """The one that the runtime is serving."""
        return next(filter(None, map(self._known.syscalls.__getitem__, self.stack.frames)), None)

    @property
    def loads_code(self) -> bool:
        # Without the application's stack, the wrapper still shows that the linker made the call.
        outermost = self._known.profile.frames[self.stack.frames[0]]
        by_linker = outermost.module.startswith("ld-")
        return self.has(Tag.LOADING | Tag.LANGUAGE_STARTING) or by_linker or self.in_python_import

    @property
    def is_starting(self) -> bool:
        return self.stack.phase == "startup" or (self.stack.phase == "run" and self.loads_code)

    @property
    def changeable(self) -> Frame | None:
        """The function in which the user can do something about it."""
        if not self.blamed:
            return None
        culprit, caller = self.blamed
        return caller if culprit.owner == "library" else culprit

    @property
    def in_python_import(self) -> bool:
        """A distribution's Python has its import in a cold part, which has no symbol. It is what
        stands between the interpreter's loop and the call of importlib."""
        if not self.has(Tag.IMPORTING | Tag.CALLING_IMPORTLIB):
            return False
        frames = self.frames
        return self.has(Tag.IMPORTING) or any(
            (caller.function, between.named, callee.function)
            == ("_PyEval_EvalFrameDefault", False, "PyObject_CallMethodObjArgs")
            for caller, between, callee in zip(frames, frames[1:], frames[2:], strict=False)
        )

    @property
    def mean_request_bytes(self) -> float:
        return self.stack.request_bytes / self.count

    @property
    def copies_request(self) -> bool:
        """Whether this OCALL carries all the bytes that the application asked for. A read from a
        stream usually gets fewer, and a trusted or encrypted file is moved in pieces."""
        return (self.has(Tag.WHOLE_REQUEST) or self.ocall == "send") and not self.has(Tag.IN_PIECES)


def read(
    profile: Profile | None, symbols: Symbols, indexes: Iterable[int] | None = None
) -> list[Samples]:
    if not profile:
        return []
    known, first = Frames(profile, symbols), first_pid(profile)
    return [
        Samples(known, stack, stack.pid != first, n)
        for stack, n in zip(profile.stacks, indexes or itertools.count(), strict=False)
    ]


def count(rows: Iterable[Samples]) -> int:
    return sum(row.count for row in rows)


def distinct_frames(rows: Iterable[Samples]) -> set[Frame]:
    used: dict[Frames, set[int]] = defaultdict(set)
    for row in rows:
        used[row._known].update(row.stack.frames)
    return {known.profile.frames[index] for known, indexes in used.items() for index in indexes}
