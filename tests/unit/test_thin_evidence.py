"""What is said of a run on a busy machine, where stacks are few and reading them takes long."""

from pathlib import Path

import pytest

from sgxprof.analyzers import explain, self_test
from sgxprof.core.facts import Run
from sgxprof.core.recording import Recording
from sgxprof.core.stacks import Frame, Profile, Stack, Support
from sgxprof.tools.reports import detail_wording, time_wording

from ..stories import Story

FORMATS = Path(__file__).parents[1] / "formats" / "2"


def support(samples, weight):
    return Support(stacks=samples / weight, weight=samples, weight_squares=samples * weight)


def with_checkpoints(weight):
    """Returns the explanation of 2.4 s of computing, in which a stack stands for `weight` ticks."""
    story = Story()
    for _ in range(8):
        story.compute(0.24, "main;serve")
        story.compute(0.06, "main;checkpoint")
    made = story.recording()
    for name, source in made.facts.profiles.items():
        if source.kind == "time":
            for stack in made.profile(name).stacks:
                stack.support = support(stack.samples, weight)
    return explain(made)


def hotspot_line(result):
    return detail_wording.details(result, max_items=1).get("Hotspots")


def test_a_hotspot_is_as_sure_as_the_stacks_that_were_read():
    assert hotspot_line(with_checkpoints(weight=1)) == ["serve 80%"]
    # This is Clopper and Pearson's interval for 8 of 10.
    assert hotspot_line(with_checkpoints(weight=60)) == ["serve 80% (44% to 97%)"]
    from_three_stacks = with_checkpoints(weight=200)
    assert from_three_stacks.hotspots == []
    assert not any(phase.hotspots for phase in from_three_stacks.phases)


def test_one_heavy_stack_is_no_episode_of_a_stall():
    assert [stall.function for stall in with_checkpoints(weight=1).stalls] == ["checkpoint"]
    assert with_checkpoints(weight=15).stalls == []


@pytest.mark.parametrize(
    ("larger", "weight", "passed", "words"),
    [
        (300, 1, True, "75% in a function"),
        (376, 1, False, "94% in a function"),
        (376, 40, False, "too few stacks"),
        (300, 100, False, "too few stacks"),
    ],
)
def test_the_self_test_does_not_judge_by_a_handful_of_stacks(larger, weight, passed, words):
    names = ("known_three_parts", "known_one_part")
    profile = Profile(
        frames=[Frame(function=name, module="known", owner="application") for name in names],
        stacks=[
            Stack(frames=(index,), samples=samples, support=support(samples, weight))
            for index, samples in enumerate((larger, 400 - larger))
        ],
    )
    trial = self_test.SelfTestRun(run=Run(pass_name="stacks"), profiles={"time": profile})
    finding = self_test.judge_time_stacks(trial)
    assert finding.passed == passed
    assert words in finding.text


def held_run(*, creating_s):
    """Returns a recording whose timed run took 2 s, with its threads held for 3 s in all."""
    made = Recording.load(FORMATS / "probe_sdk")
    unheld, run = made.facts.runs
    unheld.role, run.role = None, "timed"
    run.wall_s, run.cpu_s, run.busy_s = 2, 0.07, 0.07
    for slot in run.probe.thread_slots:
        slot.held_s = 3 / len(run.probe.thread_slots)
    for enclave in run.enclaves:
        enclave.simulated = False
        enclave.creating_s = creating_s / len(run.enclaves)
    return made


@pytest.mark.parametrize(("creating_s", "building_s"), [(0.01, 0.01), (0.09, 0.09), (5, 2)])
def test_the_time_of_a_held_run_contains_its_causes(creating_s, building_s):
    result = explain(held_run(creating_s=creating_s))
    startup = next(cause for cause in result.causes if cause.id == "startup")
    assert startup.parts["building"] == pytest.approx(building_s)
    assert f"{building_s:.2f} s building" in " ".join(startup.evidence)
    assert sum(cause.seconds for cause in result.causes) <= result.wall_s.sgx + 1e-9


def test_the_only_run_is_not_called_another_and_its_real_length_is_given():
    result = explain(held_run(creating_s=0.09))
    assert time_wording.waits(result)[-1].endswith(
        "in the 2.00 s that the run took while it was recorded)"
    )
    notes = detail_wording.details(result, max_items=1)["Note"]
    assert any(note.startswith("The run took 2.00 s") for note in notes)
