"""The enclave that a native run's memory calls for."""

from __future__ import annotations

import mmap
from collections import Counter

from .....core.trace import Trace, TracedCall
from .....core.units import KIB, MIB, power_of_two_above
from .....manifests.manifest import Manifest
from ....causes.malloc_arena import ARENA_BYTES
from ..figures import GRAMINE_BYTES, room_for

MAP_FIXED, MAP_NORESERVE, MAP_STACK = 0x10, 0x4000, 0x20000

_DEFAULT_ENCLAVE_BYTES, _DEFAULT_STACK_BYTES = 256 * MIB, 256 * KIB
# The LibOS's own heap, and the addresses that it sets aside for a fork's checkpoint.
_LIBOS_BYTES, CHECKPOINT_BYTES = 2 * MIB, 96 * MIB


def reserves_arena(call: TracedCall) -> bool:
    """glibc asks for twice the size, to align it, or else for the size at a hinted address."""
    flags = mmap.MAP_ANONYMOUS | MAP_NORESERVE
    each = call.stack.request_bytes / call.stack.samples
    return call.name == "mmap" and call.detail == flags and each in (ARENA_BYTES, 2 * ARENA_BYTES)


def arenas(trace: Trace) -> Counter[int]:
    """By process."""
    found: Counter[int] = Counter()
    for call in filter(reserves_arena, trace.calls):
        found[call.stack.pid] += call.stack.samples
    return found


def stack_bytes(trace: Trace, manifest: Manifest) -> int:
    if not manifest.data:
        return trace.stack_bytes
    return manifest.size("sys.stack.size") or _DEFAULT_STACK_BYTES


def peaks(trace: Trace, manifest: Manifest) -> list[int]:
    """Gramine backs every mapping, used or not. Arenas count only as far as they are used."""
    reserved, stack = arenas(trace), stack_bytes(trace, manifest)
    found = []
    for process in trace.processes:
        count = reserved[process.pid]
        mapped = process.mapped_bytes - (count + bool(count)) * ARENA_BYTES
        spared = (process.threads - 1) * max(trace.stack_bytes - stack, 0)
        needed = max(max(mapped, process.data_bytes) - spared, process.resident_bytes)
        found.append(needed + stack + _LIBOS_BYTES + CHECKPOINT_BYTES * bool(process.forked_bytes))
    return found


def enclave_bytes(peak_bytes: int) -> int:
    """Gramine's default, or more where the program needs it."""
    return max(_DEFAULT_ENCLAVE_BYTES, power_of_two_above(room_for(peak_bytes) + GRAMINE_BYTES))
