"""Page faults as hardware counts them: building an enclave causes some, which only perf leaves out."""

from unittest.mock import Mock

import pytest

from sgxprof.collectors.running import usage
from sgxprof.collectors.running.usage import Usage
from sgxprof.collectors.runtimes.gramine import fault_counter
from sgxprof.core.statistics import Estimate
from sgxprof.core.units import MIB

from ..builders import HOST_FAULTS, small_writes
from ..scenes import PAGES_PER_MIB, near, sizes, touching

GIB_PAGES = 1024 * PAGES_PER_MIB


def without_perf(made, building_faults):
    for run in made.runs_of("timing"):
        run.busy_s, run.faults = None, run.faults + building_faults
    return made


@pytest.mark.parametrize("building_faults", [GIB_PAGES, 512], ids=["small pages", "huge pages"])
@pytest.mark.parametrize("evidence", ["followed", "AEXs", "the total"])
def test_building_is_no_first_touch(building_faults, evidence):
    made = without_perf(touching(200), building_faults)
    if evidence == "followed":
        for run in made.runs_of("timing"):
            run.faults_inside = Estimate.exact(200 * PAGES_PER_MIB)
    if evidence != "AEXs":
        made.facts.runs[-1].log.counters[0].aex = None
    assert sizes(made) == {"first_touch": near(0.307), "startup": near(0.25)}


def test_transitions_keep_their_place_without_perf():
    made = without_perf(small_writes(200_000, keys={"sgx.enclave_size": "1G"}), GIB_PAGES)
    assert sizes(made) == {"transitions": near(1.6), "startup": near(0.25)}


def test_faults_are_counted_from_the_end_of_building(monkeypatch):
    def loader(pid, role):
        return Mock(pid=pid, cmdline=lambda: ["loader", "sgx/libpal.so", role, "app"])

    looks = [
        {1: Usage(faults=260_000)},
        {1: Usage(faults=263_000, catches_sigcont=True)},
        # Until it execs, the child has its parent's handlers.
        {1: Usage(faults=264_000, catches_sigcont=True), 2: Usage(catches_sigcont=True)},
        {1: Usage(faults=264_000, catches_sigcont=True), 2: Usage(faults=262_000)},
        {1: Usage(faults=264_000, catches_sigcont=True), 2: Usage(0.6, 0, 263_000, True)},
        {1: Usage(faults=264_000, catches_sigcont=True), 2: Usage(0.7, 0, 263_500, True)},
        {1: Usage(faults=273_000, catches_sigcont=True)},
    ]
    tracker = fault_counter.FaultTracker()
    for look in looks:
        monkeypatch.setattr(usage, "read", lambda _, look=look: look)
        tracker.add_loaders(loader(pid, "init" if pid == 1 else "child") for pid in look)
        tracker.update()
    assert (tracker.faults, tracker.children_cpu_s) == (Estimate(10_500, 10_500, 14_500), 0.7)


@pytest.mark.parametrize("reloads", [0, 150_000])
def test_root_sees_no_paging_in_first_touches(reloads):
    """The kernel reloads the pages that were evicted while the enclave was built."""
    small = {"machine": {"epc_bytes": 92 * MIB}, "keys": {"sgx.enclave_size": "256M"}}
    made = touching(120 if reloads else 60, reloads, **small)
    as_a_user = sizes(made)
    made.facts.runs[-1].reloads = made.facts.runs[0].faults - HOST_FAULTS
    assert sizes(made) == pytest.approx(as_a_user)
    assert ("epc_paging" in as_a_user) == bool(reloads)
