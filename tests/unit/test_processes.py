"""Each row of the table of processes is about one process."""

import pytest

from sgxprof.analyzers import explain
from sgxprof.analyzers.observations.processes import in_start_order
from sgxprof.core.facts import Counters, Log
from sgxprof.core.units import MIB

from ..builders import add_profile, add_run, profile, recording, stack


def rows(made):
    return [(r.ocalls, r.cpu_share, r.peak_bytes // MIB) for r in explain(made).processes]


def forked(ocalls, sampled):
    """By pid, in the order in which the profiles were written: OCALLs; and samples, MiB and OCALLs."""
    aex = [stack("main", samples, pid=pid) for pid, (samples, _, _) in sampled.items()]
    made = recording(2, load_s=(0.2,) * len(ocalls), peak_mib=None, aex=aex)
    outer = (stack("host:sgx_ocall_read", count, pid=pid) for pid, count in ocalls.items())
    add_profile(made, "ocall_outer", profile(*outer))
    peaks = {pid: mib * MIB for pid, (_, mib, _) in sampled.items()}
    counters = [Counters(pid=pid, eexit=count) for pid, (_, _, count) in sampled.items()]
    add_run(made, "aex", peak_bytes=peaks, log=Log(counters=counters))
    return made


def test_a_child_that_ends_first_is_not_the_parent():
    made = forked({12: 7581, 10: 54_059}, {70: (90, 200, None), 72: (10, 50, None)})
    assert rows(made) == [(54_059, 0.9, 200), (7581, 0.1, 50)]


def test_children_that_swap_places_between_passes():
    made = forked(
        {11: 900, 12: 50_000, 10: 2000},
        {70: (10, 20, 2010), 71: (85, 300, 50_020), 72: (5, 9, 890)},
    )
    assert rows(made) == [(2000, 0.1, 20), (900, 0.05, 9), (50_000, 0.85, 300)]


def test_a_childs_start_is_fork_even_if_its_samples_come_first():
    aex = [stack("os:libos_init", 100, phase="startup", pid=9), stack("main", 100, pid=8)]
    found = explain(recording(1.5, native_s=0.5, load_s=(0.25, 0.25), aex=aex)).causes
    assert (found[0].id, found[0].seconds) == ("fork", pytest.approx(0.75, rel=0.05))


def test_pids_that_begin_again():
    assert in_start_order([305, 32_760, 32_767]) == [32_760, 32_767, 305]
    assert in_start_order([50_000, 305]) == [305, 50_000]
