"""Makes the `memory` of an explanation from a memory profile."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import asdict, replace

from ...core.memory import MemoryProfile, ProcessMemory, RefusedRequest, RegionKind, Snapshot
from ...core.stacks import GRAMINE_OWNERS, Frame
from ..result import Memory, MemoryOfProcess, RefusedMemory
from . import allocators, growth, owners, reservations
from .stacks import Stacks

# A forked child that is only this little larger than its parent does not take its place.
_SAME_PEAK_SHARE = 0.99


def measured_processes(profile: MemoryProfile) -> dict[int, ProcessMemory]:
    """Returns the processes whose address space was read, by their numbers."""
    return {
        number: process
        for number, process in enumerate(profile.processes, 1)
        if process.refused or process.peak
    }


def snapshot_of(process: ProcessMemory) -> Snapshot:
    """Returns a measured process's memory when it was refused more, or else at its peak."""
    snapshot = process.refused.snapshot if process.refused else process.peak
    assert snapshot
    return snapshot


def main_process(profile: MemoryProfile) -> int:
    """Returns the number of the process that was refused first, or else has the highest peak."""
    processes = measured_processes(profile)
    refused = [number for number, process in processes.items() if process.refused]
    if refused:
        return min(refused, key=lambda number: snapshot_of(processes[number]).at_s)
    peaks = {number: snapshot_of(process).total_bytes for number, process in processes.items()}
    least_bytes = _SAME_PEAK_SHARE * max(peaks.values())
    return next(number for number, peak_bytes in peaks.items() if peak_bytes >= least_bytes)


def of_profile(profile: MemoryProfile, *, flags: Mapping[RegionKind, str] | None = None) -> Memory:
    """Returns what filled the memory of each process, and of the one that matters most.

    `flags` has the settings that size each kind of owner, where they are not Gramine's.
    """
    stacks = Stacks(profile)
    described = {
        number: _of_process(stacks, process, number, flags=flags or {})
        for number, process in measured_processes(profile).items()
    }
    if not described:
        return Memory(enclave_bytes=profile.enclave_bytes)
    return Memory(
        **asdict(described[main_process(profile)]),
        enclave_bytes=profile.enclave_bytes,
        processes=list(described.values()) if len(described) > 1 else [],
    )


def _of_process(
    stacks: Stacks, process: ProcessMemory, number: int, *, flags: Mapping[RegionKind, str]
) -> MemoryOfProcess:
    snapshot = snapshot_of(process)
    found = [
        replace(owner, flag=flags.get(owner.kind, owner.flag))
        for owner in owners.of_snapshot(stacks, snapshot)
    ]
    return MemoryOfProcess(
        peak_bytes=snapshot.total_bytes,
        touched_bytes=owners.touched_bytes(snapshot.regions) if found else None,
        owners=found,
        refused=_refusal(stacks, process.refused) if process.refused else None,
        unaccounted_bytes=snapshot.total_bytes - sum(owner.bytes for owner in found),
        largest_free_bytes=snapshot.largest_free_bytes,
        at_s=snapshot.at_s,
        growth=growth.judge(process.points, was_refused=process.refused is not None),
        over_time=process.points,
        process=number,
        command=process.command or None,
        deepest_stack_bytes=process.deepest_stack_bytes,
    )


def _refusal(stacks: Stacks, request: RefusedRequest) -> RefusedMemory:
    frames = stacks.frames(request.frames)
    reservation = reservations.recognise(frames, request.bytes)
    return RefusedMemory(
        bytes=request.bytes or None,
        largest_free_bytes=request.snapshot.largest_free_bytes,
        culprits=stacks.culprits([(request.frames, request.bytes)], request.bytes),
        shortage=request.shortage,
        free_bytes=request.snapshot.free_bytes,
        stack=[frame.function for frame in frames if _is_worth_showing(frame)],
        id=reservation.id if reservation else None,
        name=reservation.name if reservation else None,
        flag=reservation.flag if reservation else None,
    )


def _is_worth_showing(frame: Frame) -> bool:
    """The many offsets inside a stripped allocator would crowd out the program's own functions."""
    return frame.owner not in GRAMINE_OWNERS and (frame.named or not allocators.is_wrapper(frame))
