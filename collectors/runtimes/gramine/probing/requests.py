"""Reads the times of a server's requests from the probe, and keeps the slowest with their history.

core/requests.py explains what an exchange is. The probe counts each in a histogram. It also lists
those that are slower than a bound, which this module raises as it collects slower ones.
"""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from .....core.requests import Durations, Exchanges, SlowExchange, bin_of
from .memory import GramineProbeMemory
from .request_history import History, RecentStacks, renumbered
from .request_memory import KINDS, PORTS, SLICES, SLOW_REQUESTS, UNCLEAR, PortRecord, RequestRecord

# This many of the slowest exchanges of each port and kind are kept, which is 1% of 50,000.
_MOST_KEPT = 500
# The history of an exchange is complete when its threads have ended their slices, and its stacks
# have been passed on.
_SETTLING_NS = 200_000_000
# The histories are looked up at least this often, so that the recent stacks still cover them.
_LOOK_UP_NS = 20_000_000_000
# Exchanges that last for seconds have long histories. One look-up reads about a second's work of
# those, with the slowest first.
_MOST_SLICES_READ = 100_000


@dataclass
class _Kept:
    request: RequestRecord
    duration_ns: int
    explained: SlowExchange | None = None


class RequestCollector:
    """Follows the exchanges of all the processes of one run."""

    def __init__(self, memory: GramineProbeMemory, *, keeps_slow: bool) -> None:
        """With `keeps_slow`, the recorder of the run's timeline must feed `recent_stacks`."""
        self.recent_stacks = RecentStacks()
        self._memory = memory
        self._shared = memory.requests
        self._shared.keeps_slow = keeps_slow
        for port in self._shared.ports:
            port.slow_ns[UNCLEAR] = (1 << 64) - 1
        # The keys are the index of a port, and a kind.
        self._kept: dict[tuple[int, int], list[_Kept]] = defaultdict(list)
        self._taken = 0  # This many entries of the ring of slow exchanges have been read.
        # The histories were last looked up at this time, and at this count of slices.
        self._looked_up_ns = time.monotonic_ns()
        self._looked_up_slices = 0

    def begin_window(self) -> None:
        """Forget all exchanges so far."""
        shared = self._shared
        shared.since_ns = time.monotonic_ns()
        shared.untimed_connections = 0
        for port in self._used_ports():
            port.paused = 0
            port.like_http2 = 0
            port.slow_ns[:UNCLEAR] = [0] * UNCLEAR
            for kind in range(KINDS):
                port.bins[kind][:] = [0] * len(port.bins[kind])
                port.longest_ns[kind] = 0
        self._kept.clear()
        self._taken = shared.slow_count

    def end_window(self) -> None:
        """Leave out the exchanges that begin from now on."""
        self._shared.until_ns = time.monotonic_ns()

    def update(self) -> None:
        """Take the new slow exchanges, and save their histories before those are overwritten."""
        if not (self._shared.is_serving and self._shared.keeps_slow):
            return
        self._keep(self._newly_listed(may_wait=True))
        now_ns = time.monotonic_ns()
        is_half_full = self._shared.slice_count - self._looked_up_slices >= SLICES // 2
        if is_half_full or now_ns - self._looked_up_ns >= _LOOK_UP_NS:
            self._look_up_histories(before_ns=now_ns - _SETTLING_NS)

    def totals(self) -> Exchanges | None:
        """Return the exchanges of a server that has ended, or None for any other program."""
        shared = self._shared
        if not shared.is_serving:
            return None
        uncounted = defaultdict(list)
        for request in self._uncounted():
            uncounted[self._port_of(request).number].append(request)
        ports = {
            port.number: _exchanges_of(port, uncounted[port.number]) for port in self._used_ports()
        }
        return replace(
            sum(ports.values(), Exchanges()),
            untimed_connections=shared.untimed_connections,
            ports=ports if len(ports) > 1 else {},
        )

    def slowest(self, totals: Exchanges, stack_indexes: Mapping[int, int]) -> list[SlowExchange]:
        """Return the slowest 1% of each port and kind that are kept, once the server has ended.

        `stack_indexes` maps the unwinder's stacks to those in the profiles.
        """
        self._keep(self._newly_listed(may_wait=False))
        self._keep(self._uncounted())
        count = totals.ordinary.count + totals.openings.count + totals.handshakes.count
        for kept in self._kept.values():
            del kept[count // 100 + 1 :]
        self._look_up_histories(before_ns=time.monotonic_ns())
        explained = [
            entry.explained for kept in self._kept.values() for entry in kept if entry.explained
        ]
        explained.sort(key=lambda exchange: -exchange.duration_s)
        return [renumbered(exchange, stack_indexes) for exchange in explained]

    def _used_ports(self) -> list[PortRecord]:
        return [port for port in self._shared.ports if port.number]

    def _port_of(self, request: RequestRecord) -> PortRecord:
        port: PortRecord = self._shared.ports[request.port % PORTS]
        return port

    def _is_in_window(self, request: RequestRecord) -> bool:
        has_ended = self._shared.until_ns and request.start_ns >= self._shared.until_ns
        return request.start_ns >= self._shared.since_ns and not has_ended

    def _uncounted(self) -> Iterator[RequestRecord]:
        """Yield the last exchange of each connection that the server never closed."""
        for connection in self._shared.connections:
            if connection.is_replying and self._is_in_window(connection.request):
                yield connection.request

    def _newly_listed(self, *, may_wait: bool) -> Iterator[RequestRecord]:
        """With `may_wait`, an entry that is still being written is left for the next call."""
        count = self._shared.slow_count
        for index in range(max(self._taken, count - SLOW_REQUESTS), count):
            entry = self._shared.slow[index % SLOW_REQUESTS]
            if entry.serial <= index and may_wait:
                return
            self._taken = index + 1
            if entry.serial == index + 1 and self._is_in_window(entry.request):
                yield entry.request

    def _keep(self, requests: Iterator[RequestRecord]) -> None:
        for request in requests:
            # The probe may overwrite the entry at any time, so it is the copy that is checked.
            copy = RequestRecord.from_buffer_copy(request)
            if copy.kind < UNCLEAR:
                self._kept[copy.port % PORTS, copy.kind].append(_Kept(copy, copy.duration_ns))
        for (port, kind), kept in self._kept.items():
            kept.sort(key=lambda entry: -entry.duration_ns)
            del kept[_MOST_KEPT:]
            if len(kept) == _MOST_KEPT:
                self._shared.ports[port].slow_ns[kind] = kept[-1].duration_ns

    def _look_up_histories(self, *, before_ns: int) -> None:
        self._looked_up_ns = time.monotonic_ns()
        self._looked_up_slices = self._shared.slice_count
        waiting = [
            entry
            for kept in self._kept.values()
            for entry in kept
            if not entry.explained and entry.request.end_ns < before_ns
        ]
        if not waiting:
            return
        history = History(self._memory, self.recent_stacks)
        for entry in waiting:
            if history.slices_read >= _MOST_SLICES_READ:
                return
            port = self._port_of(entry.request).number
            entry.explained = replace(history.explain(entry.request), port=port)


def _exchanges_of(port: PortRecord, uncounted: list[RequestRecord]) -> Exchanges:
    bins = [
        Counter({number: count for number, count in enumerate(counts) if count})
        for counts in port.bins
    ]
    longest_ns = list(port.longest_ns)
    for request in uncounted:
        kind = request.kind % KINDS
        bins[kind][bin_of(request.duration_ns)] += 1
        longest_ns[kind] = max(longest_ns[kind], request.duration_ns)
    ordinary, openings, handshakes, unclear = (
        Durations(bins=dict(sorted(bins[kind].items())), longest_s=longest_ns[kind] / 1e9)
        for kind in range(KINDS)
    )
    return Exchanges(
        ordinary=ordinary,
        openings=openings,
        handshakes=handshakes,
        unclear=unclear.count,
        paused=port.paused + sum(bool(request.is_paused) for request in uncounted),
        like_http2=port.like_http2,
        hellos=port.hellos,
        tls_signs=port.tls_signs,
    )
