"""What is said of stacks that stand for many events, and of those that were lost."""

import msgspec
import pytest

from sgxprof.analyzers.budget import culprits
from sgxprof.analyzers.observations import samples
from sgxprof.analyzers.runtimes.gramine.symbols import SYMBOLS
from sgxprof.collectors.stacks.weights import lost_weight, top_up
from sgxprof.core.stacks import Frame, Profile, ProfileBuilder, Stack, Support


def support_of(weights):
    return Support(len(weights), sum(weights), sum(weight**2 for weight in weights))


def rows_of(period_s=None, **weights_by_function):
    builder = ProfileBuilder()
    for function, weights in weights_by_function.items():
        frame = builder.frame(Frame(function, "app", "application", "app.c", 1))
        for weight in weights:
            builder.add(Stack((frame,), weight, support=support_of([weight])))
    profile = builder.build()
    profile.period_s = period_s
    return samples.read(profile, SYMBOLS)


def names(found):
    return [culprit.function for culprit in found]


@pytest.mark.parametrize("weights", [[300], [1, 300], [1, 1, 1, 300]])
def test_a_share_that_one_stack_carries_names_nobody(weights):
    found = culprits.among(rows_of(loop=[100] * 20, lucky=weights))
    assert names(found) == ["loop"]
    assert found[0].share == pytest.approx(2000 / (2000 + sum(weights)))


def test_fewer_stacks_give_a_wider_interval_which_the_text_shows():
    few = culprits.among(rows_of(large=[100] * 15, small=[100] * 5))[1]
    many = culprits.among(rows_of(large=[100] * 1500, small=[100] * 500))[1]
    # Clopper and Pearson's interval for 5 of 20 is 8.7% to 49.1%.
    assert (culprits.describe_share(few), few.interval.stacks) == ("25% (9% to 49%)", 5)
    assert culprits.describe_share(many) == "25%"
    assert few.interval.low < many.interval.low < 0.25 < many.interval.high < few.interval.high


def test_calls_that_all_had_a_stack_are_exact_and_ticks_never_are():
    weights = {"large": [1] * 15, "small": [1] * 5}
    of_calls = culprits.among(rows_of(**weights))[1].interval
    of_ticks = culprits.among(rows_of(period_s=0.004, **weights))[1].interval
    assert of_calls.low == of_calls.high == 0.25
    assert of_ticks.low < 0.1 < 0.4 < of_ticks.high


def test_one_long_wait_is_a_measurement_unless_it_stands_for_other_calls():
    rows = rows_of(timed=[1], lucky=[300])
    assert names(culprits.of_timed_calls((row, 0.2) for row in rows)) == ["timed"]


def test_a_stack_without_counts_is_named_as_it_was_and_has_no_interval():
    stored = b'{"frames": [["once", "app", "application", "app.c", 1]], "stacks": [[[0], 300]]}'
    (culprit,) = culprits.among(samples.read(msgspec.json.decode(stored, type=Profile), SYMBOLS))
    assert (culprit.function, culprits.describe_share(culprit)) == ("once", "100%")
    assert b"interval" not in msgspec.json.encode(culprit)


def test_a_phase_rests_on_its_own_part_of_the_stacks():
    whole = support_of([100] * 40)
    assert whole.part(0.25).effective_stacks == pytest.approx(10)
    assert whole.part(0).effective_stacks == pytest.approx(1)


def test_lost_stacks_keep_their_events_from_the_others():
    read = Stack((0,), 400, support=support_of([100] * 4))
    unknown = Stack((1,), lost_weight([read], asked=1000))
    top_up([read, unknown], 1010)
    assert (read.samples, unknown.samples) == (404, 606)
    assert read.support == support_of([100] * 4)
