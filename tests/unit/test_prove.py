"""`record --prove` without an enclave: slopes, savings, reports and refusals.

The series are made up, on top of a stored recording of 60,000 small writes that supplies the cost.
"""

import random

import pytest

from sgxprof.analyzers import explanation
from sgxprof.analyzers.priced import price
from sgxprof.analyzers.proofs import savings, slope, targets
from sgxprof.core import Recording
from sgxprof.core.delays import LEVELS, DelayedRun, DelaySeries, DelayTarget, ThreadWork
from sgxprof.core.statistics import trimmed_mean
from sgxprof.core.timeline import TimeRange
from sgxprof.core.validation import Damage, check_facts
from sgxprof.tools.reports import html, markdown, text

from ..goldens import FORMAT_2

EVENTS = 60_000
DELAY_S = 8e-6
NO_GRAPHS = {"time": "No stacks were taken."}


def series(wall_s, *, target=targets.ALL_OCALLS, noise_s=0.001, threads=(), seed=1, rounds=8):
    """`wall_s` gives a run's time from all the delay that was spent in it."""
    noise = random.Random(seed)

    def run(level):
        spent_s = level * DELAY_S * EVENTS
        noisy_s = abs(wall_s(spent_s) + noise.gauss(0, noise_s))
        return DelayedRun(wall_s=noisy_s, events=EVENTS, spent_s=spent_s, threads=list(threads))

    return DelaySeries(target=target, rounds=[list(map(run, LEVELS)) for _ in range(rounds)])


def chosen(name):
    priced = price(Recording.load(FORMAT_2 / name))
    return targets.choose(priced, explanation.explain(priced).advice)


def explained(wall_s, time_range=None, **options):
    recording = Recording.load(FORMAT_2 / "probe_c")
    recording.facts.delays = [series(wall_s, target=chosen("probe_c")[0], **options)]
    return explanation.build(recording, time_range=time_range)


def batching(result):
    return next(piece for piece in result.advice if piece.id == "batch_io")


def test_targets_are_the_kinds_and_files_of_the_advice_or_else_the_whole_cause():
    (writes,) = chosen("probe_c")
    assert writes.kinds == ("pwrite",)
    assert targets.describe(writes).startswith("pwrite OCALLs on ")
    assert chosen("probe_server") == [targets.ALL_OCALLS]
    assert not any(target.kinds for target in chosen("probe_c_fixed"))


def test_a_cost_on_the_critical_path_is_saved_whole():
    result = explained(lambda spent_s: 2 + spent_s)
    (saving,), (details,) = result.experiments, result.experiment_details
    assert saving.saving_s == pytest.approx(EVENTS * details.each_s, rel=0.01)
    assert saving.low_s < saving.saving_s < saving.high_s
    (note,) = details.notes  # The stored recording has neither stacks nor a calibration.
    assert (saving.cause, "cost of one event" in note) == ("transitions", True)
    assert batching(result).measured_saving_s == pytest.approx(saving.saving_s, rel=0.1)


def test_a_cost_beside_the_critical_path_saves_nothing_and_its_advice_comes_last():
    assert explained(lambda spent_s: 2 + spent_s).advice[0].id == "batch_io"
    result = explained(lambda spent_s: 2)
    assert result.experiments[0].high_s < 0.01
    assert batching(result).saving_s > 0.3
    assert result.advice[0].id != "batch_io"


def test_a_thread_that_only_the_delay_makes_critical_is_no_saving():
    result = explained(lambda spent_s: max(2, 1.7 + spent_s))
    assert result.experiments[0].saving_s < 0.01
    assert "straight line" in result.experiment_details[0].notes[0]


def test_the_saving_ends_where_another_thread_becomes_the_limit():
    threads = [ThreadWork(cpu_s=2, events=EVENTS), ThreadWork(cpu_s=1.9, events=0)]
    result = explained(lambda spent_s: 2 + spent_s, threads=threads)
    assert result.experiments[0].saving_s == pytest.approx(0.1, abs=0.005)
    assert result.experiments[0].high_s > 0.3
    assert "another thread would become the limit" in result.experiment_details[0].notes[0]


def test_the_range_allows_for_a_thread_that_cannot_start_before_the_others_own_work_is_done():
    threads = [ThreadWork(cpu_s=2, events=EVENTS), ThreadWork(cpu_s=0.3, events=0)]
    recording = Recording.load(FORMAT_2 / "probe_c")
    recording.facts.delays = [series(lambda spent_s: 2 + spent_s, threads=threads)]
    (proof,) = savings.of_recording(price(recording), overhead=None)
    assert proof.saving.low_s == pytest.approx(proof.saving.saving_s - 0.3, abs=0.01)
    assert "Another thread may become the limit" in proof.details.notes[0]


def test_no_saving_exceeds_the_overhead():
    result = explained(lambda spent_s: 99 + 100 * spent_s)
    assert result.experiments[0].saving_s == pytest.approx(result.overhead_s)
    assert "native run" in result.experiment_details[0].notes[0]


def test_a_noisy_result_says_so_and_ranks_nothing():
    result = explained(lambda spent_s: 2, noise_s=0.5)
    assert result.experiment_details[0].noisy
    assert result.advice[0].id == "batch_io" and not result.advice[0].measured_saving_s
    (row,) = [line for line in text.render(result, False).splitlines() if b"too noisy" in line]
    assert b"unknown" in row and b"%" not in row


def test_a_load_of_fixed_length_is_judged_by_its_requests():
    fixed_length = series(lambda spent_s: 2, noise_s=0)
    for runs in fixed_length.rounds:
        for run in runs:
            run.work = round(1e6 * 2 / (2 + run.spent_s))
    assert slope.fit(fixed_length).critical_events.value == pytest.approx(EVENTS, rel=0.001)


def test_the_interval_holds_the_true_slope_and_a_straight_line_seldom_bends():
    lines = [
        slope.fit(series(lambda spent_s: 2 + spent_s / 2, noise_s=0.02, seed=seed))
        for seed in range(300)
    ]
    slopes = [line.critical_events for line in lines]
    assert sum(found.low <= EVENTS / 2 <= found.high for found in slopes) >= 270
    assert sum(line.bends for line in lines) <= 24


def test_a_disturbed_run_does_not_move_a_trimmed_mean():
    assert trimmed_mean([1, 2, 3, 4, 500]) == trimmed_mean([1, 2, 3, 4, 5])


def test_too_few_rounds_and_a_range_of_time_give_no_experiment():
    assert explained(lambda spent_s: 2, rounds=2).experiments == []
    assert explained(lambda spent_s: 2, TimeRange(start_s=0, end_s=0.3)).experiments == []


def test_every_report_sets_the_measured_saving_beside_the_computed_one():
    result = explained(lambda spent_s: 2 + spent_s / 2)
    figures = (result.experiments[0].saving_s, result.experiment_details[0].computed_s)
    for report in (
        text.render(result, False),
        markdown.render(result, False),
        html.render(result, NO_GRAPHS),
    ):
        words = " ".join(report.decode().split())
        assert "Savings measured by adding delays" in words and "as measured" in words
        assert all(f"{seconds:.2f} s" in words for seconds in figures)


def test_a_files_name_stays_text():
    recording = Recording.load(FORMAT_2 / "probe_c")
    target = DelayTarget(kinds=("pwrite",), file="<img src=x>")
    recording.facts.delays = [series(lambda spent_s: 2, target=target)]
    assert b"on &lt;img src=x&gt;" in html.render(explanation.build(recording), NO_GRAPHS)


def test_a_round_that_lacks_a_run_is_damage():
    facts = Recording.load(FORMAT_2 / "probe_c").facts
    facts.delays = [series(lambda spent_s: 2)]
    facts.delays[0].rounds[0].pop()
    with pytest.raises(Damage, match="a round lacks a run"):
        check_facts(facts)


def test_other_runtimes_are_refused_before_they_run(cli, tmp_path):
    outcome = cli("record", "--prove", "--", "touch", tmp_path / "ran")
    assert outcome.status == 2 and "only Gramine's enclaves" in outcome.err
    assert not (tmp_path / "ran").exists()
    assert "--pid" in cli("record", "--prove", "--pid", "1", "--duration", "1").err
    assert "for one point" in cli("sweep", "--prove", "-L", "N", "1,2", "--", "echo", "{N}").err


def test_the_stored_proof_finds_the_planted_cost(cli):
    """The emulator added 16 µs to each of the main thread's 20,000 writes."""
    (saving,) = cli("explain", FORMAT_2 / "prove", "--format=json").json["experiments"]
    assert saving == {
        "cause": "transitions",
        "target": "write OCALLs on [stdout]",
        "saving_s": pytest.approx(0.32, rel=0.1),
        "low_s": pytest.approx(0.3, abs=0.02),
        "high_s": pytest.approx(0.38, abs=0.02),
    }
    assert 'id="experiments"' in cli("explain", FORMAT_2 / "prove", "--format=html").out
