"""Phases, stalls, waits and verdicts, from built timelines."""

import pytest
from msgspec.structs import replace

from sgxprof.analyzers import explain
from sgxprof.core.timeline import Ending, ThreadEnd
from sgxprof.tools.reports import headline_wording, time_wording

from ..builders import saved, small_writes
from ..stories import Story, a_day, three_phases


@pytest.fixture(scope="module")
def phased():
    return explain(three_phases().recording())


def test_phases_are_named_and_have_their_own_budget_and_advice(phased):
    assert [phase.name for phase in phased.phases] == [
        "building the enclave",
        "load_index",
        "warm_cache",
        "serve",
    ]
    assert [phase.start_s for phase in phased.phases] == pytest.approx(
        [0, 0.25, 0.85, 1.25], abs=0.02
    )
    building, loading, warming, serving = phased.phases
    assert [(cause.id, cause.seconds) for cause in building.causes] == [
        ("startup", pytest.approx(0.25))
    ]
    assert loading.causes[0].seconds == pytest.approx(0.6, rel=0.05)
    assert [phase.advice[0].function for phase in (loading, serving)] == [
        "load_index",
        "checkpoint",
    ]
    assert warming.advice == []


def test_a_stall_that_recurs_is_one_finding(phased):
    stall = next(stall for stall in phased.stalls if stall.function == "checkpoint")
    assert (stall.count, stall.length_s, stall.period_s) == pytest.approx(
        (8, 0.04, 0.24), abs=0.011
    )
    assert {stall.function for stall in phased.stalls} == {"checkpoint", "renew_lease"}


@pytest.mark.parametrize("without_core_s", [0, 0.06])
def test_a_short_phase_is_no_stall_for_being_interrupted(without_core_s):
    story = Story()
    story.write(2, "main;load_index")
    for number in range(6):
        story.compute(0.06, "main;serve;parse")
        story.lose_the_core(without_core_s if number == 3 else 0)
        story.write(0.04, "main;serve;checkpoint")
    result = explain(story.recording())
    assert [(stall.function, stall.count) for stall in result.stalls] == [("checkpoint", 6)]
    assert [phase.name for phase in result.phases[1:]] == ["load_index", "parse"]


def test_steady_work_that_a_crowded_machine_runs_in_slices_is_no_stall():
    story = Story()
    story.write(2, "main;load_index")
    for _ in range(5):
        for _ in range(3):
            story.compute(0.012, "main;warm_cache")
            story.lose_the_core(0.028)
        # The thread still gets its slices here, but none of their stacks is read.
        for _ in range(12):
            story.run_unsampled(0.004)
            story.lose_the_core(0.004)
    story.compute(2, "main;serve")
    assert explain(story.recording()).stalls == []


def test_time_without_a_core_does_not_make_half_of_the_work_a_stall():
    story = Story()
    for _ in range(5):
        story.compute(0.1, "main;parse")
        story.compute(0.1, "main;render")
        story.lose_the_core(0.2)
    assert explain(story.recording()).stalls == []


def test_a_wait_has_its_caller_and_is_no_overhead(phased):
    (wait,) = phased.waits
    assert (wait.kind, wait.culprits[0].function) == ("sleep", "renew_lease")
    assert wait.seconds == pytest.approx(0.2, abs=0.001)
    assert phased.overhead_s == pytest.approx(0.25 + 0.6 + 0.32, rel=0.05)


def test_a_wait_for_a_core_within_an_ocall_is_listed_once():
    story = Story()
    story.compute(0.5, "main;a")
    story.wait(1, "main;nap", "sleep")
    story.now[0] -= 0.75
    story.lose_the_core(0.75)
    waits = {wait.kind: wait.seconds for wait in explain(story.recording()).waits}
    assert waits == pytest.approx({"cpu": 0.75, "sleep": 0.25}, abs=0.01)


def test_a_wait_for_another_process_is_no_lock():
    story = Story()
    story.compute(0.5, "main;a")
    story.wait(1, "main;exit", "answer")
    assert explain(story.recording()).waits == []


def test_waits_of_a_slower_run_say_so(phased):
    assert "slower run" not in time_wording.waits(phased)[-1]
    faster = replace(phased, wall_s=replace(phased.wall_s, sgx=0.15))
    assert "slower run" not in time_wording.waits(faster)[-1]
    faster = replace(faster, waits=[replace(wait, in_timed_run=False) for wait in faster.waits])
    assert time_wording.waits(faster)[-1].endswith("(in a slower run, of 3.37 s)")


def test_a_production_enclave_has_phases_without_names():
    result = explain(three_phases().recording(with_stacks=False))
    assert [phase.name for phase in result.phases[1:3]] == ["making OCALLs", "computing"]
    assert [(wait.kind, round(wait.seconds, 1)) for wait in result.waits] == [("sleep", 0.2)]


@pytest.mark.parametrize("seed", range(20))
def test_a_steady_program_has_one_phase_and_no_stall(seed):
    story = Story(seed=seed)
    story.compute(0.4 + seed / 10, *["main;a"] * 8, *["main;b"] * 4, "main;a;rare", "main;c")
    result = explain(story.recording())
    assert (len(result.phases), result.stalls) == (2, [])


def test_a_phase_between_two_that_are_alike():
    story = Story()
    for name, seconds in (("a", 1), ("b", 0.5), ("a", 1)):
        story.compute(seconds, f"main;{name}")
    assert [phase.name for phase in explain(story.recording()).phases[1:]] == ["a", "b", "a"]


def test_a_short_stall_is_found_in_a_day():
    (stall,) = explain(a_day(threads=3).recording()).stalls
    assert (stall.function, stall.length_s) == ("renew_lease", pytest.approx(0.2, abs=0.01))
    assert stall.starts_s == pytest.approx([43_200.25], abs=0.02)


def test_a_lock_that_holds_threads_back_comes_first_and_idle_threads_are_no_finding():
    story = Story(threads=6)
    story.wait(1.6, "main", "join", thread=0)
    story.wait(1.6, "heartbeat", "sleep", thread=5)
    for _ in range(10):
        for thread in range(1, 5):
            story.wait(0.04 * (thread - 1) or 1e-9, "worker;update_stats", "lock", thread=thread)
            story.compute(0.04, "worker;update_stats", thread=thread)
            story.wait(0.04 * (4 - thread) or 1e-9, "worker;update_stats", "lock", thread=thread)
    result = explain(story.recording())
    assert [(wait.kind, wait.culprits[0].function) for wait in result.waits] == [
        ("lock", "update_stats")
    ]
    assert (result.concurrency.threads, result.concurrency.at_once) == (
        4,
        pytest.approx(1, abs=0.05),
    )
    assert (result.advice[0].id, result.advice[0].function) == ("contended_lock", "update_stats")


def test_the_wake_ups_of_a_contended_lock_get_no_advice_of_their_own():
    """The compiler makes the unlocking a tail call, so its stacks lack `update_stats`."""
    story = Story(threads=4)
    for _ in range(10):
        for thread in range(4):
            story.wait(0.08 * thread or 1e-9, "worker;update_stats", "lock", thread=thread)
            story.compute(0.04, "worker;update_stats", thread=thread)
            story.unlock(0.04, "worker", thread=thread)
            story.wait(0.08 * (3 - thread) or 1e-9, "worker;update_stats", "lock", thread=thread)
    advice = explain(story.recording()).advice
    assert [piece.id for piece in advice if piece.cause == "transitions"] == ["contended_lock"]


def test_a_cause_is_divided_by_the_threads_that_ran_beside_it():
    story = Story(threads=4)
    story.write(1, "main;load")
    for thread in range(4):
        story.now[thread] = story.now[0] if not thread else 1.25
        story.compute(1, "worker", thread=thread)
    result = explain(story.recording())
    assert result.causes[0].seconds == pytest.approx(1, rel=0.1)
    assert (result.concurrency.held_back_by, result.concurrency.at_once) == (
        "serial",
        pytest.approx(2.5, rel=0.1),
    )


def test_from_and_to_narrow_explain_and_flame(cli):
    path = saved(three_phases().recording(), "run")
    result = cli("explain", path, "--from=0.3", "--to=0.8", "--format=json").json
    assert (result["wall_s"]["sgx"], result["counts"]["ocalls"]) == pytest.approx(
        (0.5, 62_500), rel=0.02
    )
    assert [cause["id"] for cause in result["causes"]] == ["transitions"]
    assert (
        cli("flame", path, "--from=0.9", "--to=1.2", "--format=folded").out
        == "main;warm_cache 75\n"
    )
    waits = cli("flame", path, "--view=waits", "--format=folded").out
    assert waits.startswith("main;serve;renew_lease;usleep;") and waits.endswith(" 200000\n")


@pytest.mark.parametrize(
    ("made", "words", "message"),
    [
        (three_phases().recording, ("explain", "--from=9"), "within the run's 3.37 s"),
        (three_phases().recording, ("flame", "--from=2", "--to=1"), "must come before"),
        (small_writes, ("explain", "--to=1"), "has no timeline"),
        (small_writes, ("timeline",), "has no timeline"),
        (small_writes, ("flame", "--view=waits"), "no waits to draw"),
    ],
)
def test_what_cannot_be_shown_is_refused(cli, made, words, message):
    outcome = cli(*words, saved(made(), "run"))
    assert (outcome.status > 0, message in outcome.err) == (True, True)


def test_a_stretch_without_samples_gets_no_advice_on_suspicion(cli):
    story = Story()
    story.compute(1, "main;work")
    story.wait(1, "main;nap", "sleep")
    made = story.recording()
    made.facts.manifest = {"libos": {"entrypoint": "/usr/bin/python3"}}
    result = cli("explain", saved(made, "run"), "--from=1.5", "--to=2", "--format=json").json
    assert result["advice"] == []


def test_stretches_that_take_turns_are_one_phase():
    story = Story()
    story.compute(0.6, "main;prepare")
    for _ in range(3):
        story.write(0.5, "main;log_items")
        story.compute(0.4, "main;digest")
    phases = explain(story.recording()).phases[1:]
    assert [phase.name for phase in phases] == ["prepare", "log_items"]
    assert phases[1].end_s - phases[1].start_s == pytest.approx(2.7, rel=0.02)


def test_the_timeline_as_text_and_as_a_trace(cli):
    path = saved(three_phases().recording(), "run")
    text = cli("timeline", path).out
    assert "checkpoint (app.c:41) stalls for 0.04 s every 0.24 s (8 times)" in text
    assert "▒▒▒▒▒▒▒▒▒▒▒▒███████" in text
    events = cli("timeline", path, "--format=trace").json["traceEvents"]
    spans = [(event["name"], event["dur"]) for event in events if event["ph"] == "X"]
    assert ("warm_cache", pytest.approx(400_000, abs=20_000)) in spans
    assert sum(length for name, length in spans if name == "sleeping") == pytest.approx(
        2e5, abs=2e4
    )


WORKING, IDLE = (0.001, 0.9), (3, 0)


def thread_end(state, quiet_s, cpu_share, unmoved_s=None):
    return ThreadEnd(pid=1, state=state, quiet_s=quiet_s, cpu_share=cpu_share, unmoved_s=unmoved_s)


@pytest.mark.parametrize(
    ("state", "threads", "others"),
    [
        ("building", [], {"age_s": None, "built_share": 0.4}),
        ("working", [("running", *WORKING), ("lock", *IDLE)], {}),
        ("working", [("io", 0.001, 0.3)], {}),
        ("working", [("running", 3, 1, 0.0)], {}),
        ("spinning", [("running", 3, 1, 2.9), ("helper", *IDLE)], {}),
        ("spinning", [("running", 3, 1)], {}),
        ("spinning", [("running", 3, 0.2, 2.9)], {}),
        ("working", [("running", 3, 0.2)], {}),
        ("deadlocked", [("lock", *IDLE), ("sleep", 0.01, 0.002), ("helper", *IDLE)], {}),
        ("waiting_for_input", [("io", *IDLE), ("lock", *IDLE)], {}),
        ("sleeping", [("sleep", *IDLE), ("helper", *IDLE)], {}),
        ("out_of_threads", [("lock", *IDLE)], {"has_free_slot": False}),
    ],
)
def test_a_stopped_run_begins_with_its_verdict_and_a_stuck_one_gets_no_advice(
    cli, state, threads, others
):
    ending = Ending(**{"age_s": 4, "threads": [thread_end(*thread) for thread in threads]} | others)
    made = small_writes(timing={"stopped": "timeout", "ending": ending})
    result = explain(made)
    assert (result.verdict.state, bool(result.advice)) == (state, state == "working")
    assert cli("explain", saved(made, "run")).out.startswith(result.verdict.text[:20])


def test_a_stuck_process_that_was_watched_has_no_slowdown():
    ending = Ending(age_s=4, threads=[thread_end("lock", quiet_s=3, cpu_share=0)])
    result = explain(small_writes(timing={"stopped": "timeout", "ending": ending}))
    result = replace(result, window="load")
    assert headline_wording.headline(result) == "gramine-sgx app was watched for 3.15 s."
