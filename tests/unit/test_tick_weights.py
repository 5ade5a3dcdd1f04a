"""The weights of the rounds in which a host program's threads are stopped for their stacks."""

import itertools
import random

import pytest

from sgxprof.collectors.probing.calls.tick_weights import TickWeights

PERIOD_S = 0.005


def weights_after(gaps_s):
    weights = TickWeights(period_s=PERIOD_S, start_s=0)
    return [weights.of_round(now_s) for now_s in itertools.accumulate(gaps_s)]


def test_no_single_stack_stands_for_a_long_pause_of_the_sampler():
    weights = weights_after([PERIOD_S] * 10 + [85 * PERIOD_S] + [PERIOD_S] * 90)
    assert (max(weights), sum(weights)) == (3, 185)


def test_a_sampler_that_is_always_late_still_accounts_for_the_time():
    chance = random.Random(0)
    gaps_s = [PERIOD_S + chance.expovariate(1 / 0.03) for _ in range(1000)]
    assert sum(weights_after(gaps_s)) * PERIOD_S == pytest.approx(sum(gaps_s), rel=0.01)
