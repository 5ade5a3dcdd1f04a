"""The cost of an OCALL in a recording that has neither stacks nor a calibration."""

import pytest

from sgxprof.analyzers import explanation
from sgxprof.analyzers.priced import price
from sgxprof.analyzers.proofs import targets
from sgxprof.core.delays import LEVELS, DelayedRun, DelaySeries
from sgxprof.core.probed import Ticks

from ..builders import probed

OCALLS, TICK_S = 300_000, 0.004


def with_ticks(*, inside, crossing):
    made = probed(with_stacks=False, costs=None, native_s=None)
    for run in made.runs_as("timed"):
        run.probe.thread_slots[0].ticks = Ticks(inside=inside, crossing=crossing)
    return made


def total_s(made):
    return price(made).model.own_costs[0]["ocall"].seconds * OCALLS


def test_cheap_ocalls_take_no_longer_than_the_thread_ran():
    cost = total_s(with_ticks(inside=10, crossing=150))
    assert cost.value == pytest.approx(160 * TICK_S)
    assert cost.high < 1.25 * cost.value


def test_dear_ocalls_take_at_least_the_time_outside():
    assert total_s(with_ticks(inside=100, crossing=600)).value == pytest.approx(600 * TICK_S)


def test_a_proof_says_that_it_rests_on_a_rough_cost():
    made = with_ticks(inside=425, crossing=300)
    runs = [DelayedRun(wall_s=3 + level, events=OCALLS, spent_s=level) for level in LEVELS]
    made.facts.delays = [DelaySeries(target=targets.ALL_OCALLS, rounds=[runs] * 5)]
    (details,) = explanation.build(made).experiment_details
    assert any("`sgxprof calibrate` narrows that" in note for note in details.notes)
