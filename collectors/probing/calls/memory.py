"""The memory that sgxprof shares with the probe, its library in a host program.

The structures mirror those in probe/calls/shared.h, which explains each field. A thread slot holds
the counts of one thread, and is passed on to another when that ends. A call's id is the index of
its record.
"""

from __future__ import annotations

import ctypes
import mmap
import os
from collections import Counter
from ctypes import Structure, c_char, c_uint64, sizeof

from ....core.probed import Calls, HardwareEvents
from ...running import shared_memory
from ...running.shared_memory import BINS, Doorbell, SlotBase, padded_to_pages, uint64_fields

MOST_CALLS = 1024
# The probe asks for a stack with the id of a call, or with one of these at an exception.
TRAP, NEW_PAGE, _MOST_EVENTS = range(MOST_CALLS + 1, MOST_CALLS + 4)
# These are the kinds of call, and the places where a thread can be.
ECALL, OCALL, SWITCHLESS_ECALL, SWITCHLESS_OCALL = range(4)
OUTSIDE, INSIDE, IN_OCALL = range(3)
LIMITS = "1,024 distinct calls, 1,024 threads, 64 enclave files or 256 enclaves at once"

_ENCLAVES = 64
_ERRORS = 32
_SLOTS = 1024
_PATH_BYTES = 1024
_SYS_FUTEX = 202
_FUTEX_WAIT = 0
_FUTEX_WAKE = 1
_libc = ctypes.CDLL(None)


class EventsRecord(Structure):
    """`struct hardware_events`, which has the fields of `HardwareEvents` in their order."""

    _fields_ = uint64_fields(" ".join(HardwareEvents.__struct_fields__))


class EnclaveRecord(Structure):
    """`struct enclave_record`, which stands for all enclaves that were made from one file."""

    _fields_ = (
        *uint64_fields("is_debug is_simulated created creating_ns first_ns out_of_tcs"),
        ("error_codes", c_uint64 * _ERRORS),
        ("error_counts", c_uint64 * _ERRORS),
        ("switchless", c_uint64 * 2 * 2),
        *uint64_fields("has_events uses_edmm"),
        ("events", EventsRecord),
        ("path", c_char * _PATH_BYTES),
        ("runtime", c_char * _PATH_BYTES),
        ("host", c_char * _PATH_BYTES),
    )


class CallRecord(Structure):
    """`struct call_record`, which describes one ECALL or OCALL of an enclave."""

    _fields_ = uint64_fields("enclave kind index bridge")


class CallSlotRecord(Structure):
    """`struct call_slot`, which has the counts of one thread slot."""

    _fields_ = padded_to_pages(
        [
            ("pid", c_uint64),
            ("base", SlotBase),
            *uint64_fields("place since_ns inside_ns"),
            ("site", c_uint64 * 4),
            ("ocall_site", c_uint64 * 3),
            ("exception_tcs", c_uint64),
            ("calls", c_uint64 * 2 * MOST_CALLS),
            ("asked", c_uint64 * _MOST_EVENTS),
            ("bins", c_uint64 * BINS * MOST_CALLS),
        ]
    )


class CallsSharedRecord(Structure):
    """`struct calls_shared`, which is the whole of the shared memory."""

    _fields_ = (
        *padded_to_pages(
            [
                *uint64_fields("trouble takes_stacks overflowed enclaves_used calls_used"),
                *uint64_fields("slots_used saw_foreign_ids"),
                ("doorbell", Doorbell),
                ("enclave_keys", c_uint64 * _ENCLAVES),
                ("call_keys", c_uint64 * MOST_CALLS),
                ("enclaves", EnclaveRecord * _ENCLAVES),
                ("calls", CallRecord * MOST_CALLS),
            ]
        ),
        ("slots", CallSlotRecord * _SLOTS),
    )


def limit_problem() -> str | None:
    """Say which resource limit rules the probe out, if any does."""
    return shared_memory.limit_problem(sizeof(CallsSharedRecord))


class CallMemory:
    """Creates the shared memory, reads it, and answers the threads that wait in it.

    The properties return views of the records that are in use, which the probe goes on changing.
    """

    def __init__(self, *, takes_stacks: bool) -> None:
        self.fd = shared_memory.create(sizeof(CallsSharedRecord))
        self._mapping = mmap.mmap(self.fd, sizeof(CallsSharedRecord))
        self.shared = CallsSharedRecord.from_buffer(self._mapping)
        self.shared.takes_stacks = takes_stacks

    @property
    def enclaves(self) -> list[EnclaveRecord]:
        return list(self.shared.enclaves[: min(self.shared.enclaves_used, _ENCLAVES)])

    @property
    def calls(self) -> list[CallRecord]:
        return list(self.shared.calls[: min(self.shared.calls_used, MOST_CALLS)])

    @property
    def slots(self) -> list[CallSlotRecord]:
        return list(self.shared.slots[: min(self.shared.slots_used, _SLOTS)])

    def read_calls(self) -> list[dict[int, Calls]]:
        """Copy the counts of each thread slot, by the id of the call."""
        call_count = len(self.calls)
        calls_by_slot = []
        for slot in self.slots:
            calls_by_id = {}
            for call, (count, self_ns) in enumerate(slot.calls[:call_count]):
                if count:
                    bins = shared_memory.read_histogram(slot.bins[call])
                    calls_by_id[call] = Calls(count=count, host_s=self_ns / 1e9, bins=bins)
            calls_by_slot.append(calls_by_id)
        return calls_by_slot

    def read_events(self) -> dict[bytes, HardwareEvents]:
        """Copy the events on hardware, by the path of each enclave file that has them."""
        names = HardwareEvents.__struct_fields__
        return {
            record.path: HardwareEvents(**{name: getattr(record.events, name) for name in names})
            for record in self.enclaves
            if record.has_events
        }

    def read_asked_weights(self) -> Counter[int]:
        """Return, for each call's id, how many calls the stacks that were asked for stand for."""
        call_count = len(self.calls)
        weights = Counter[int]()
        for slot in self.slots:
            weights.update(dict(enumerate(slot.asked[:call_count])))
        return weights

    def wait_for_doorbell(self, *, rings: int, timeout_s: float) -> None:
        """Wait until the doorbell's count differs from `rings`, but for less than a second."""
        timeout_ns = int(min(max(timeout_s, 0), 0.9) * 1e9)
        timespec = (ctypes.c_long * 2)(0, timeout_ns)
        _libc.syscall(_SYS_FUTEX, ctypes.byref(self.shared.doorbell), _FUTEX_WAIT, rings, timespec)

    @staticmethod
    def release(slot: CallSlotRecord) -> None:
        """Let a thread that waits for its stack to be read go on."""
        request = slot.base.request
        request.state = 0
        _libc.syscall(_SYS_FUTEX, ctypes.byref(request), _FUTEX_WAKE, 1)

    def stop_answering(self) -> None:
        """Release every thread that waits, and tell the probe not to ask again."""
        self.shared.doorbell.unanswered = True
        for slot in self.slots:
            self.release(slot)

    def close(self) -> None:
        """Give the pages back. The mapping itself goes when the last view of it does."""
        self._mapping.madvise(mmap.MADV_REMOVE)
        os.close(self.fd)
