"""Turns the stacks that were read from Gramine's enclaves into profiles of time, OCALLs and traps.

Each stack was read for an event: an OCALL of some kind, a trap, or a tick of CPU time. Only some
events get a stack, so each stack has a weight (`samples`), the number of events that it stands for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from .....core.facts import EvidenceKind
from .....core.stacks import GRAMINE_OWNERS, NOT_JOINED, Frame, Profile, ProfileBuilder, Stack
from .....core.statistics import Estimate
from ...._native import Unwinder
from ....stacks.naming import NamedStack, Namer
from ....stacks.weights import lost_weight, top_up, trim
from .. import landmarks
from .memory import PERIOD_S, TICK, TRAP

# A few stacks may all be lost by chance, but not those of this many OCALLs.
_MANY_OCALLS = 100
_OTHER_STRUCTURES = (
    "{} That happens if the structures in this Gramine's enclave are not laid out as those of 1.4 "
    "to 1.9. A build of it with debug info describes its own."
)


def profile_kind_of(event: int) -> EvidenceKind:
    """Return the kind of profile that the stacks of an event go into."""
    if event == TICK:
        return "time"
    if event == TRAP:
        return "traps"
    return "calls"


class ProfileAssembler:
    """Names an unwinder's stacks, corrects their weights, and sorts them into profiles.

    The methods refer to a stack by its index in the unwinder.
    """

    def __init__(self, unwinder: Unwinder, *, paths: Mapping[int, str]) -> None:
        """`paths` has the path of each file, by the probe's number for it."""
        self._namer = Namer(unwinder, with_lines=True, own=landmarks.MODULES)
        self._stacks = list(self._namer.every_stack())
        self.has_stacks = bool(self._stacks)
        # `build` fills this with the index that each stack gets in its profile.
        self.stack_indexes: dict[int, int] = {}
        for named in self._stacks:
            named.stack.file = paths.get(named.file, "")
            if named.event == TRAP:
                named.stack.by_trap = True

    def layout_warnings(self, *, asked: Mapping[tuple[int, int], int]) -> list[str]:
        """Say what is missing where the unwinder did not believe one of Gramine's structures.

        It must be called before `match_counts`, which explains `asked`.
        """
        ocalls_asked = sum(weight for (_, event), weight in asked.items() if event < TRAP)
        if ocalls_asked >= _MANY_OCALLS and not any(named.event < TRAP for named in self._stacks):
            return [_OTHER_STRUCTURES.format("The stack of no OCALL could be read.")]
        owners = {frame.owner for frame in self._namer.builder.build().frames}
        if owners - set(GRAMINE_OWNERS) == {"unknown"}:
            return [_OTHER_STRUCTURES.format("None of the program's files was found in a stack.")]
        return []

    def match_counts(
        self,
        *,
        exact: Mapping[tuple[int, int], int],
        asked: Mapping[tuple[int, int], int],
        ocall_kinds: list[str],
        in_load: bool,
    ) -> None:
        """Make the weights add up to the exact counts of the events.

        `asked` sums the weights of all stacks that were due. What is missing from that was lost,
        and is added as an unknown stack. Both mappings are by pid and event. They cover the load
        on a server if `in_load`, and otherwise the whole run.
        """
        groups = defaultdict(list)
        for named in self._stacks:
            if named.stack.samples and (named.stack.phase == "load") == in_load:
                groups[named.stack.pid, named.event].append(named.stack)
        for pid, event in sorted(exact.keys() | asked.keys()):
            stacks = groups[pid, event]
            count = exact.get((pid, event), 0)
            lost = lost_weight(stacks, asked=asked.get((pid, event), 0))
            # Some OCALLs never get a stack. `exit`, for one, saves no registers.
            if not stacks and event != TRAP:
                lost = max(lost, count)
            if lost:
                unknown = Stack(
                    frames=self._unknown_frames(event, ocall_kinds),
                    samples=lost,
                    pid=pid,
                    phase="load" if in_load else "run",
                    by_trap=event == TRAP,
                )
                self._stacks.append(
                    NamedStack(stack=unknown, depth=len(unknown.frames), event=event, file=0)
                )
                stacks.append(unknown)
            top_up(stacks, count)
            trim(stacks, count)

    def _unknown_frames(self, event: int, ocall_kinds: list[str]) -> tuple[int, ...]:
        frames = [Frame(function=NOT_JOINED, module="", owner="unknown")]
        if event < len(ocall_kinds):
            function = f"ocall_{ocall_kinds[event]}"
            frames.append(Frame(function=function, module="libpal.so", owner="pal"))
        return tuple(self._namer.builder.frame(frame) for frame in frames)

    def choose_running_stacks(self, candidates: Iterable[tuple[int, int]]) -> list[int]:
        """Choose for each running thread the stack that best says where it is.

        A thread's candidates are the stack of its last tick, and its last stack that has a caller.
        The first is chosen unless it is a lone frame of Gramine's code for entering and leaving.
        """
        frames = self._namer.builder.build().frames
        chosen = []
        for last_tick, last_with_caller in candidates:
            named = self._stacks[last_tick]
            if named.depth == 1 and frames[named.stack.frames[-1]].owner in GRAMINE_OWNERS:
                chosen.append(last_with_caller)
            else:
                chosen.append(last_tick)
        return chosen

    def build(
        self, *, running: Iterable[int], blocked: Iterable[int]
    ) -> dict[EvidenceKind, Profile]:
        """Return the profiles. The arguments say where the threads were if the run was stopped."""
        frames = self._namer.builder.build().frames
        builders: dict[EvidenceKind, ProfileBuilder] = defaultdict(ProfileBuilder)

        def renumbered(stack: Stack, kind: EvidenceKind) -> Stack:
            """Each profile has its own table of frames, which a stack's numbers must refer to."""
            numbers = tuple(builders[kind].frame(frames[index]) for index in stack.frames)
            return replace(stack, frames=numbers)

        def stuck_stacks(indexes: Iterable[int], kind: EvidenceKind) -> list[Stack]:
            stacks = (replace(self._stacks[index].stack, samples=1) for index in indexes)
            return [renumbered(stack, kind) for stack in stacks]

        for index, named in enumerate(self._stacks):
            if named.stack.samples:
                kind = profile_kind_of(named.event)
                self.stack_indexes[index] = builders[kind].add(renumbered(named.stack, kind))
        stuck = {"time": stuck_stacks(running, "time"), "calls": stuck_stacks(blocked, "calls")}

        profiles = {}
        for kind, builder in builders.items():
            profile = self._namer.described(builder.build())
            profile.live = True
            profile.stuck = stuck.get(kind, [])
            profile.root_pid = self._stacks[0].stack.pid
            if kind == "time":
                profile.period_s = PERIOD_S
                profile.sample_s = Estimate.exact(PERIOD_S)
            profiles[kind] = profile
        return profiles
