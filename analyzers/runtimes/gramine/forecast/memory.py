"""Estimates how much enclave memory a program would need under Gramine, from a traced native run.

Linux gives a mapping its pages only as they are touched, but Gramine backs every mapping in full.
So the estimate starts from what each process mapped, and not from what it had resident. An arena is
the 64 MiB heap that glibc's malloc reserves for each further thread.
"""

from __future__ import annotations

import mmap
from collections import Counter

from .....core.trace import Trace, TracedCall
from .....core.units import MIB, power_of_two_above
from .....manifests.manifest import Manifest
from ....causes.malloc_arena import ARENA_BYTES
from ..figures import GRAMINE_BYTES, room_for
from . import temporary

# These are flags of mmap on Linux.
MAP_FIXED = 0x10
MAP_NORESERVE = 0x4000
MAP_STACK = 0x20000

# This is Gramine's default for sgx.enclave_size.
_DEFAULT_ENCLAVE_BYTES = 256 * MIB
# This is an allowance for the heap of Gramine's library OS, which does not depend on the machine.
LIBOS_HEAP_BYTES = 2 * MIB


def reserves_arena(call: TracedCall) -> bool:
    """Says whether a traced call is glibc's mapping of a new arena, by its flags and its size."""
    if call.name != "mmap" or call.detail != mmap.MAP_ANONYMOUS | MAP_NORESERVE:
        return False
    # glibc asks for twice the size in order to align it, or else for the size at a hinted address.
    return call.stack.request_bytes / call.stack.samples in (ARENA_BYTES, 2 * ARENA_BYTES)


def _arenas_by_pid(trace: Trace) -> Counter[int]:
    arenas: Counter[int] = Counter()
    for call in filter(reserves_arena, trace.calls):
        arenas[call.stack.pid] += call.stack.samples
    return arenas


def stack_bytes(trace: Trace, manifest: Manifest) -> int:
    """Returns the size of a thread's stack in the enclave. Without a manifest it is the native one."""
    if not manifest.data:
        return trace.stack_bytes
    return manifest.stack_bytes


def arena_limit(manifest: Manifest) -> int | None:
    """Returns the limit on arenas, which counts the main heap. Without a manifest it is the template's."""
    if not manifest.data:
        return 1
    return manifest.arena_limit


def peaks(trace: Trace, manifest: Manifest) -> list[int]:
    """Returns the most bytes that each process would use. Arenas count only as far as they are used."""
    arenas_by_pid = _arenas_by_pid(trace)
    enclave_stack_bytes = stack_bytes(trace, manifest)
    saved_bytes_per_stack = max(trace.stack_bytes - enclave_stack_bytes, 0)
    tmpfs_bytes = 0 if manifest.data else temporary.tmpfs_bytes(temporary.temporary_folders(trace))
    peak_bytes = []
    for process in trace.processes:
        mapped_bytes = process.mapped_bytes
        if arenas := arenas_by_pid[process.pid]:
            # At the peak, one of the arenas was being made, and had twice its size.
            mapped_bytes -= (arenas + 1) * ARENA_BYTES
        needed_bytes = max(mapped_bytes, process.data_bytes)
        needed_bytes -= (process.threads - 1) * saved_bytes_per_stack
        needed_bytes = max(needed_bytes, process.resident_bytes)
        # Natively, the main thread's stack is mapped only as it grows.
        needed_bytes += enclave_stack_bytes + LIBOS_HEAP_BYTES + tmpfs_bytes
        peak_bytes.append(needed_bytes)
    return peak_bytes


def enclave_bytes(peak_bytes: int) -> int:
    """Returns the enclave size for a program's peak: Gramine's default, or more if it needs more."""
    return max(_DEFAULT_ENCLAVE_BYTES, power_of_two_above(room_for(peak_bytes) + GRAMINE_BYTES))
