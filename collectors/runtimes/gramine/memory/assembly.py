"""Builds the stored memory profile from what was seen of each of Gramine's processes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from .....core.memory import MemoryProfile, ProcessMemory, RefusedRequest, Snapshot
from .....core.stacks import GRAMINE_OWNERS, Frame, ProfileBuilder, Stack
from ....stacks import heap_samples
from ....stacks.heap_samples import HeapSamples
from .board import VMA_INTERNAL
from .process_watch import Listing, ProcessWatch
from .regions import Caller, RegionSorter

# Borrowed stacks are worth a warning if they stand for this share of a snapshot.
_MANY_BORROWED = 0.05
_BORROWED = (
    "The program maps memory too often for a stack each time, so the callers of its small "
    "mappings are estimated from a sample."
)


class MemoryAssembler:
    """Names the stacks of one run's mappings, and keeps only the frames that those need."""

    def __init__(
        self, *, stacks: Sequence[Stack], frames: Sequence[Frame], heap: HeapSamples
    ) -> None:
        """`stacks` are the unwinder's, whose frames are indexes into `frames`."""
        self._stacks = stacks
        self._frames = frames
        self._heap = heap
        self._sorter = RegionSorter(frames=frames, caller_of=self._caller_of)
        self._callers: dict[int, Caller] = {}
        self._kept = ProfileBuilder()
        self._has_borrowed_stacks = False

    def _caller_of(self, stack_id: int) -> Caller:
        if not 0 < stack_id <= len(self._stacks):
            return Caller()
        if stack_id not in self._callers:
            stack = self._stacks[stack_id - 1]
            frames = tuple(
                index for index in stack.frames if self._frames[index].owner not in GRAMINE_OWNERS
            )
            # Gramine starts a program on a stack that is not yet the program's.
            if all(self._frames[index].owner == "unknown" for index in frames):
                frames = ()
            self._callers[stack_id] = Caller(frames=frames, syscall=stack.syscall)
        return self._callers[stack_id]

    def _stored(self, frames: Sequence[int]) -> tuple[int, ...]:
        """Returns a stack as indexes into the profile's own frames, without the heap's helper."""
        chosen = (self._frames[index] for index in frames)
        return tuple(
            self._kept.frame(frame) for frame in chosen if not heap_samples.is_helper(frame.module)
        )

    def _frames_of_sample(self, stack_index: int) -> tuple[int, ...]:
        frames = self._caller_of(stack_index + 1).frames
        return heap_samples.without_helper(frames, self._frames)

    def _snapshot(self, listing: Listing, *, pid: int, is_refusal: bool) -> Snapshot:
        snapshot = self._sorter.snapshot(listing)
        sampled = self._heap.at_refusal if is_refusal else self._heap.at_peak
        snapshot.allocations = sampled(pid, self._frames_of_sample)
        for region in snapshot.regions:
            region.frames = self._stored(region.frames)
        for allocations in snapshot.allocations:
            allocations.frames = self._stored(allocations.frames)
        borrowed = sum(mapping.size for mapping in listing.mappings if mapping.has_borrowed_stack)
        self._has_borrowed_stacks |= borrowed > _MANY_BORROWED * snapshot.total_bytes
        return snapshot

    def _refused(self, watch: ProcessWatch) -> RefusedRequest | None:
        """Returns the last refusal that malloc did not make up for, with brk or in an arena."""
        is_served: dict[tuple[int, ...], bool] = {(): False}
        for refusal in reversed(watch.refusals):
            caller = self._sorter.caller_of_malloc(refusal.stack)
            # malloc has several ways to try, so its last refusal for a caller decides.
            is_served.setdefault(
                caller, caller == self._sorter.caller_of_malloc(refusal.next_stack)
            )
            header = refusal.listing.header
            is_arena = self._sorter.is_arena(refusal.stack, protection=header.refused_protection)
            if not is_arena and not is_served[caller]:
                return RefusedRequest(
                    shortage="libos" if header.refused_flags & VMA_INTERNAL else "enclave",
                    bytes=refusal.bytes,
                    snapshot=self._snapshot(refusal.listing, pid=watch.pid, is_refusal=True),
                    frames=self._stored(self._caller_of(refusal.stack).frames),
                )
        return None

    def _process(self, watch: ProcessWatch, *, has_failed: bool) -> ProcessMemory:
        process = ProcessMemory(
            pid=watch.pid,
            points=watch.series.points,
            refused=self._refused(watch) if has_failed else None,
            momentary_peak_bytes=watch.high_water_bytes or None,
            deepest_stack_bytes=watch.stack_depths.deepest_bytes or None,
        )
        if listing := watch.highest:
            process.command = listing.command
            listing = self._sorter.without_arenas_excess(listing)
            process.peak = peak = self._snapshot(listing, pid=watch.pid, is_refusal=False)
            # A point may have been taken just before the excess of a reservation was given back.
            process.points = [
                replace(point, total_bytes=min(point.total_bytes, peak.total_bytes))
                for point in process.points
            ]
        if process.refused:
            process.command = watch.refusals[-1].listing.command
        return process

    def profile(
        self, watches: Sequence[ProcessWatch], *, has_failed: Callable[[ProcessWatch], bool]
    ) -> MemoryProfile:
        processes = [self._process(watch, has_failed=has_failed(watch)) for watch in watches]
        return MemoryProfile(
            frames=self._kept.build().frames,
            processes=processes,
            warnings=[_BORROWED] if self._has_borrowed_stacks else [],
        )
