"""Profiles as the weighted paths that a flame graph draws."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..core.costs import SDK
from ..core.errors import SgxprofError
from ..core.facts import EvidenceKind
from ..core.recording import Recording
from ..core.stacks import GRAMINE_OWNERS, MAX_DEPTH, TOO_DEEP, Frame, Profile, Stack
from ..core.units import counted
from .observations import samples
from .observations.tags import Symbols
from .runtimes.span import Span

# Besides the pass `stacks`, these passes of `record` give a profile of each kind.
_SPECIAL_PASSES: dict[EvidenceKind, tuple[str, ...]] = {
    "time": ("aex",),
    "calls": ("ocall_inner", "no_tsc"),
    "call_kinds": ("ocall_outer",),
    "native_time": ("native_profile",),
    "hotspots": ("vtune",),
}
# The evidence that can serve each view, the best first.
KINDS: dict[str, tuple[EvidenceKind, ...]] = {
    "time": ("time", "hotspots", "native_time"),
    "ocalls": ("calls", "call_kinds"),
    "traps": ("traps", "time"),
    "waits": ("calls",),
}
TITLES = {"time": "Time", "ocalls": "OCALLs", "traps": "Trapped instructions", "waits": "Waits"}
CALLERS_MISSING = "[callers not captured]"


@dataclass(frozen=True)
class Style:
    inverted: bool = False
    without_startup: bool = False
    whole_run: bool = False  # of a server, rather than its load alone
    by_process: bool = False
    with_lines: bool = False


@dataclass
class Graph:
    title: str
    unit: str  # "samples", "OCALLs" or "µs"
    frames: list[Frame] = field(default_factory=list)
    paths: dict[tuple[int, ...], float] = field(default_factory=dict)  # outermost frame first
    notes: list[str] = field(default_factory=list)
    inverted: bool = False
    before: dict[tuple[int, ...], float] | None = None  # in a differential graph


def _what_it_needs(recording: Recording, view: str, pass_name: str) -> str:
    facts = recording.facts
    if facts.runtime == SDK and view == "traps":
        return "Traps raise no signal in Intel's SDK, so none is seen."
    if facts.runtime == SDK and recording.runs_of(pass_name):
        return "No sample fell in a debug enclave. Give the program more work, or the debug flag."
    if facts.runtime == SDK:
        return "Record again, with the stacks pass."
    if facts.runtime in ("occlum", "sgx"):
        return "sgxprof sees this runtime only from the host."
    return f"It needs the {pass_name} pass of `sgxprof record -- gramine-sgx APP`."


def choose(span: Span, view: str) -> tuple[EvidenceKind, Profile]:
    recording = span.recording
    in_enclave = recording.facts.runtime == "gramine-sgx"
    kinds = [kind for kind in KINDS[view] if not (in_enclave and kind == "native_time")]
    for kind in kinds:
        if profile := span.profile(kind):
            return kind, profile
    usable = ["stacks"] if recording.facts.runtime in ("gramine-sgx", SDK) else []
    usable += [name for kind in kinds for name in _SPECIAL_PASSES.get(kind, ())]
    skipped = next((skip for skip in recording.facts.skipped if skip.pass_name in usable), None)
    why = (
        f"The {skipped.pass_name} pass was left out: {skipped.reason}. {skipped.remedy}"
        if skipped
        else _what_it_needs(recording, view, usable[0])
    )
    raise SgxprofError(f"There are no stacks for the {view} view. {why}")


def why_callers_are_missing(profile: Profile) -> list[str]:
    """A note for each reason."""
    otherwise = (
        "no unwind information leads further."
        if profile.live
        else "Gramine's file holds 8 KiB of stack, and in a system call none of the program's."
    )
    too_deep = f"only the innermost {MAX_DEPTH} frames of a stack are kept."
    reasons: Counter[str] = Counter()
    for stack in filter(profile.lacks_callers, profile.stacks):
        outermost = profile.frames[stack.frames[0]].function
        reasons[too_deep if outermost == TOO_DEEP else otherwise] += stack.samples
    return [
        f"{counted(cut, 'sample')} of {profile.samples:,} under {CALLERS_MISSING}: {reason}"
        for reason, cut in reasons.most_common()
    ]


class Folder:
    """Folds profiles into one set of frames, so that two of them can be compared."""

    def __init__(self, view: str, style: Style) -> None:
        self._view, self._style = view, style
        self._ids: dict[Frame, int] = {}

    @property
    def frames(self) -> list[Frame]:
        return list(self._ids)

    def _id(self, frame: Frame) -> int:
        if self._style.with_lines:
            frame = Frame(frame.function, frame.module, frame.owner, frame.file, frame.line)
        else:
            frame = Frame(frame.function, frame.module, frame.owner)
        return self._ids.setdefault(frame, len(self._ids))

    def _label(self, text: str) -> int:
        return self._id(Frame(text, "", "unknown"))

    def fold(
        self, profile: Profile, weights: Sequence[float] | None = None
    ) -> dict[tuple[int, ...], float]:
        ids = [self._id(frame) for frame in profile.frames]
        order = {pid: n for n, pid in enumerate(dict.fromkeys(s.pid for s in profile.stacks), 1)}
        paths: dict[tuple[int, ...], float] = {}
        for number, stack in self._selected(profile):
            path = self._shape(profile, stack, tuple(map(ids.__getitem__, stack.frames)))
            if self._style.inverted:
                path = path[::-1]
            if self._style.by_process:
                path = (self._label(f"process {order[stack.pid]}"), *path)
            if weight := weights[number] if weights else stack.samples:
                paths[path] = paths.get(path, 0) + weight
        return paths

    def _selected(self, profile: Profile) -> Iterator[tuple[int, Stack]]:
        load_only = not self._style.whole_run and any(s.phase == "load" for s in profile.stacks)
        rows = samples.read(profile, Symbols()) if self._style.without_startup else []
        for number, stack in enumerate(profile.stacks):
            if load_only and stack.phase != "load":
                continue
            if rows and rows[number].is_starting:
                continue
            if stack.by_trap or self._view != "traps":
                yield number, stack

    def _shape(self, profile: Profile, stack: Stack, path: tuple[int, ...]) -> tuple[int, ...]:
        if profile.lacks_callers(stack):
            path = (self._label(CALLERS_MISSING), *path)
        if not stack.by_trap:
            return path
        kind = (stack.trap or "other").upper().replace("OTHER", "other trap")
        # The sample shows the handler's first byte, which has nothing to do with the cost.
        if len(path) > 1 and profile.frames[stack.frames[-1]].owner in GRAMINE_OWNERS:
            path = path[:-1]
        if self._view == "traps":
            return (self._label(kind), *path)
        return (*path, self._label(f"[{kind}]"))
