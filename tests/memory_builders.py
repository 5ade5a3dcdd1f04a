"""Memory profiles built by hand. Sizes are in MiB, and stacks are written as in builders.py."""

from msgspec.structs import replace

from sgxprof.core.memory import (
    Allocations,
    MemoryProfile,
    Point,
    ProcessMemory,
    RefusedRequest,
    Region,
    Snapshot,
)
from sgxprof.core.stacks import ProfileBuilder
from sgxprof.core.units import MIB

from . import builders


def _bytes(mib):
    return None if mib is None else round(mib * MIB)


def region(kind, mib, path="", *, touched=None, **details):
    """Until `memory_profile` numbers the frames, `frames` holds the stack's text."""
    return Region(
        kind=kind, bytes=_bytes(mib), touched_bytes=_bytes(touched), frames=path, **details
    )


def allocated(mib, path, **details):
    return Allocations(frames=path, bytes=_bytes(mib), samples=100, **details)


def process(
    *contents, total=None, free=None, refused=None, shortage="enclave", curve=(), **details
):
    """`contents` are regions and allocations, `refused` is (MiB, stack), `curve` has (s, MiB)."""
    regions = [item for item in contents if isinstance(item, Region)]
    snapshot = Snapshot(
        at_s=1.0,
        total_bytes=_bytes(total) or sum(item.bytes for item in regions),
        regions=regions,
        allocations=[item for item in contents if isinstance(item, Allocations)],
        largest_free_bytes=_bytes(free),
    )
    request = refused and RefusedRequest(
        shortage=shortage, bytes=_bytes(refused[0]), frames=refused[1], snapshot=snapshot
    )
    points = [Point(at_s, *map(_bytes, sizes)) for at_s, *sizes in curve]
    return ProcessMemory(**{"pid": 1} | details, peak=snapshot, refused=request, points=points)


def memory_profile(*processes, enclave=1024):
    builder = ProfileBuilder()

    def numbered(item):
        names = item.frames.split(";") if item.frames else []
        return replace(item, frames=tuple(builder.frame(builders._frame(name)) for name in names))

    built = []
    for given in processes:
        snapshot = replace(
            given.peak,
            regions=list(map(numbered, given.peak.regions)),
            allocations=list(map(numbered, given.peak.allocations)),
        )
        refused = given.refused and replace(numbered(given.refused), snapshot=snapshot)
        built.append(replace(given, peak=snapshot, refused=refused))
    return MemoryProfile(
        frames=builder.build().frames, processes=built, enclave_bytes=_bytes(enclave)
    )


def with_memory(made, *processes, enclave=1024):
    """Gives a recording a memory profile, as if its last run had made it."""
    made.add_memory_profile(memory_profile(*processes, enclave=enclave), len(made.facts.runs) - 1)
    return made
