"""Wraps each call stack of a profile in an object that says what the stack was doing.

A profile's samples are taken either at timer ticks, so that they measure time, or at OCALLs, the
calls out of the enclave. Elsewhere a `Samples` is often called a row, as in a table of stacks.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter

from ...core.stacks import GRAMINE_OWNERS, Frame, Profile, Stack
from ...core.trace import TracedCall
from .frames import Frames, is_go_library, is_python_interpreter
from .processes import first_pid
from .tags import Symbols, Tag

__all__ = [
    "Frames",
    "Samples",
    "count",
    "distinct_frames",
    "is_go_library",
    "is_python_interpreter",
    "read",
]


class Samples:
    """All the samples that share one call stack.

    Most questions are about any frame of the stack, since a leaf such as `memset` serves many ends.
    """

    def __init__(
        self, frames: Frames, stack: Stack, in_child: bool = False, index: int = -1
    ) -> None:
        profile = frames.profile
        leaf_index = stack.frames[-1]
        self._frames = frames
        self.stack = stack
        self.count = stack.samples
        # Whether the stack is that of a forked process.
        self.in_child = in_child
        # The stack's position in the profile as it is stored.
        self.index = index
        # In a forecast from a native run's trace, the system call that the stack made.
        self.traced: TracedCall | None = None
        # The mean number of threads that ran when the samples were taken, if a timeline shows it.
        self.at_once: float | None = None
        # Whether each sample is an OCALL, rather than a timer tick.
        self.is_ocall = profile.period_s is None
        # The bits of `Tag` of all its frames, and the OCALL that it is making, such as "pwrite".
        self.tags, self.ocall = frames.tags_and_ocall(stack)
        # The function to blame and, if that is a library's, the application's that called it.
        self.blamed = frames.blame(stack)
        # Whether the leaf is code of the enclave's runtime.
        self.in_runtime = profile.frames[leaf_index].owner in GRAMINE_OWNERS
        # Whether the runtime is handling a trap, an instruction that an enclave cannot execute.
        self.in_handler = stack.by_trap or self.has(Tag.HANDLER)
        # Whether it is on the way out of the enclave or back, which an OCALL's unit cost covers.
        self.crossing = bool(self.is_ocall or self.ocall or frames.tags[leaf_index] & Tag.CROSSING)

    def has(self, tags: int) -> bool:
        """Tell whether any frame has any of these tags."""
        return bool(self.tags & tags)

    def innermost_is(self, tags: int) -> bool:
        """Tell whether the leaf has any of these tags."""
        return bool(self._frames.tags[self.stack.frames[-1]] & tags)

    @property
    def frames(self) -> list[Frame]:
        """All the frames, outermost first."""
        return self._frames.profile.frames_of(self.stack)

    @property
    def leaf(self) -> Frame:
        return self._frames.profile.frames[self.stack.frames[-1]]

    @property
    def users_frames(self) -> list[Frame]:
        """The frames of the application's own code, without any library's, outermost first."""
        return [frame for frame in self.blamable_frames if frame.owner == "application"]

    @property
    def blamable_frames(self) -> list[Frame]:
        """The frames of the application and its libraries but for the standard ones, outermost first."""
        indexes = filter(self._frames.is_user_code.__getitem__, self.stack.frames)
        return [self._frames.profile.frames[index] for index in indexes]

    def outwards(self) -> Iterator[Frame]:
        """Yield the frames from the leaf outwards, for a search that may end early."""
        return map(self._frames.profile.frames.__getitem__, reversed(self.stack.frames))

    def under(self, name: str) -> bool:
        """Tell whether the function of this name is in the stack."""
        return name in map(attrgetter("function"), self.outwards())

    @property
    def lacks_callers(self) -> bool:
        """Whether the unwinder stopped before it reached the application's outermost frames."""
        return self._frames.profile.lacks_callers(self.stack)

    @property
    def syscall(self) -> str | None:
        """The name of the system call that the runtime is serving, if any."""
        return next(filter(None, map(self._frames.syscalls.__getitem__, self.stack.frames)), None)

    @property
    def loads_code(self) -> bool:
        """Whether the dynamic linker, an import or a language's start-up is loading code."""
        # Without the application's stack, the outermost frame still shows that the linker called.
        outermost = self._frames.profile.frames[self.stack.frames[0]]
        by_linker = outermost.module.startswith("ld-")
        return self.has(Tag.LOADING | Tag.LANGUAGE_STARTING) or by_linker or self.in_python_import

    @property
    def is_starting(self) -> bool:
        """Whether it counts as start-up, as loading code does unless a server is under load."""
        return self.stack.phase == "startup" or (self.stack.phase == "run" and self.loads_code)

    @property
    def changeable(self) -> Frame | None:
        """The application's function in which the user can do something about these samples."""
        if not self.blamed:
            return None
        culprit, caller = self.blamed
        return caller if culprit.owner == "library" else culprit

    @property
    def in_python_import(self) -> bool:
        """Whether Python is importing a module."""
        if self.has(Tag.IMPORTING):
            return True
        if not self.has(Tag.CALLING_IMPORTLIB):
            return False
        # In a distribution's Python, the import function is in a cold section and has no symbol. It
        # is recognised as the nameless frame between the interpreter's loop and the call of importlib.
        frames = self.frames
        return any(
            caller.function == "_PyEval_EvalFrameDefault"
            and not between.named
            and callee.function == "PyObject_CallMethodObjArgs"
            for caller, between, callee in zip(frames, frames[1:], frames[2:], strict=False)
        )

    @property
    def mean_request_bytes(self) -> float:
        """The mean length that the application passed to the system call that is being served."""
        return self.stack.request_bytes / self.count

    @property
    def copies_request(self) -> bool:
        """Whether this OCALL carries all the bytes that the application asked for.

        A read from a stream usually gets fewer, and a trusted or encrypted file is moved in pieces.
        """
        return (self.has(Tag.WHOLE_REQUEST) or self.ocall == "send") and not self.has(Tag.IN_PIECES)


def read(
    profile: Profile | None, symbols: Symbols, indexes: Iterable[int] | None = None
) -> list[Samples]:
    """Return a `Samples` for each stack of the profile.

    If the profile is a selection from a stored one, `indexes` has its stacks' positions in that.
    """
    if not profile:
        return []
    frames = Frames(profile, symbols)
    root_pid = first_pid(profile)
    return [
        Samples(frames, stack, in_child=stack.pid != root_pid, index=index)
        for stack, index in zip(profile.stacks, indexes or itertools.count(), strict=False)
    ]


def count(rows: Iterable[Samples]) -> int:
    """Return the number of samples in all these stacks."""
    return sum(row.count for row in rows)


def distinct_frames(rows: Iterable[Samples]) -> set[Frame]:
    """Return every frame that occurs in these stacks, which may be of several profiles."""
    indexes_by_profile: dict[Frames, set[int]] = defaultdict(set)
    for row in rows:
        indexes_by_profile[row._frames].update(row.stack.frames)
    return {
        frames.profile.frames[index]
        for frames, indexes in indexes_by_profile.items()
        for index in indexes
    }
