"""Reads the part of a thread's stack that lies outside the enclave, and leads up to its ECALL.

That part cannot change until the ECALL returns. So it is read once for all of the ECALL's OCALLs and
ticks, and the thread is held for less time at each.
"""

import ctypes

from ..._native import Unwinder
from .memory import CallSlotRecord


def _ecall_of(slot: CallSlotRecord) -> tuple[int, bytes]:
    """Return what tells a slot's innermost ECALL from any other."""
    return slot.base.tid, bytes(slot.site)


class HostStacks:
    def __init__(self, unwinder: Unwinder) -> None:
        self._unwinder = unwinder
        # By the address of a thread slot, this has its latest ECALL with that one's locations.
        self._latest: dict[int, tuple[tuple[int, bytes], bytes]] = {}

    def up_to_ecall(self, slot: CallSlotRecord) -> bytes:
        """Return the locations from the caller of a held thread's innermost ECALL outwards."""
        ecall = _ecall_of(slot)
        known_ecall, locations = self._latest.get(ctypes.addressof(slot), (None, b""))
        if known_ecall == ecall:
            return locations
        locations = self._walk(slot)
        self._latest[ctypes.addressof(slot)] = (ecall, locations)
        return locations

    def _walk(self, slot: CallSlotRecord) -> bytes:
        return_address, sp, fp, _ = slot.site
        if not return_address:
            return b""
        # One byte before the return address lies within the instruction that made the ECALL.
        pc = return_address - 1
        if locations := self._unwinder.walk(slot.pid, pc, sp, fp, False):
            return locations
        # The caller may be in a file that was loaded after the last scan.
        self._unwinder.find_code(slot.pid)
        return self._unwinder.walk(slot.pid, pc, sp, fp, False)
