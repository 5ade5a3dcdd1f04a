"""The sizes and the advice for a host with several enclaves, as either runtime, without it."""

import pytest
from msgspec.structs import replace

from sgxprof.analyzers import explain
from sgxprof.core.probed import StackPeak
from sgxprof.core.recording import Recording
from sgxprof.core.units import GIB, KIB, MIB
from sgxprof.tools.reports import render

from ..builders import saved
from .test_recorded import RECORDING

SHRINKING = {"heap_size", "stack_size", "fewer_tcs"}
RUNTIMES = ["open-enclave", "sgx-sdk"]


def stacks(deepest_bytes):
    return [StackPeak(bytes=deepest_bytes, is_exact=True)] * 8


def recorded(runtime, **second):
    """Returns a recording of two enclaves that use little, but for the second one's changes."""
    recording = Recording.load(RECORDING)
    recording.facts.runtime = runtime
    [run] = recording.facts.runs
    first = replace(
        run.enclaves[0],
        name="first",
        created=3,
        built_bytes=100 * MIB,
        heap_bytes=64 * MIB,
        stack_bytes=4 * MIB,
        slots=8,
        peak_heap_bytes=500 * KIB,
        stack_peaks=stacks(4 * KIB),
    )
    run.enclaves = [first, replace(first, name="second", **second)]
    return recording


def shrinking(recording):
    return [piece for piece in explain(recording).advice if piece.id in SHRINKING]


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(
    ("second", "advised"),
    [
        ({}, SHRINKING),
        ({"peak_heap_bytes": None}, {"stack_size", "fewer_tcs"}),
        ({"peak_heap_bytes": 60 * MIB}, {"stack_size", "fewer_tcs"}),
        ({"stack_peaks": []}, {"heap_size", "fewer_tcs"}),
        ({"stack_peaks": stacks(3 * MIB)}, {"heap_size", "fewer_tcs"}),
        ({"out_of_tcs": 1}, set()),
        ({"failed_ecalls": {1: 1}}, set()),
    ],
)
def test_enclaves_with_the_same_settings_shrink_only_together(runtime, second, advised):
    assert sorted(piece.id for piece in shrinking(recorded(runtime, **second))) == sorted(advised)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_run_that_was_stopped_has_not_shown_what_it_needs(runtime):
    recording = recorded(runtime)
    recording.facts.runs[0].stopped = "timeout"
    assert shrinking(recording) == []


@pytest.mark.parametrize(
    ("runtime", "setting"),
    [("open-enclave", {"NumHeapPages": 4096}), ("sgx-sdk", {"HeapMaxSize": "0x1000000"})],
)
def test_the_advised_heap_holds_the_larger_peak(runtime, setting):
    pieces = shrinking(recorded(runtime, peak_heap_bytes=10 * MIB))
    assert [piece.set for piece in pieces if piece.id == "heap_size"] == [setting]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_an_enclave_with_other_settings_does_not_hold_one_back(runtime):
    pieces = shrinking(recorded(runtime, heap_bytes=32 * MIB, peak_heap_bytes=None))
    [heap] = [piece for piece in pieces if piece.id == "heap_size"]
    assert heap.text.startswith("Shrink the heap of first:")


@pytest.mark.parametrize("simulated", [True, False])
@pytest.mark.parametrize(
    ("built_bytes", "text"),
    [(100 * MIB, "6 enclaves of 100 MiB"), (120 * MIB, "6 enclaves of 660 MiB in all")],
)
def test_the_start_counts_the_enclaves(simulated, built_bytes, text):
    recording = recorded("sgx-sdk", built_bytes=built_bytes, creating_s=0.1)
    for enclave in recording.facts.runs[0].enclaves:
        enclave.simulated = simulated
    assert text.encode() in render("text", explain(recording), False)


@pytest.mark.parametrize(("built_bytes", "exceeds"), [(GIB // 2, False), (2 * GIB, True)])
def test_only_one_enclave_by_itself_is_said_to_exceed_the_epc(built_bytes, exceeds):
    recording = recorded("open-enclave", built_bytes=built_bytes)
    recording.facts.machine = replace(recording.facts.machine, epc_bytes=GIB)
    [paging] = [cause for cause in explain(recording).unjudged if cause.id == "epc_paging"]
    assert bool(paging.hint) == exceeds


@pytest.mark.parametrize(("failed_ecalls", "status"), [({}, 0), ({1: 3}, 1)])
def test_no_gate_passes_a_change_that_makes_ecalls_fail(cli, failed_ecalls, status):
    for folder, failed in (("before", {}), ("after", failed_ecalls)):
        recording = recorded("open-enclave", failed_ecalls=failed)
        recording.facts.timelines = []
        saved(recording, folder)
    done = cli("diff", "before", "after", "--fail-over", "ocalls=5")
    assert (done.status, b"ECALLs failed in one" in done.data) == (status, status == 1)
