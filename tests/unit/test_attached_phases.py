"""What is made of the timeline of an enclave that was running already."""

import pytest

from sgxprof.analyzers import explain
from sgxprof.core import Recording
from sgxprof.core.facts import FORMAT, Counters, Facts, Load, Log, Run, Source
from sgxprof.core.timeline import NONE, Thread, Timeline, Tracks

from ..builders import profile, stack


def observed(*amounts, threads=1, stacks=None):
    """Each amount has its track's name and thread, its start and its end. It lasts 4 s in all.

    The track "time" has the samples of the first of the `stacks`.
    """
    tracks = Tracks()
    for name, thread, start_s, end_s, amount in amounts:
        stack_index = 0 if name == "time" else NONE
        tracks.add((name, thread, stack_index), start_s, end_s, amount)

    def total(*names):
        return sum(row[-1] for row in amounts if row[0] in names)

    ocalls = total("ocall of any kind")
    counters = Counters(pid=7, eenter=ocalls, eexit=ocalls, aex=0, sync_signals=total("traps"))
    run = Run(
        pass_name="timing",
        role="timed",
        wall_s=4,
        cpu_s=total("inside", "host"),
        load=Load(ready_s=None),
        log=Log(counters=[counters]),
    )
    facts = Facts(format=FORMAT, created="", runtime="gramine-sgx", window="load", runs=[run])
    facts.options = {"--pid": "7", "--duration": "4"}
    made = Recording(facts)
    if stacks:
        made.add_profile("stacks-time", stacks, Source(kind="time", run=0))
    rows = [Thread(pid=7, slot=slot + 1) for slot in range(threads)]
    made.add_timeline(Timeline(seconds=4, threads=rows, tracks=tracks.build()), 0)
    return made


def test_phases_come_from_the_counts_and_from_idleness():
    result = explain(
        observed(
            ("io", 0, 0, 1, 1),
            ("inside", 0, 1, 4, 3),
            ("ocall of any kind", NONE, 2, 3, 80_000),
            ("traps", NONE, 3, 4, 40_000),
        )
    )
    names = ["waiting", "computing", "making OCALLs", "trapping"]
    assert [phase.name for phase in result.phases] == names
    assert [phase.end_s for phase in result.phases] == pytest.approx([1, 2, 3, 4], abs=0.02)
    assert [phase.counts.ocalls for phase in result.phases] == [0, 0, 80_000, 0]


@pytest.mark.parametrize("period_s", [0.004, 0.05])
def test_idleness_is_a_phase_however_few_stacks_were_read(period_s):
    samples = round(3 / period_s)
    stacks = profile(stack("main;crunch", samples, phase="load"), period_s=period_s)
    result = explain(
        observed(
            ("io", 0, 0, 0.5, 0.5),
            ("inside", 0, 0.5, 3.5, 3),
            ("time", NONE, 0.5, 3.5, samples),
            ("io", 0, 3.5, 4, 0.5),
            stacks=stacks,
        )
    )
    assert [phase.name for phase in result.phases] == ["waiting", "crunch", "waiting"]
    assert [phase.end_s for phase in result.phases] == pytest.approx([0.5, 3.5, 4], abs=0.02)


def test_a_pool_under_a_light_load_is_not_held_back():
    result = explain(
        observed(
            *(("inside", thread, 0, 4, 0.4) for thread in range(4)),
            *(("lock", thread, 0, 4, 3.6) for thread in range(4)),
            ("inside", 0, 1, 2, 0.9),
            ("inside", 1, 1, 2, 0.9),
            threads=4,
        )
    )
    assert (result.concurrency.threads, result.concurrency.held_back_by) == (4, None)
    assert result.waits == []
