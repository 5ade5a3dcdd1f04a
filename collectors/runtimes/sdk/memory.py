"""The memory that is shared with the SDK's probe. probe/sdk/shared.h explains each field."""

from __future__ import annotations

import ctypes
import mmap
import os
from ctypes import Structure, c_char, c_uint32, c_uint64, sizeof

from ...running import shared_memory
from ...running.shared_memory import padded, words

CALLS = 1024
ECALL, OCALL, SWITCHLESS_ECALL, SWITCHLESS_OCALL = range(4)
OUTSIDE, INSIDE, IN_OCALL = range(3)
LIMITS = "1,024 distinct calls, 1,024 threads, 64 enclave files or 256 enclaves at once"

_ENCLAVES, _LANES, _BINS, _PATH_BYTES = 64, 1024, 160, 1024
_FUTEX, _WAIT, _WAKE = 202, 0, 1
_libc = ctypes.CDLL(None)


class EnclaveRecord(Structure):
    _fields_ = (
        *words("is_debug created creating_ns first_ns out_of_tcs"),
        ("switchless", c_uint64 * 2 * 2),
        *((name, c_char * _PATH_BYTES) for name in ("path", "runtime", "host")),
    )


class CallRecord(Structure):
    _fields_ = words("enclave kind index bridge")


class SdkSlotRecord(Structure):
    _fields_ = padded(
        [
            *words("pid tid threads place since_ns inside_ns held_ns"),
            ("site", c_uint64 * 3),
            *(("asking", c_uint32), ("call", c_uint32)),
            *words("weight self_ns"),
            ("calls", c_uint64 * 2 * CALLS),
            ("asked", c_uint64 * CALLS),
            ("bins", c_uint64 * _BINS * CALLS),
        ]
    )


class SdkSharedRecord(Structure):
    _fields_ = (
        *padded(
            [
                *words("trouble takes_stacks overflowed enclaves_used calls_used lanes_used"),
                *words("saw_foreign_ids"),
                *(("doorbell", c_uint32), ("unanswered", c_uint32)),
                ("enclave_keys", c_uint64 * _ENCLAVES),
                ("call_keys", c_uint64 * CALLS),
                ("enclaves", EnclaveRecord * _ENCLAVES),
                ("calls", CallRecord * CALLS),
            ]
        ),
        ("lanes", SdkSlotRecord * _LANES),
    )


def limit_problem() -> str | None:
    """Says which resource limit rules the probe out, if any does."""
    return shared_memory.limit_problem(sizeof(SdkSharedRecord))


class SdkProbeMemory:
    def __init__(self, takes_stacks: bool) -> None:
        self.fd = shared_memory.create(sizeof(SdkSharedRecord))
        self._bytes = mmap.mmap(self.fd, sizeof(SdkSharedRecord))
        self.shared = SdkSharedRecord.from_buffer(self._bytes)
        self.shared.takes_stacks = takes_stacks

    @property
    def enclaves(self) -> list[EnclaveRecord]:
        return list(self.shared.enclaves[: min(self.shared.enclaves_used, _ENCLAVES)])

    @property
    def calls(self) -> list[CallRecord]:
        return list(self.shared.calls[: min(self.shared.calls_used, CALLS)])

    @property
    def lanes(self) -> list[SdkSlotRecord]:
        return list(self.shared.lanes[: min(self.shared.lanes_used, _LANES)])

    def wait(self, rung: int, seconds: float) -> None:
        """Until the doorbell has another value."""
        limit = (ctypes.c_long * 2)(0, int(min(max(seconds, 0), 0.9) * 1e9))
        _libc.syscall(
            _FUTEX, ctypes.byref(self.shared, SdkSharedRecord.doorbell.offset), _WAIT, rung, limit
        )

    @staticmethod
    def release(lane: SdkSlotRecord) -> None:
        lane.asking = 0
        _libc.syscall(_FUTEX, ctypes.byref(lane, SdkSlotRecord.asking.offset), _WAKE, 1)

    def dismiss(self) -> None:
        """Releases every thread that waits, and tells the probe not to ask again."""
        self.shared.unanswered = True
        for lane in self.lanes:
            self.release(lane)

    def close(self) -> None:
        self._bytes.madvise(mmap.MADV_REMOVE)
        os.close(self.fd)
