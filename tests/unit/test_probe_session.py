"""What all sessions have in common, apart from any runtime."""

import threading

import pytest

from sgxprof.collectors.probing.session import ProbeSession
from sgxprof.collectors.probing.snapshot import LiveCounts


class ListedCounts(ProbeSession):
    """Reads its counts of OCALLs from a list, and notes the steps of its life."""

    def __init__(self, readings=(), step=None):
        super().__init__()
        self.readings = iter(readings)
        self.step = step
        self.events = []

    def _start(self):
        if self.step:
            self._repeat(self.step, first_pause_s=0)

    def _read_counts(self):
        counts = LiveCounts(ocalls=next(self.readings))
        return counts, {7: counts}

    def _detach(self):
        self.events.append("detach")

    def store_results(self, result):
        raise NotImplementedError

    def _close(self):
        self.events.append("close")


def test_a_counter_that_dips_as_it_is_read_never_goes_down():
    session = ListedCounts([5, 3, 8])
    snapshots = [session.snapshot() for _ in range(3)]
    assert [snapshot.total.ocalls for snapshot in snapshots] == [5, 5, 8]
    assert [snapshot.by_pid[7].ocalls for snapshot in snapshots] == [5, 5, 8]
    assert snapshots[-1].total.aexs is None


def test_a_session_detaches_and_closes_only_once():
    with ListedCounts([1, 1]) as session:
        session.start()
        session.detach()
        assert session.snapshot().elapsed_s == session.snapshot().elapsed_s
        session.close()
    assert session.events == ["detach", "close"]


def test_a_failure_in_the_background_is_raised_instead_of_stale_counts():
    has_run = threading.Event()

    def fail():
        has_run.set()
        raise OSError("unreadable")

    with ListedCounts([1], step=fail) as session:
        session.start()
        assert has_run.wait(30)
        session.detach()
        with pytest.raises(OSError, match="unreadable"):
            session.snapshot()
