"""The stored form of a profile: call stacks with function names, and how often each occurred.

A sample is a moment of CPU time or an event, depending on the kind of profile. The events are
OCALLs, which are calls from the enclave to the host, and traps, which are instructions that fault
in an enclave and have to be emulated.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from .notes import Warnings
from .statistics import Estimate

# Whose code a frame is. Gramine consists of a library OS and a platform layer, the PAL.
Owner = Literal["application", "library", "libos", "pal", "host", "unknown"]
# The part of a run in which a sample fell. "load" is the time when a server is sent requests.
Phase = Literal["startup", "run", "load"]
# The instruction that trapped, or "" for none.
Trap = Literal["", "cpuid", "rdtsc", "syscall", "other"]

GRAMINE_OWNERS = ("libos", "pal")
UNKNOWN = "[unknown]"
NOT_JOINED = "[no stack]"  # This frame stands for events that were counted, but have no stack.
STANDARD = "[standard]"  # This package stands for a language's runtime and standard library.
MAX_DEPTH = 512  # This must equal the limit in collectors/native/unwind/profile.h.
TOO_DEEP = "[deeper frames]"  # This is the outermost frame of a stack that was cut at MAX_DEPTH.


class Frame(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A place in a function. Code without a symbol is called `module+0xoffset`."""

    function: str
    module: str  # The file name of the executable or the library.
    owner: Owner
    file: str = ""
    line: int = 0
    inlined: bool = False
    language: str = ""  # For interpreted or JIT-compiled code, its language, such as `python`.
    package: str = ""  # The installed package that the code belongs to, or STANDARD.
    packaged: bool = False  # True if it is of a program that the system's package manager owns.

    @property
    def named(self) -> bool:
        """Whether the frame has a real function name, and not a placeholder or an offset."""
        return not self.function.startswith((UNKNOWN, NOT_JOINED, TOO_DEEP, f"{self.module}+0x"))


def short_name(function: str) -> str:
    """Shortens a function's name for display.

    The arguments of C++'s templates and of Rust's and Go's generics become `...`, and Rust's
    `<Type as Trait>::method` becomes `Type::method`.
    """
    owner, operator, sign = function.rpartition("::operator")
    if operator and "operator" not in owner:
        return short_name(f"{owner}::") + f"operator{sign}"
    if "::" not in function or "operator" in function:
        return re.sub(r"(?<=\w)\[.{12,}\]", "[...]", function)
    kept = []
    depth = 0
    for index, letter in enumerate(function):
        follows_name = index > 0 and function[index - 1] not in " &:("
        if letter == "<" and (depth or follows_name):
            if depth == 0:
                kept.append("<...>")
            depth += 1
        elif depth == 0:
            kept.append(letter)
        elif letter == ">" and function[index - 1] != "-":  # An arrow, `->`, closes nothing.
            depth -= 1
    return re.sub(r"^<(\S+) as \S+>(?=::)", r"\1", "".join(kept))


class Support(Struct, frozen=True, array_like=True, gc=False):
    """The statistical support of a count: the stacks that were really read to estimate it.

    When events are frequent, only some of their stacks are read. Each of those then stands for a
    number of events, which is its weight. This holds their number, and the sums of their weights
    and squared weights. The sums stay as they are when `Stack.samples` is scaled to an exact count
    or to more work.
    """

    stacks: float
    weight: float
    weight_squares: float

    def __add__(self, other: Support) -> Support:
        return Support(
            stacks=self.stacks + other.stacks,
            weight=self.weight + other.weight,
            weight_squares=self.weight_squares + other.weight_squares,
        )

    def part(self, share: float) -> Support:
        """Returns the support of a part of the run that has the given share of the events."""
        share = min(max(share, 1 / self.stacks), 1)
        return Support(
            stacks=self.stacks * share,
            weight=self.weight * share,
            weight_squares=self.weight_squares * share,
        )

    @property
    def effective_stacks(self) -> float:
        """Kish's effective sample size, which is below `stacks` if the weights are unequal."""
        return max(self.weight**2 / self.weight_squares, 1)

    @property
    def is_complete(self) -> bool:
        """Whether each stack stands for its own event alone."""
        return self.weight == self.stacks


class Stack(Struct, array_like=True, omit_defaults=True, gc=False):
    """A group of samples that have the same frames and the same circumstances."""

    frames: tuple[int, ...]  # Indexes into `Profile.frames`, with the outermost frame first.
    samples: int
    pid: int = 0
    phase: Phase = "run"
    by_trap: bool = False  # True if a trap caused the sample, and not an interrupt or a page fault.
    trap: Trap = ""  # The trapped instruction that the runtime is emulating.
    syscall: int = -1  # The number of the application's system call that is being served, or -1.
    cut: bool = False  # True if unwinding did not reach the outermost frames.
    request_bytes: int = 0  # The lengths that were passed to the system call, over all samples.
    host_s: float = 0  # The time that the host took for these OCALLs.
    file: str = ""  # The file that the OCALL used, or that the runtime last worked on.
    support: Support | None = None  # None if the samples are unweighted, as in older recordings.


def effective_share(stacks: Iterable[Stack]) -> float:
    """Returns the share of these stacks' samples that counts as evidence of its own.

    It is 1 if each sample had a stack read for it, and small if a few stacks stand for them all.
    """
    samples = 0
    squares = 0.0
    for stack in stacks:
        samples += stack.samples
        mean_weight = stack.samples / stack.support.effective_stacks if stack.support else 1
        squares += stack.samples * mean_weight
    return min(samples / squares, 1) if squares else 1


class Profile(Struct, kw_only=True):
    """The stacks of one run, and the table of frames to which they refer."""

    frames: list[Frame] = []
    stacks: list[Stack] = []
    period_s: float | None = None  # The CPU time between samples, or None if a sample is an event.
    live: bool = (
        False  # True if the stacks were read from the running enclave, and not from a file.
    )
    build_ids: dict[str, str] = {}
    warnings: Warnings = []
    stuck: list[Stack] = []  # The stack of each thread at the end, if the run had to be stopped.
    root_pid: int | None = None  # The first process, in case the first stack is not one of its own.
    # The time inside the enclave that one sample stands for, if that was measured.
    sample_s: Estimate | None = None

    @property
    def first_pid(self) -> int | None:
        """The pid of the run's first process."""
        if self.root_pid:
            return self.root_pid
        # Stacks are stored in the order of their first sample, which the first process takes.
        return self.stacks[0].pid if self.stacks else None

    @property
    def samples(self) -> int:
        return sum(stack.samples for stack in self.stacks)

    def frames_of(self, stack: Stack) -> list[Frame]:
        return [self.frames[index] for index in stack.frames]

    def lacks_callers(self, stack: Stack) -> bool:
        """Whether application frames are missing. Gramine's own threads have none to miss."""
        return stack.cut and self.frames[stack.frames[0]].owner not in GRAMINE_OWNERS


class ProfileBuilder:
    """Builds a `Profile` in which each frame and each stack is stored only once."""

    def __init__(self) -> None:
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[tuple[object, ...], tuple[int, Stack]] = {}

    def frame(self, frame: Frame) -> int:
        """Adds a frame if it is new, and returns its index."""
        return self._frames.setdefault(frame, len(self._frames))

    def add(self, stack: Stack) -> int:
        """Adds a stack, or merges its counts into an equal one, and returns the index."""
        key = (
            stack.frames,
            stack.pid,
            stack.phase,
            stack.by_trap,
            stack.trap,
            stack.syscall,
            stack.cut,
            stack.file,
        )
        index, stored = self._stacks.setdefault(key, (len(self._stacks), stack))
        if stored is not stack:
            stored.samples += stack.samples
            stored.request_bytes += stack.request_bytes
            stored.host_s += stack.host_s
            if stored.support and stack.support:
                stored.support += stack.support
            else:
                stored.support = stored.support or stack.support
        return index

    def build(self) -> Profile:
        return Profile(
            frames=list(self._frames), stacks=[stack for _, stack in self._stacks.values()]
        )
