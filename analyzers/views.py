"""Turns a profile's stacks into the weighted paths that a flame graph draws.

A view is what a graph's widths measure: the time inside the enclave, the OCALLs (calls from the
enclave to the host), the traps (instructions that an enclave may not execute), or the waits. A path
is a stack as a tuple of indexes into the graph's frames.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..core.facts import EvidenceKind
from ..core.stacks import GRAMINE_OWNERS, MAX_DEPTH, TOO_DEEP, Frame, Profile, Stack
from ..core.units import counted
from .observations import samples
from .observations.tags import Symbols

# The kinds of profile from which each view can be drawn, with the best first.
KINDS: dict[str, tuple[EvidenceKind, ...]] = {
    "time": ("time", "hotspots", "native_time"),
    "ocalls": ("calls", "call_kinds"),
    "traps": ("traps", "time"),
    "waits": ("calls",),
}
TITLES = {"time": "Time", "ocalls": "OCALLs", "traps": "Trapped instructions", "waits": "Waits"}
# The view of memory is drawn from a memory profile, which few recordings have.
ALL_TITLES = TITLES | {"memory": "Memory"}
CALLERS_MISSING = "[callers not captured]"


@dataclass(frozen=True)
class Style:
    """The user's choices for a graph."""

    inverted: bool = False
    without_startup: bool = False
    # Whether to draw all of a server's run, and not only its load.
    whole_run: bool = False
    by_process: bool = False
    with_lines: bool = False


@dataclass(frozen=True, kw_only=True)
class CpuSampling:
    """When a graph's samples were taken, and how much CPU time each stands for."""

    start_ns: int  # This counts from the Unix epoch.
    duration_ns: int
    period_ns: int


@dataclass
class Graph:
    """All that is needed to draw one flame graph."""

    title: str
    # The unit of the weights is "samples", "OCALLs", "µs" or "bytes".
    unit: str
    frames: list[Frame] = field(default_factory=list)
    # Each path begins with its outermost frame, unless the graph is inverted.
    paths: dict[tuple[int, ...], float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    inverted: bool = False
    # A profile that `serve` takes also says when it was taken.
    sampling: CpuSampling | None = None
    # A differential graph also has the paths of an earlier recording.
    before: dict[tuple[int, ...], float] | None = None
    # The name of a frame's source file, by the frame's index, lets a search find it.
    source_files: dict[int, str] = field(default_factory=dict)
    # The HTML report can show a part of the run. For that it needs the paths in each slice of time,
    # what to say for each phase if it has no paths, and the notes that hold only for the whole run.
    paths_by_slice: list[dict[tuple[int, ...], float]] = field(default_factory=list)
    why_empty_by_phase: list[str] = field(default_factory=list)
    whole_run_notes: list[str] = field(default_factory=list)


def why_callers_are_missing(profile: Profile) -> list[str]:
    """Return a note for each reason why stacks of the profile lack their outer frames."""
    too_deep = f"only the innermost {MAX_DEPTH} frames of a stack are kept."
    if profile.live:
        otherwise = "no unwind information leads further."
    else:
        otherwise = (
            "Gramine's file holds 8 KiB of stack, and in a system call none of the program's."
        )
    samples_by_reason: Counter[str] = Counter()
    for stack in filter(profile.lacks_callers, profile.stacks):
        outermost = profile.frames[stack.frames[0]].function
        samples_by_reason[too_deep if outermost == TOO_DEEP else otherwise] += stack.samples
    return [
        f"{counted(count, 'sample')} of {profile.samples:,} under {CALLERS_MISSING}: {reason}"
        for reason, count in samples_by_reason.most_common()
    ]


class Folder:
    """Folds stacks into paths. All its profiles share one list of frames, so they can be compared."""

    def __init__(self, view: str, style: Style) -> None:
        self._view = view
        self._style = style
        self._indexes: dict[Frame, int] = {}
        self.source_files: dict[int, str] = {}

    @property
    def frames(self) -> list[Frame]:
        return list(self._indexes)

    def fold(
        self, profile: Profile, weights: Sequence[float] | None = None
    ) -> dict[tuple[int, ...], float]:
        """Return the weight of each path. Without `weights`, a stack weighs its samples."""
        indexes = [self._index_of(frame) for frame in profile.frames]
        pids = dict.fromkeys(stack.pid for stack in profile.stacks)
        process_numbers = {pid: number for number, pid in enumerate(pids, 1)}
        paths: dict[tuple[int, ...], float] = {}
        for position, stack in self._stacks_to_draw(profile):
            weight = weights[position] if weights else stack.samples
            if not weight:
                continue
            path = self._with_labels(profile, stack, tuple(map(indexes.__getitem__, stack.frames)))
            if self._style.inverted:
                path = path[::-1]
            if self._style.by_process:
                path = (self._label(f"process {process_numbers[stack.pid]}"), *path)
            paths[path] = paths.get(path, 0) + weight
        return paths

    def _index_of(self, frame: Frame) -> int:
        """Return the graph's index for a frame. Frames that are drawn as one have the same."""
        drawn = Frame(
            function=frame.function,
            module=frame.module,
            owner=frame.owner,
            file=frame.file if self._style.with_lines else "",
            line=frame.line if self._style.with_lines else 0,
        )
        index = self._indexes.setdefault(drawn, len(self._indexes))
        if frame.file and index not in self.source_files:
            self.source_files[index] = frame.file.rpartition("/")[2]
        return index

    def _label(self, text: str) -> int:
        """Return the index of a frame that is no function, and only shows this text."""
        return self._index_of(Frame(function=text, module="", owner="unknown"))

    def _stacks_to_draw(self, profile: Profile) -> Iterator[tuple[int, Stack]]:
        """Yield each stack that belongs in the graph, with its position in the profile."""
        rows = samples.read(profile, Symbols()) if self._style.without_startup else []
        for position, stack in enumerate(profile.stacks):
            if rows and rows[position].is_starting:
                continue
            if stack.by_trap or self._view != "traps":
                yield position, stack

    def _with_labels(
        self, profile: Profile, stack: Stack, path: tuple[int, ...]
    ) -> tuple[int, ...]:
        """Add the labels for missing callers and for the kind of trap to a stack's path."""
        if profile.lacks_callers(stack):
            path = (self._label(CALLERS_MISSING), *path)
        if not stack.by_trap:
            return path
        trap = "other trap" if stack.trap in ("", "other") else stack.trap.upper()
        # The sample shows the handler's first byte, which has nothing to do with the cost.
        if len(path) > 1 and profile.frames[stack.frames[-1]].owner in GRAMINE_OWNERS:
            path = path[:-1]
        if self._view == "traps":
            return (self._label(trap), *path)
        return (*path, self._label(f"[{trap}]"))
