"""What is made of the probe's figures, in recordings with hardware's signature."""

import pytest

from sgxprof.analyzers import explain, self_test
from sgxprof.analyzers.observations import paging
from sgxprof.analyzers.priced import price
from sgxprof.collectors.stacks.weights import top_up
from sgxprof.core.probed import Calls, FileUse, Probed, ThreadSlot, Ticks, bin_s
from sgxprof.core.stacks import Stack
from sgxprof.core.statistics import Estimate
from sgxprof.tools.workflows import repeats

from ..builders import COSTS, WRITE, probed, profile, run_of, stack


def sizes(result):
    return {cause.id: cause.seconds for cause in result.causes}


def test_a_production_enclave_gets_exact_counts_and_a_budget():
    result = explain(probed(with_stacks=False))
    assert (result.counts.ocalls, result.counts.traps) == (300_000, 0)
    assert sizes(result)["transitions"] == pytest.approx(2.4, rel=0.05)
    assert "crypto" in {cause.id for cause in result.unjudged}


@pytest.mark.parametrize("factor", [0.5, 1, 2])
def test_the_ticks_size_transitions_and_expose_a_wrong_calibration(factor):
    result = explain(probed(costs=COSTS | {"ocall": 8e-6 * factor}))
    assert sizes(result)["transitions"] == pytest.approx(2.4, rel=0.02)
    assert result.causes[0].culprits[0].function == "append_log"
    assert {check.id for check in result.checks if not check.passed} == (
        set() if factor == 1 else {"ocall_cost"}
    )


def test_without_stacks_the_ticks_still_bound_a_calibration():
    result = explain(probed(with_stacks=False, costs=COSTS | {"ocall": 1e-6}))
    assert "ocall_cost" in {check.id for check in result.checks if not check.passed}
    assert result.causes[0].low_s < 2.4 < result.causes[0].high_s


def test_the_stacks_pass_alone_gives_names_and_advice_without_its_own_pauses():
    made = probed()
    (alone,) = (run for run in made.facts.runs if run.pass_name == "stacks")
    for run in made.facts.runs:
        run.role = "timed" if run is alone else "instrumented"
    result = explain(made)
    assert alone.wall_s > 3.4
    assert result.wall_s.sgx == pytest.approx(3.15)
    assert "append_log" in result.advice[0].text


def test_host_time_beyond_the_native_runs_is_part_of_the_transitions():
    made = probed()
    for run in made.runs_as("timed"):
        run.wall_s = run.cpu_s = run.busy_s = 4.15
        run.probe.thread_slots[0].ticks.host = 250
    result = explain(made)
    assert sizes(result)["transitions"] == pytest.approx(3.4, rel=0.02)
    assert abs(result.unexplained_s) < 0.05


def test_a_window_is_the_difference_of_two_readings():
    early = ThreadSlot(
        pid=1,
        calls={"read": Calls(count=2, bytes=10, host_s=1.0, bins={40: 2}), "open": Calls(count=1)},
        aex=5,
    )
    late = ThreadSlot(
        pid=1,
        calls={
            "read": Calls(count=5, bytes=40, host_s=4.0, bins={40: 2, 80: 3}),
            "open": Calls(count=1),
        },
        aex=9,
    )
    assert late.since(early) == ThreadSlot(
        pid=1, calls={"read": Calls(count=3, bytes=30, host_s=3.0, bins={80: 3})}, aex=4
    )


def test_quantiles_come_from_the_histogram():
    calls = Calls(count=100, bins={40: 98, 80: 2})
    assert (calls.quantile_s(0.5), calls.quantile_s(0.99)) == (bin_s(40), bin_s(80))
    assert bin_s(40) == pytest.approx(1.024e-6, rel=0.13)
    assert Calls().quantile_s(0.5) is None


def test_weights_add_up_to_the_exact_count():
    stacks = [Stack((0,), 90, request_bytes=900), Stack((1,), 9), Stack((2,), 1)]
    top_up(stacks, 205)
    assert [stack.samples for stack in stacks] == [185, 18, 2]
    assert stacks[0].request_bytes == 1850


@pytest.mark.parametrize(
    ("spread", "rounds", "enough"), [(0.001, 5, True), (0.001, 4, False), (0.2, 6, False)]
)
def test_a_program_is_repeated_until_its_interval_is_narrow(spread, rounds, enough):
    program_s = [1 + spread * (number % 2) for number in range(rounds)]
    assert repeats.are_enough(program_s, baseline_s=[0.5] * rounds) is enough
    assert repeats.are_enough(program_s) is enough
    assert (repeats.most_rounds(30), repeats.most_rounds(0.1)) == (1, 15)


def trial(writes=0, traps=0, faults=0, **profiles):
    lane = ThreadSlot(
        pid=1, calls={"pwrite": Calls(count=writes)}, eenter=writes, aex=traps, sync_signals=traps
    )
    use = FileUse("allowed/known", 1, writes, 0, writes * self_test.RECORD_BYTES)
    run = run_of(
        "probe",
        probe=Probed(period_s=0.004, thread_slots=[lane], files=[use]),
        faults_inside=Estimate.exact(faults),
    )
    return self_test.SelfTestRun(run, profiles)


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        ("OCALLs", trial(writes=self_test.WRITES), trial(writes=self_test.WRITES // 2)),
        ("Traps", trial(traps=self_test.TRAPS), trial(traps=self_test.TRAPS // 2)),
        ("Faults", trial(faults=self_test.PAGES + 9), trial(faults=self_test.PAGES // 512)),
    ],
)
def test_the_self_test_passes_what_is_right_and_nothing_else(case, right, wrong):
    judge = self_test.CASES[case].judge
    assert {finding.passed for finding in judge(right, trial())} == {True}
    assert {finding.passed for finding in judge(wrong, trial())} == {False}


def test_the_self_test_fails_stacks_that_lack_their_callers():
    cut = profile(stack(WRITE, self_test.WRITES))
    findings = self_test.CASES["Stacks"].judge(trial(time=cut, calls=cut), trial())
    assert not any(finding.passed for finding in findings)
    lost = trial()
    lost.run.cpu_s, lost.probe.thread_slots[0].ticks = 2.0, Ticks(crossing=500)
    assert not next(self_test.CASES["Ticks"].judge(lost, trial())).passed


def test_faults_on_mappings_outside_are_no_first_touches():
    made = probed(native_s=None)
    for run in made.facts.runs:
        run.probe.thread_slots[0].calls["mmap_untrusted"] = Calls(count=20_000)
        run.faults_inside = Estimate.exact(2048 + 2 * 20_000)
    assert paging.judge(price(made).observations).touches.value == 2048
