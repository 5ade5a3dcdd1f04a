"""The budget for stacks that the threads of a host program share, on made-up threads at a lock."""

import statistics
from typing import NamedTuple

import pytest

from .test_sampling import build, output


class Outcome(NamedTuple):
    """One run of programs/sampled_lock.c, which explains the figures."""

    due: float
    taken: float
    held: float
    often: float
    seldom: float
    waited: float
    slow: float


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lock")
    program = build(folder, "sampled_lock", "common/sampler.c", "calls/budget.c")

    def run(*, threads, turns, turn_ns=20_000, runs=40):
        lines = output(program, *map(str, (threads, turns, turn_ns, runs))).splitlines()
        return [Outcome(*map(float, line.split())) for line in lines]

    return run


@pytest.mark.parametrize(
    ("threads", "turns", "turn_ns"),
    [(4, 50_000, 20_000), (8, 5000, 400_000), (64, 100_000, 20_000)],
)
def test_threads_at_a_lock_are_held_for_a_small_share_and_without_bias(
    simulate, threads, turns, turn_ns
):
    outcomes = simulate(threads=threads, turns=turns, turn_ns=turn_ns)
    mean = Outcome(*map(statistics.mean, zip(*outcomes, strict=True)))
    assert mean.held < 0.1
    assert (mean.often, mean.seldom, mean.waited) == pytest.approx((0.75, 0.25, 1), abs=0.03)
    assert mean.slow == 1


@pytest.mark.parametrize("threads", [4, 10])
def test_a_run_of_20_ms_still_tells_its_callers_apart(simulate, threads):
    outcomes = simulate(threads=threads, turns=1000, runs=500)
    assert all(outcome.taken < outcome.due for outcome in outcomes)
    assert statistics.mean(outcome.often > outcome.seldom for outcome in outcomes) >= 0.99


def test_a_single_thread_loses_no_stack(simulate):
    assert all(outcome.taken == outcome.due for outcome in simulate(threads=1, turns=50_000))
