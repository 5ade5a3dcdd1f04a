"""Turns a memory profile into stacks weighted by bytes, from which a flame graph is drawn.

Each stack begins with a label for its owner, so that the graph's first row is the report's table.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...core.memory import MemoryProfile, Snapshot
from ...core.stacks import GRAMINE_OWNERS, Frame, Profile, ProfileBuilder, Stack
from . import owners, summary
from .owners import Holding
from .stacks import Indexes, Stacks


def as_profile(memory: MemoryProfile, *, all_processes: bool) -> Profile:
    """Returns the stacks of the process that matters most, or of all. A sample is a byte."""
    stacks = Stacks(memory)
    processes = summary.measured_processes(memory)
    numbers = list(processes) if all_processes else [summary.main_process(memory)]
    builder = ProfileBuilder()
    for number in numbers:
        for frames, size_bytes in _paths(stacks, summary.snapshot_of(processes[number])):
            if size_bytes > 0:
                indexes = tuple(map(builder.frame, frames))
                builder.add(Stack(frames=indexes, samples=size_bytes, pid=number))
    return builder.build()


def _label(text: str) -> Frame:
    return Frame(function=f"[{text}]", module="", owner="unknown")


def _paths(stacks: Stacks, snapshot: Snapshot) -> Iterator[tuple[list[Frame], int]]:
    holdings = owners.holdings(stacks, snapshot)
    for holding in holdings:
        for frames, size_bytes in _paths_of_owner(stacks, holding):
            yield [_label(holding.name), *frames], size_bytes
    yield [_label("unaccounted")], snapshot.total_bytes - sum(holding.bytes for holding in holdings)


def _paths_of_owner(stacks: Stacks, holding: Holding) -> Iterator[tuple[list[Frame], int]]:
    if holding.allocations is not None:
        given_out = holding.bytes_by_stack()
        for stack, size_bytes in given_out:
            yield _own_frames(stacks, stack), size_bytes
        yield [_label("free inside malloc")], holding.bytes - sum(size for _, size in given_out)
        return
    for region in holding.regions:
        frames = _own_frames(stacks, region.frames)
        if region.name and holding.kind in ("file", "mapping", "runtime"):
            frames.append(_label(region.name.rpartition("/")[2]))
        yield frames, region.bytes


def _own_frames(stacks: Stacks, stack: Indexes) -> list[Frame]:
    """Leaves out Gramine's frames, which are the same for every request."""
    return [frame for frame in stacks.frames(stack) if frame.owner not in GRAMINE_OWNERS]
