"""Named stacks with their counts: all that is kept of a profile."""

from __future__ import annotations

import re
from typing import Literal

from msgspec import Struct

from .notes import Warnings
from .statistics import Estimate

Owner = Literal["application", "library", "libos", "pal", "host", "unknown"]
Phase = Literal["startup", "run", "load"]
Trap = Literal["", "cpuid", "rdtsc", "syscall", "other"]

GRAMINE_OWNERS = ("libos", "pal")
UNKNOWN = "[unknown]"
NOT_JOINED = "[no stack]"  # stands for events that were counted, and whose stack was lost
STANDARD = "[standard]"  # as a package: a language's runtime and its standard library
MAX_DEPTH = 512  # as in collectors/native/unwind/profile.h
TOO_DEEP = "[deeper frames]"  # the outermost frame of a stack that was cut at MAX_DEPTH


class Frame(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A place in a function. Code without a symbol is called `module+0xoffset`."""

    function: str
    module: str
    owner: Owner
    file: str = ""
    line: int = 0
    inlined: bool = False
    language: str = ""  # of an interpreter's or a JIT compiler's frame, such as `python`
    package: str = ""  # the installed one that it belongs to, or STANDARD

    @property
    def named(self) -> bool:
        return not self.function.startswith((UNKNOWN, NOT_JOINED, TOO_DEEP, f"{self.module}+0x"))


def short_name(function: str) -> str:
    """For reading: without the arguments of C++'s templates, and of Rust's and Go's generics.
    Rust's `<Type as Trait>::method` becomes `Type::method`."""
    owner, operator, sign = function.rpartition("::operator")
    if operator and "operator" not in owner:
        return short_name(f"{owner}::") + f"operator{sign}"
    if "::" not in function or "operator" in function:
        return re.sub(r"(?<=\w)\[.{12,}\]", "[...]", function)
    kept, depth = list[str](), 0
    for at, letter in enumerate(function):
        is_argument = at > 0 and function[at - 1] not in " &:("
        if letter == "<" and (depth or is_argument):
            depth += 1
            kept += "<...>" * (depth == 1)
        elif depth:
            depth -= letter == ">" and function[at - 1] != "-"
        else:
            kept.append(letter)
    return re.sub(r"^<(\S+) as \S+>(?=::)", r"\1", "".join(kept))


class Support(Struct, frozen=True, array_like=True, gc=False):
    """The stacks that were really read, where each stands for a number of events, its weight.

    These sums stay as they are when `Stack.samples` is scaled to an exact count or to more work.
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
        """Returns what a part of the run that has this share of the events rests on."""
        share = min(max(share, 1 / self.stacks), 1)
        return Support(
            stacks=self.stacks * share,
            weight=self.weight * share,
            weight_squares=self.weight_squares * share,
        )

    @property
    def effective_stacks(self) -> float:
        """Kish's effective sample size: a heavy stack and a light one are worth little over one."""
        return max(self.weight**2 / self.weight_squares, 1)

    @property
    def is_complete(self) -> bool:
        """Whether each stack stands for its own event alone."""
        return self.weight == self.stacks


class Stack(Struct, array_like=True, omit_defaults=True, gc=False):
    """Samples that share frames and circumstances."""

    frames: tuple[int, ...]  # indexes into the profile's frames, outermost first
    samples: int
    pid: int = 0
    phase: Phase = "run"
    by_trap: bool = False  # the trap caused the sample, rather than an interrupt or a fault
    trap: Trap = ""  # the trapped instruction that is being served
    syscall: int = -1  # the application's system call that is being served
    cut: bool = False  # the outermost frames could not be reached
    request_bytes: int = 0  # the lengths passed to that system call, summed over samples
    host_s: float = 0  # that the host took for these OCALLs
    file: str = ""  # that the OCALL used, or the runtime was last working on
    support: Support | None = None  # None where no stacks were chosen, and in earlier recordings


class Profile(Struct, kw_only=True):
    frames: list[Frame] = []
    stacks: list[Stack] = []
    period_s: float | None = None  # of CPU time between samples; None where a sample is an OCALL
    live: bool = False  # stacks were read from the running enclave
    build_ids: dict[str, str] = {}
    warnings: Warnings = []
    stuck: list[Stack] = []  # where the threads were, if the run had to be stopped
    root_pid: int | None = None  # where the first stack is not the first process's
    sample_s: Estimate | None = None  # the time inside that a sample stands for, if it was measured

    @property
    def first_pid(self) -> int | None:
        """Stacks are stored in the order of their first sample, which the first process takes."""
        return self.root_pid or (self.stacks[0].pid if self.stacks else None)

    @property
    def samples(self) -> int:
        return sum(stack.samples for stack in self.stacks)

    def frames_of(self, stack: Stack) -> list[Frame]:
        return [self.frames[index] for index in stack.frames]

    def lacks_callers(self, stack: Stack) -> bool:
        """Whether application frames are missing. Gramine's own threads have none to miss."""
        return stack.cut and self.frames[stack.frames[0]].owner not in GRAMINE_OWNERS


class ProfileBuilder:
    """Stores each frame and each stack once."""

    def __init__(self) -> None:
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[tuple[object, ...], tuple[int, Stack]] = {}

    def frame(self, frame: Frame) -> int:
        return self._frames.setdefault(frame, len(self._frames))

    def add(self, stack: Stack) -> int:
        """Returns its index."""
        key = (stack.frames, stack.pid, stack.phase, stack.by_trap, stack.trap, stack.syscall)
        index, known = self._stacks.setdefault(
            (*key, stack.cut, stack.file), (len(self._stacks), stack)
        )
        if known is not stack:
            known.samples += stack.samples
            known.request_bytes += stack.request_bytes
            known.host_s += stack.host_s
            if known.support and stack.support:
                known.support += stack.support
            else:
                known.support = known.support or stack.support
        return index

    def build(self) -> Profile:
        return Profile(
            frames=list(self._frames), stacks=[stack for _, stack in self._stacks.values()]
        )
