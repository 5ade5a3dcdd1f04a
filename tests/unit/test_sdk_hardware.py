"""What the SDK's model makes of the events on hardware: traps, growth and page faults."""

import pytest

from sgxprof.analyzers import explanation
from sgxprof.core.costs import Costs
from sgxprof.core.facts import FORMAT, Calibration, Contention, Facts, Gramine, Machine, Run
from sgxprof.core.probed import Calls, CountedEnclave, HardwareEvents, Probed, ThreadSlot
from sgxprof.core.recording import Recording
from sgxprof.core.statistics import Estimate
from sgxprof.core.units import GIB, KIB, MIB, PAGE_BYTES

from ..goldens import FORMAT_2

PAGES_A_MIB = MIB // PAGE_BYTES
FIXED = {"built_bytes": 257 * MIB, "heap_bytes": 256 * MIB, "most_heap_bytes": 256 * MIB}
GROWING = {
    "uses_edmm": True,
    "built_bytes": 2 * MIB,
    "heap_bytes": MIB,
    "least_heap_bytes": 4 * KIB,
    "most_heap_bytes": GIB,
    "added_thread_bytes": 24 * KIB,
    "pooled_slots": 1,
}


def recording(sizes, events, *, peak_mib=None, epc_mib=65536, wall_s=10.0, **run):
    enclave = CountedEnclave(
        name="e.so",
        simulated=False,
        debug=peak_mib is not None,
        created=1,
        creating_s=0.01,
        stack_bytes=256 * KIB,
        slots=2,
        peak_heap_bytes=None if peak_mib is None else peak_mib * MIB + 4 * KIB,
        events=None if events is None else HardwareEvents(**events),
        **sizes,
    )
    slot = ThreadSlot(pid=1, slot=1, calls={"ecall work": Calls(count=1, host_s=wall_s / 2)})
    timed = Run(
        pass_name="probe",
        role="timed",
        status=0,
        wall_s=wall_s,
        cpu_s=wall_s,
        probe=Probed(period_s=0.005, thread_slots=[slot]),
        enclaves=[enclave],
        **run,
    )
    machine = Machine(cores=4, epc_bytes=epc_mib and epc_mib * MIB)
    facts = Facts(
        format=FORMAT, created="", runtime="sgx-sdk", command=["a"], machine=machine, runs=[timed]
    )
    return Recording(facts)


def explained(*arguments, **options):
    return explanation.build(recording(*arguments, **options), Costs("icelake"))


def seconds(result):
    """The start-up is always listed, and so is left out."""
    return {cause.id: cause.seconds for cause in result.causes if cause.id != "startup"}


def unjudged(result):
    return {cause.id: cause for cause in result.unjudged}


def advice(result):
    return {piece.id: piece for piece in result.advice}


def test_a_heap_that_grows_once_is_priced_by_its_peak_and_told_to_keep_it():
    result = explained(GROWING, {"faults": 600 * PAGES_A_MIB + 50}, peak_mib=600)
    assert seconds(result) == {"edmm": pytest.approx(600 * PAGES_A_MIB * 12e-6, rel=0.01)}
    kept = hex(601 * MIB)
    assert advice(result)["heap_min_size"].set == {"HeapMinSize": kept, "HeapInitSize": kept}
    # The pages would have to be built and touched instead, so little is promised.
    assert advice(result)["heap_min_size"].saving_s is None


def test_a_heap_that_grows_and_shrinks_is_counted_by_what_was_removed_even_in_production():
    pages = 1000 * PAGES_A_MIB
    result = explained(GROWING, {"faults": pages, "removed_pages": pages})
    assert seconds(result) == {"edmm": pytest.approx(pages * 12e-6)}
    assert "HeapMinSize" in advice(result)["heap_min_size"].text
    assert "edmm" not in unjudged(result)


def test_regrowth_promises_all_but_the_cost_of_keeping_the_peak():
    pages = 1000 * PAGES_A_MIB
    result = explained(GROWING, {"faults": pages, "removed_pages": pages}, peak_mib=10)
    saving_s = advice(result)["heap_min_size"].saving_s
    assert 0.98 * seconds(result)["edmm"] < saving_s < seconds(result)["edmm"]


def test_removed_pages_have_their_calibrated_cost_or_else_the_hosts_time():
    events = {"faults": 100_000, "removed_pages": 100_000, "memory_calls_ns": 200_000_000}
    shrinking = recording(GROWING, events, peak_mib=10)
    calibration = Calibration(
        format=1,
        created="",
        machine=Machine(),
        gramine=Gramine(),
        runtime="sgx-sdk",
        costs={"edmm_remove": Estimate.exact(5e-6)},
    )
    for costs, expected_s in ((Costs("icelake"), 0.2), (Costs("icelake", calibration), 0.5)):
        growth = explanation.build(shrinking, costs).causes[0]
        assert growth.parts["shrinking"] == pytest.approx(expected_s)


def test_faults_that_may_be_growth_or_the_hosts_memory_are_not_priced():
    result = explained(GROWING, {"faults": 600 * PAGES_A_MIB})
    assert not seconds(result)
    assert "153,600 page faults" in unjudged(result)["edmm"].hint
    assert "first_touch" in unjudged(result)


@pytest.mark.parametrize("sizes", [FIXED, GROWING])
def test_faults_beyond_the_peak_of_an_enclave_that_fits_are_first_touches(sizes):
    result = explained(sizes, {"faults": 500_000}, peak_mib=1)
    assert list(seconds(result)) == ["first_touch"]
    assert not {"edmm", "epc_paging"} & unjudged(result).keys()


def test_faults_beyond_the_first_touches_are_reloads_if_the_epc_is_exceeded():
    result = explained(FIXED, {"faults": 500_000}, peak_mib=200, epc_mib=92)
    reloads = 500_000 - 201 * PAGES_A_MIB
    assert seconds(result)["epc_paging"] == pytest.approx(reloads * 11.8e-6, rel=0.01)
    assert "working_set" in advice(result)


def test_a_large_enclave_whose_pages_are_touched_once_is_not_paging():
    result = explained(FIXED, {"faults": 200 * PAGES_A_MIB}, peak_mib=200, epc_mib=92)
    assert list(seconds(result)) == ["first_touch"]


def test_an_idle_ksgxd_rules_paging_out():
    result = explained(FIXED, {"faults": 500_000}, peak_mib=200, epc_mib=92, ksgxd_cpu_s=0.0)
    assert "epc_paging" not in seconds(result) | unjudged(result)


def test_paging_is_not_judged_without_the_size_of_the_epc():
    result = explained(FIXED, {"faults": 500_000}, epc_mib=None)
    assert "epc_paging" not in seconds(result)
    assert "--epc" in unjudged(result)["epc_paging"].command


def test_traps_of_a_production_enclave_are_counted_without_their_instruction():
    result = explained(FIXED, {"traps": 100_000})
    assert result.counts.traps == 100_000
    assert result.causes[0].parts == {"unknown": pytest.approx(100_000 * 16.1e-6)}
    assert "debug enclave" in advice(result)["avoid_traps"].text


def test_stacks_threads_and_regions_each_get_their_setting():
    def advised(**events):
        return advice(explained(GROWING, {"faults": 50_000} | events, peak_mib=0, wall_s=2.0))

    stacks = advised(stack_exceptions=20_000, stack_pages=50_000)
    assert stacks["stack_min_size"].set == {"StackMinSize": hex(256 * KIB)}
    threads = advised(added_threads=1000, faults=6000)
    assert threads["tcs_min_pool"].set == {"TCSMinPool": 1001, "TCSNum": 1002}
    assert list(advised(demanded_pages=50_000)) == ["commit_now"]


def test_waiting_for_a_core_does_not_squeeze_the_priced_events_out():
    busy = recording(FIXED, {"traps": 100_000}, wall_s=6.0)
    (run,) = busy.facts.runs
    run.cpu_s, run.enclaves[0].creating_s = 3.0, 3.0
    run.contention = Contention(
        running_s=3.0, queued_s=3.0, machine_s=24.0, stolen_s=0, throttled_s=0
    )
    result = explanation.build(busy, Costs("icelake"))
    assert seconds(result)["emulation"] == pytest.approx(100_000 * 16.1e-6)


def test_without_events_nothing_is_ruled_out():
    assert {"emulation", "first_touch"} <= unjudged(explained(FIXED, None)).keys()


def test_a_quiet_enclave_has_none_of_these_causes():
    result = explained(GROWING, {"faults": 40}, peak_mib=0)
    assert not seconds(result)
    assert {"emulation", "edmm", "epc_paging", "first_touch"} <= set(result.negligible)


@pytest.mark.parametrize(
    ("name", "cause", "count", "function", "piece"),
    [
        ("sdk_traps", "emulation", 20_000, "detect_features", "cache_cpuid"),
        ("sdk_growth", "edmm", 8 * 8 * PAGES_A_MIB, "allocate_rows", "heap_min_size"),
        ("sdk_paging", "epc_paging", 3 * 40 * PAGES_A_MIB, "sum_rows", "working_set"),
    ],
)
def test_what_was_planted_in_a_stored_recording_is_found(cli, name, cause, count, function, piece):
    result = cli("explain", FORMAT_2 / name, "--format=json").json
    first = next(each for each in result["causes"] if each["id"] != "startup")
    assert first["id"] == cause
    assert int(first["evidence"][0].split()[0].replace(",", "")) == pytest.approx(count, rel=0.01)
    assert first["culprits"][0]["function"] == function
    assert function in next(each["text"] for each in result["advice"] if each["id"] == piece)
    assert {each["id"] for each in result["unjudged"]} == {"store_bypass", "memory_encryption"}


def test_samples_in_the_heaps_growth_do_not_narrow_its_range(cli):
    """Nearly all of this run was growth, at three times the published cost."""
    result = cli("explain", FORMAT_2 / "sdk_growth", "--format=json").json
    assert result["causes"][0]["high_s"] > 0.8 * result["wall_s"]["sgx"]


def test_the_stacks_of_traps_add_up_to_their_count():
    traps = Recording.load(FORMAT_2 / "sdk_traps").profile("stacks-traps")
    assert sum(stack.samples for stack in traps.stacks) == 20_000
    assert {stack.trap for stack in traps.stacks} == {"cpuid"}
