"""The AEXs that are left when ticks, traps and page faults are taken away."""

import pytest

from sgxprof.analyzers import explain
from sgxprof.core.statistics import Estimate

from ..builders import COSTS, probed
from ..scenes import near, sizes


def interrupted(others=0, faults=0, traps=0, faults_are_known=True):
    made = probed(with_stacks=False)
    for run in made.runs_as("timed"):
        added_s = others * COSTS["aex"] + faults * COSTS["first_touch"] + traps * COSTS["trap"]
        run.wall_s += added_s
        run.cpu_s += added_s
        run.busy_s += added_s
        run.faults = None
        run.faults_inside = Estimate.exact(faults) if faults_are_known else None
        (counters,) = run.log.counters
        counters.aex = round(run.cpu_s * 250) + others + faults + traps
        counters.sync_signals = traps
        counters.eenter += traps
    return made


def test_other_interrupts_are_priced_and_blamed_on_no_function():
    result = explain(interrupted(others=200_000, faults=50_000, traps=30_000))
    cause = next(cause for cause in result.causes if cause.id == "interrupts")
    assert cause.parts["devices_and_ipis"] == pytest.approx(200_000 * COSTS["aex"], rel=0.01)
    assert not cause.culprits
    advice = next(piece for piece in result.advice if piece.id == "fewer_interrupts")
    assert advice.saving_s == near(1)


@pytest.mark.parametrize(
    "counts",
    [
        {"faults": 200_000},
        {"traps": 200_000},
        {"faults": 2_000_000, "others": 90_000},
        {"faults": 200_000, "faults_are_known": False},
    ],
)
def test_faults_and_traps_are_not_priced_again(counts):
    assert "interrupts" not in sizes(interrupted(**counts))
