"""How the probe's slow exchanges, its slices and the stacks are joined, without a loader."""

import time
from types import SimpleNamespace

import pytest

from sgxprof.collectors.runtimes.gramine.probing.memory import EVENT_KINDS, TICK
from sgxprof.collectors.runtimes.gramine.probing.request_memory import (
    SLOW_REQUESTS,
    WAIT_STATES,
    RequestRecord,
    RequestsRecord,
    SliceRecord,
)
from sgxprof.collectors.runtimes.gramine.probing.requests import RequestCollector

MS = 1_000_000
FSYNC, FUTEX = range(2)
SAME_INDEXES = {index: index for index in range(10)}


class Probe:
    """Writes into the shared memory as the probe does. Times are in milliseconds."""

    def __init__(self):
        self.shared = RequestsRecord(is_serving=True)
        memory = SimpleNamespace(requests=self.shared, ocall_kinds=["fsync", "futex"], files=dict)
        memory.requests.ports[0].number = 80
        self.collector = RequestCollector(memory, keeps_slow=True)
        self.collector.recent_stacks.add([], time_ns=1000 * MS, clock_s=1)

    def slice(self, start, end, *, cpu=0, held=0, slot=0, call=None, state="queued"):
        self.shared.slices[self.shared.slice_count] = SliceRecord(
            start_ns=start * MS,
            tail_ns=start * MS,
            end_ns=end * MS,
            cpu_ns=cpu * MS,
            held_ns=held * MS,
            pid=7,
            slot=slot,
            blocks=call is not None,
            call=0 if call is None else call + 1,
            wait=WAIT_STATES.index(state),
        )
        self.shared.slice_count += 1

    def stack(self, stack, *, at, kind, slot=0, length=0):
        event = (at * MS, 1, length * MS, stack, slot * EVENT_KINDS + kind)
        self.collector.recent_stacks.events.append(event)

    def request(self, start, end, *, read=None):
        request = RequestRecord(start_ns=start * MS, read_ns=(read or start) * MS, end_ns=end * MS)
        entry = self.shared.slow[self.shared.slow_count % SLOW_REQUESTS]
        self.shared.slow_count += 1
        entry.request, entry.serial = request, self.shared.slow_count
        self.shared.ports[0].bins[0][300] += 1

    def slowest(self):
        return self.collector.slowest(self.collector.totals(), SAME_INDEXES)


@pytest.fixture
def probe():
    return Probe()


def test_a_request_in_its_socket_gets_the_rest_of_the_call_that_held_its_thread(probe):
    probe.slice(100, 140, call=FSYNC, state="io")
    probe.stack(3, at=140, kind=FSYNC, length=40)
    probe.request(110, 140, read=140)
    (exchange,) = probe.slowest()
    (pause,) = exchange.pauses
    assert (pause.state, pause.ocall, pause.stack) == ("io", "fsync", 3)
    assert (pause.seconds, exchange.start_s) == pytest.approx((0.03, 0.11))
    assert exchange.pid == 7


def test_time_inside_is_divided_into_work_holds_and_the_lack_of_a_core(probe):
    probe.slice(100, 120, cpu=5, held=3)
    probe.stack(2, at=110, kind=TICK)
    probe.request(100, 120)
    (exchange,) = probe.slowest()
    assert exchange.work.seconds == pytest.approx(0.005)
    assert [(share.profile, share.stack) for share in exchange.work.stacks] == [("time", 2)]
    assert [(p.state, round(p.seconds, 6)) for p in exchange.pauses] == [("queued", 0.012)]


def test_a_wait_for_a_lock_has_what_the_other_threads_did(probe):
    probe.slice(100, 130, call=FUTEX, state="lock")
    probe.slice(90, 120, slot=1, call=FSYNC, state="io")
    probe.slice(120, 130, slot=1, held=10)
    probe.stack(4, at=120, kind=FSYNC, slot=1, length=30)
    probe.request(100, 130)
    (pause,) = probe.slowest()[0].pauses
    assert pause.others_delayed_s == pytest.approx(0.01)
    assert [(share.stack, share.amount) for share in pause.meanwhile] == [(4, 0.02)]


def test_only_a_bounded_number_of_the_slowest_is_kept(probe):
    for length in range(1, 60_001):
        probe.request(1, 1 + length)
        if length % 10_000 == 0:
            probe.collector.update()
    assert probe.shared.ports[0].slow_ns[0] == 59_501 * MS
    slowest = probe.slowest()
    assert (len(slowest), slowest[0].duration_s) == (500, 60)


def test_the_last_request_of_an_open_connection_counts_if_it_began_in_the_window(probe):
    def open_connection(index):
        start_ns = time.monotonic_ns()
        probe.shared.connections[index].is_replying = True
        probe.shared.connections[index].request = RequestRecord(
            start_ns=start_ns, end_ns=start_ns + index * MS
        )

    open_connection(1)
    probe.request(1, 2)
    probe.collector.begin_window()
    open_connection(2)
    probe.collector.end_window()
    open_connection(3)
    ordinary = probe.collector.totals().ordinary
    assert (ordinary.count, ordinary.longest_s) == (1, 0.002)
