"""From the stacks that were taken for the probe to a profile of each kind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from .....core.facts import EvidenceKind
from .....core.stacks import GRAMINE_OWNERS, NOT_JOINED, Frame, Profile, ProfileBuilder, Stack
from .....core.statistics import Estimate
from ...._native import Unwinder
from ....stacks.naming import NamedStack, Namer
from ....stacks.weights import lost_weight, top_up
from .. import landmarks
from .memory import PERIOD_NS, TICK, TRAP

_OF_EVENT: dict[int, EvidenceKind] = {TICK: "time", TRAP: "traps"}


class Profiles:
    def __init__(self, unwinder: Unwinder, files: Mapping[int, str]) -> None:
        self._namer = Namer(unwinder, with_lines=True, own=landmarks.MODULES)
        self._named = list(self._namer.every_stack())
        self.indexes: dict[
            int, int
        ] = {}  # of the unwinder's stacks, in the profiles that were built
        self._taken = len(self._named)
        for named in self._named:
            named.stack.file = files.get(named.file, "")
            named.stack.by_trap |= named.event == TRAP

    def __bool__(self) -> bool:
        return self._taken > 0

    def complete(
        self,
        *,
        exact: Mapping[tuple[int, int], int],
        asked: Mapping[tuple[int, int], int],
        kinds: list[str],
        in_load: bool,
    ) -> None:
        """Adds the stacks that were lost as unknown, and makes the weights add up to the exact
        counts. Those and the weights that were asked for are by pid and event."""
        groups = defaultdict(list)
        for stack, _, event, _ in self._named:
            if stack.samples and (stack.phase == "load") == in_load:
                groups[stack.pid, event].append(stack)
        for pid, event in sorted(exact.keys() | asked.keys()):
            stacks, count = groups[pid, event], exact.get((pid, event), 0)
            lost = lost_weight(stacks, asked=asked.get((pid, event), 0))
            if not stacks and event != TRAP:  # as for `exit`, which saves no registers
                lost = max(lost, count)
            if lost:
                unknown = Stack(
                    frames=self._unknown_frames(event, kinds),
                    samples=lost,
                    pid=pid,
                    phase="load" if in_load else "run",
                    by_trap=event == TRAP,
                )
                self._named.append(NamedStack(unknown, len(unknown.frames), event, 0))
                stacks.append(unknown)
            top_up(stacks, count)

    def _unknown_frames(self, event: int, kinds: list[str]) -> tuple[int, ...]:
        frames = [Frame(NOT_JOINED, "", "unknown")]
        if event < len(kinds):
            frames.append(Frame(f"ocall_{kinds[event]}", "libpal.so", "pal"))
        return tuple(map(self._namer.builder.frame, frames))

    def places(self, last: Iterable[tuple[int, int]]) -> list[int]:
        """Of each thread's last tick and its last stack with a caller, the one that says where it is.
        A tick in Gramine's code for crossing has no caller."""
        frames = self._namer.builder.build().frames

        def is_crossing(named: NamedStack) -> bool:
            return named.depth == 1 and frames[named.stack.frames[-1]].owner in GRAMINE_OWNERS

        return [deep if is_crossing(self._named[tick]) else tick for tick, deep in last]

    def build(self, running: Iterable[int], blocked: Iterable[int]) -> dict[EvidenceKind, Profile]:
        """The arguments are the indexes of the stacks of threads that were stopped."""
        frames = self._namer.builder.build().frames
        builders: dict[EvidenceKind, ProfileBuilder] = defaultdict(ProfileBuilder)

        def moved(stack: Stack, kind: EvidenceKind) -> Stack:
            return replace(
                stack, frames=tuple(builders[kind].frame(frames[i]) for i in stack.frames)
            )

        for number, (stack, _, event, _) in enumerate(self._named):
            if stack.samples:
                kind = _OF_EVENT.get(event, "calls")
                self.indexes[number] = builders[kind].add(moved(stack, kind))
        ends: dict[EvidenceKind, Iterable[int]] = {"time": running, "calls": blocked}
        stuck = {
            kind: [moved(replace(self._named[index].stack, samples=1), kind) for index in indexes]
            for kind, indexes in ends.items()
        }
        profiles = {kind: self._namer.described(one.build()) for kind, one in builders.items()}
        for kind, profile in profiles.items():
            profile.live, profile.stuck = True, stuck.get(kind, [])
            profile.root_pid = self._named[0].stack.pid
            if kind == "time":
                profile.period_s = PERIOD_NS / 1e9
                profile.sample_s = Estimate.exact(profile.period_s)
        return profiles
