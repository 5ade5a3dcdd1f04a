"""Describes the memory of a host program's enclaves as a memory profile, for the report's table.

Such an enclave has a fixed layout: its file, a heap, and a stack for
each TCS, the slot that one thread needs to run in it. What was touched of them is their peak use.
Each enclave file takes the place of a process.
"""

from __future__ import annotations

from ....core.memory import MemoryProfile, ProcessMemory, Region, Snapshot
from ....core.probed import CountedEnclave


def _regions(enclave: CountedEnclave) -> list[Region]:
    assert enclave.built_bytes and enclave.stack_bytes and enclave.heap_bytes is not None
    slots = enclave.slots or 0
    file_bytes = enclave.built_bytes - enclave.heap_bytes - slots * enclave.stack_bytes
    regions = [
        Region(
            kind="heap",
            bytes=enclave.most_heap_bytes or enclave.heap_bytes,
            touched_bytes=enclave.peak_heap_bytes,
        ),
        Region(kind="file", name=enclave.name, bytes=file_bytes, touched_bytes=file_bytes),
    ]
    peaks = [peak.bytes if peak else None for peak in enclave.stack_peaks]
    # With EDMM, the runtime lists a TCS only once it has been needed.
    peaks += [0] * (slots - len(peaks))
    for number, peak_bytes in enumerate(peaks, start=1):
        regions.append(
            Region(
                kind="stack",
                name=f"TCS {number}",
                bytes=enclave.stack_bytes,
                touched_bytes=peak_bytes,
            )
        )
    return regions


def of_enclaves(enclaves: list[CountedEnclave]) -> MemoryProfile | None:
    """Returns the profile of the enclaves whose stacks were read, or None if there are none."""
    processes = []
    for enclave in enclaves:
        if enclave.stack_peaks and enclave.built_bytes and enclave.stack_bytes:
            regions = _regions(enclave)
            total_bytes = sum(region.bytes for region in regions)
            peak = Snapshot(at_s=0, total_bytes=total_bytes, regions=regions)
            processes.append(ProcessMemory(pid=0, command=enclave.name, peak=peak))
    return MemoryProfile(processes=processes) if processes else None
