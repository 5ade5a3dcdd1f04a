"""Where each thread was when a run had to be stopped."""

from __future__ import annotations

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

State = Literal["running", "blocked"]

_STATE_OF_PROFILE: dict[EvidenceKind, State] = {"time": "running", "calls": "blocked"}
_MOST_NAMED_THREADS = 4


@dataclass
class _Group:
    """Threads that have the same stack."""

    threads: int
    stack: list[str]
    where: str
    # The frames that `where` leaves out, in words: the callers of the user's function from the
    # nearest outwards, and the functions that it called from the nearest inwards.
    callers: list[str]
    callees: list[str]


def find(model: RuntimeModel) -> list[Stuck]:
    """Return a row for each distinct stack, with a text that tells it from the other rows."""
    rows = []
    for kind, state in _STATE_OF_PROFILE.items():
        profile = model.span.whole_profile(kind)
        if not profile or not profile.stuck:
            continue
        groups = _group_by_stack(profile, model.symbols)
        _tell_apart(groups)
        # A terminal shows only the first rows, and idle workers must not push a deadlock out.
        groups.sort(key=lambda group: not is_in_mutex(group.where))
        rows += [Stuck(state, group.threads, group.where, group.stack) for group in groups]
    return [*rows, *_from_imported_trace(model)]


def is_in_mutex(where: str) -> bool:
    """Tell whether the text of a row names one of the C library's calls that take a lock."""
    return "mutex_lock" in where or "rwlock" in where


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
    where = place(users_frame)
    if callees and callees[0].module.startswith("libc.so"):
        where = f"{callees[0].function}, from {where}"
    return _Group(
        threads=0,
        stack=[frame.function for frame in frames],
        where=where,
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
        group.where = ", ".join([group.where, *phrase])


def _from_imported_trace(model: RuntimeModel) -> Iterator[Stuck]:
    """A trace log has no stacks. It shows only the call in which each thread is at its end."""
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
        yield Stuck("blocked", len(threads), f"{call} ({', '.join(names)})", [call])
