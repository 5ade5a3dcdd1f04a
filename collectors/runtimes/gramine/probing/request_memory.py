"""The part of the probe's shared memory in which it times a server's requests.

The structures mirror those in probe/gramine/requests_shared.h, which explains each field.
"""

from __future__ import annotations

from ctypes import Structure, c_uint8, c_uint16, c_uint32, c_uint64

from .....core.requests import BINS, ExchangeKind, WaitState
from ....running.shared_memory import uint64_fields

# This is `enum exchange_kind`, whose last value stands for the exchanges that cannot be timed.
TIMED_KINDS: tuple[ExchangeKind, ...] = ("ordinary", "opening", "handshake")
UNCLEAR = len(TIMED_KINDS)
KINDS = UNCLEAR + 1
# This is `enum slice_wait`. A call that never waits can only have lacked a core.
WAIT_STATES: tuple[WaitState, ...] = ("queued", "events", "client", "lock", "sleep", "io")

SLOW_REQUESTS = 16384
SLICES = 65536
_CONNECTIONS = 32768
PORTS = 64


class RequestRecord(Structure):
    """`struct probe_request`, which describes one exchange."""

    _fields_ = uint64_fields(
        "start_ns read_ns end_ns woken_ns held_ns reader writer kind number port is_paused"
    )

    @property
    def duration_ns(self) -> int:
        return max(int(self.end_ns - self.start_ns - self.held_ns), 0)


class SlowRequestRecord(Structure):
    """`struct probe_slow_request`, an entry in the ring of slow exchanges."""

    _fields_ = (("request", RequestRecord), ("serial", c_uint64))


class ConnectionRecord(Structure):
    """`struct probe_connection`, which has a connection's latest exchange."""

    _fields_ = (
        *uint64_fields("cookie users is_reading is_replying"),
        ("request", RequestRecord),
        *uint64_fields("bytes_in bytes_out paused_ns heard_ns"),
        *uint64_fields("write_ns idle_ns marked_ns marker"),
        *uint64_fields("writes written_bytes timed"),
        ("padding", c_uint8 * 16),  # These are flags that only the probe reads.
    )


class SliceRecord(Structure):
    """`struct probe_slice`, a millisecond or more of one thread's time."""

    _fields_ = (
        *uint64_fields("start_ns tail_ns end_ns cpu_ns held_ns"),
        *((name, c_uint32) for name in ("host_ns", "ocalls", "traps", "faults", "replies")),
        *((name, c_uint32) for name in ("blocks", "pid")),
        *((name, c_uint16) for name in ("slot", "number", "file")),
        ("call", c_uint8),
        ("wait", c_uint8),
    )


class PortRecord(Structure):
    """`struct probe_port`, which counts the exchanges on one listening port."""

    _fields_ = (
        ("number", c_uint64),
        ("slow_ns", c_uint64 * KINDS),
        *uint64_fields("hellos tls_signs paused like_http2"),
        ("longest_ns", c_uint64 * KINDS),
        ("bins", c_uint64 * BINS * KINDS),
    )


class RequestsRecord(Structure):
    """`struct probe_requests`, which is the whole of this part."""

    _fields_ = (
        *uint64_fields("is_serving since_ns until_ns keeps_slow untimed_connections"),
        ("ports", PortRecord * PORTS),
        *uint64_fields("slow_count slice_count"),
        ("slow", SlowRequestRecord * SLOW_REQUESTS),
        ("slices", SliceRecord * SLICES),
        ("connections", ConnectionRecord * _CONNECTIONS),
    )
