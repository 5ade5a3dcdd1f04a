"""Says where each thread was when a run had to be stopped.

Threads with the same stack make one group. A group is described by the innermost function of the
user's, and by as many further frames as it takes to tell it from the other groups.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ...core.facts import EvidenceKind
from ...core.stacks import Frame, Profile
from ..budget.culprits import place
from ..observations import evidence
from ..observations.samples import Frames, Samples
from ..observations.tags import Symbols
from ..result import Stuck
from ..runtimes.model import RuntimeModel

_State = Literal["running", "blocked"]

_STATE_OF_PROFILE: dict[EvidenceKind, _State] = {"time": "running", "calls": "blocked"}
_MOST_NAMED_THREADS = 4
# These match the names of functions that take a mutex, and that wait for any lock or for a thread.
_MUTEX_FUNCTION = re.compile("mutex_lock|rwlock")
_WAITING_FUNCTION = re.compile("(?<!c)lock|join")


@dataclass(frozen=True, kw_only=True)
class StuckThreads:
    """A group's row in the report, with what else a verdict needs to know about the group."""

    row: Stuck
    # The place in the user's code, without the C library's call in which the threads are.
    place: str
    is_in_mutex: bool = False
    waits_for_a_thread: bool = False


@dataclass(kw_only=True)
class _Group:
    threads: int
    stack: list[str]
    # The innermost function of the user's, and the C library's function that it called, if any.
    function: str
    library_call: str | None
    place: str
    # These phrases name the frames that `place` leaves out: the callers of the user's function from
    # the nearest outwards, and the functions that it called from the nearest inwards.
    callers: list[str]
    callees: list[str]

    @property
    def where(self) -> str:
        if self.library_call:
            return f"{self.library_call}, from {self.place}"
        return self.place

    def is_in(self, pattern: re.Pattern[str]) -> bool:
        return any(pattern.search(name) for name in (self.function, self.library_call or ""))


def find(model: RuntimeModel) -> list[StuckThreads]:
    """Return a group for each distinct stack."""
    groups = []
    for kind, state in _STATE_OF_PROFILE.items():
        profile = model.span.whole_profile(kind)
        if profile and profile.stuck:
            groups += _from_profile(profile, state, model.symbols)
    return [*groups, *_from_imported_trace(model)]


def _from_profile(profile: Profile, state: _State, symbols: Symbols) -> list[StuckThreads]:
    groups = _group_by_stack(profile, symbols)
    _tell_apart(groups)
    # A terminal shows only the first rows, and idle workers must not push a deadlock out.
    groups.sort(key=lambda group: not group.is_in(_MUTEX_FUNCTION))
    return [
        StuckThreads(
            row=Stuck(state=state, threads=group.threads, where=group.where, stack=group.stack),
            place=group.place,
            is_in_mutex=group.is_in(_MUTEX_FUNCTION),
            waits_for_a_thread=group.is_in(_WAITING_FUNCTION),
        )
        for group in groups
    ]


def _group_by_stack(profile: Profile, symbols: Symbols) -> list[_Group]:
    known_frames = Frames(profile, symbols)
    groups: dict[tuple[Frame, ...], _Group] = {}
    for stack in profile.stuck:
        samples = Samples(known_frames, stack)
        if not samples.blamed:
            # Gramine's helper threads have no frame of the user's, and they always wait.
            continue
        frames = tuple(samples.frames)
        if frames not in groups:
            groups[frames] = _describe(frames, users_frame=samples.blamed[0])
        groups[frames].threads += 1
    return list(groups.values())


def _describe(frames: tuple[Frame, ...], users_frame: Frame) -> _Group:
    # A recursive function is in the stack several times, and the thread is in the innermost call.
    position = max(index for index, frame in enumerate(frames) if frame == users_frame)
    callees = frames[position + 1 :]
    library_call = None
    if callees and callees[0].module.startswith("libc.so"):
        library_call = callees[0].function
    return _Group(
        threads=0,
        stack=[frame.function for frame in frames],
        function=users_frame.function,
        library_call=library_call,
        place=place(users_frame),
        callers=[f"called by {place(frame)}" for frame in reversed(frames[:position])],
        callees=[f"down in {place(frame)}" for frame in callees],
    )


def _tell_apart(groups: list[_Group]) -> None:
    """Extend the text of groups that read alike by the nearest frames in which they differ."""
    for distance in range(max((len(group.callers) for group in groups), default=0)):
        for alike in _reading_alike(groups):
            _add_if_different(alike, [group.callers[distance : distance + 1] for group in alike])
    for distance in range(max((len(group.callees) for group in groups), default=0)):
        for alike in _reading_alike(groups):
            _add_if_different(alike, [group.callees[distance : distance + 1] for group in alike])


def _reading_alike(groups: list[_Group]) -> list[list[_Group]]:
    by_text = defaultdict(list)
    for group in groups:
        by_text[group.where].append(group)
    return [alike for alike in by_text.values() if len(alike) > 1]


def _add_if_different(groups: list[_Group], phrases: list[list[str]]) -> None:
    """Add each group's phrase to its text. A group whose stack has ended has an empty list."""
    if all(phrase == phrases[0] for phrase in phrases):
        return
    for group, phrase in zip(groups, phrases, strict=True):
        group.place = ", ".join([group.place, *phrase])


def _from_imported_trace(model: RuntimeModel) -> Iterator[StuckThreads]:
    """Group threads by the system call in which each is where a log ends. A log has no stacks."""
    logs = [run.log for run in model.span.runs if run.log.waiting]
    if evidence.runs_were_watched(model.facts) or not logs:
        return
    threads_by_call = defaultdict(list)
    for thread, call in sorted(logs[-1].waiting.items()):
        threads_by_call[call].append(thread)
    for call, threads in threads_by_call.items():
        names = threads[:_MOST_NAMED_THREADS]
        if len(threads) > _MOST_NAMED_THREADS:
            names.append("...")
        where = f"{call} ({', '.join(names)})"
        row = Stuck(state="blocked", threads=len(threads), where=where, stack=[call])
        yield StuckThreads(row=row, place=where)
