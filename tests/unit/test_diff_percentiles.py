"""The percentiles of a server's requests in `diff`, and the gate on the 99th."""

from collections import Counter

import pytest
from msgspec.structs import replace

from sgxprof.analyzers.comparison import percentiles, verdicts
from sgxprof.analyzers.result import RequestTimes
from sgxprof.core import Recording
from sgxprof.core.requests import Durations, Exchanges, bin_of

from .. import rig
from ..builders import saved
from ..timed_requests import drawn, summed


def judged(before, after, percent):
    p50, p99 = percentiles.compare(before, after, {"p99": percent})
    return p50, p99, percentiles.gate(percent, p99)


def test_a_stall_in_the_tail_trips_the_gate_and_leaves_the_median():
    p50, p99, gate = judged(summed(drawn()), summed(drawn(stalled=0.02, seed=1)), 20)
    assert (p50.verdict, p99.verdict, gate.outcome) == ("same", "grew", "tripped")
    assert p99.after == pytest.approx(0.02, rel=0.01)


def test_a_cured_stall_passes_even_a_gate_of_zero():
    _, p99, gate = judged(summed(drawn(stalled=0.02)), summed(drawn(seed=1)), 0)
    assert (p99.verdict, gate.outcome, gate.reason) == ("shrank", "passed", "p99 did not grow")


def test_the_same_server_passes_only_a_gate_that_is_wider_than_the_noise():
    before, after = summed(drawn()), summed(drawn(seed=1))
    assert judged(before, after, 20)[2].outcome == "passed"
    _, p99, narrow = judged(before, after, 1)
    assert (p99.verdict, narrow.outcome) == ("same", "unjudged")
    assert f"cannot rule out that p99 grew by {p99.high:.1%}" in narrow.reason


def test_runs_that_agree_exactly_say_nothing_within_a_bucket():
    (run,) = drawn(runs=1)
    before, after = summed([run] * 5), summed([[1.03 * time_s for time_s in run]] * 5)
    _, p99, gate = judged(before, after, 1)
    assert (p99.verdict, p99.small, gate.outcome) == ("same", False, "unjudged")
    assert judged(before, before, 1)[2].outcome == "unjudged"


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"count": 100}, "only 100 of the 300 requests"), ({"runs": 1}, "a single run")],
)
@pytest.mark.parametrize("stalled", [0, 0.05])
def test_too_little_evidence_neither_passes_nor_trips(options, reason, stalled):
    before, after = summed(drawn(**options)), summed(drawn(**options, stalled=stalled, seed=1))
    _, p99, gate = judged(before, after, 50)
    assert (p99.verdict, gate.outcome) == ("unknown", "unjudged")
    assert reason in gate.reason


def test_a_missing_percentile_is_not_zero():
    timed = summed(drawn())
    _, p99, gate = judged(timed, RequestTimes(), 10)
    assert (p99.after, p99.verdict, gate.outcome) == (None, "unknown", "unjudged")
    assert gate.reason.startswith("the second recording has no times of requests")
    assert judged(RequestTimes(), timed, 10)[2].reason.startswith("the first recording")


def test_the_gate_on_a_program_that_is_no_server_fails_and_says_why(cli):
    recording = rig.ROOT / "examples/recording"
    outcome = cli("diff", recording, recording, "--fail-over", "p99=10")
    assert outcome.status == 1
    assert "Gate p99=10 FAILED, as it cannot be judged: the first recording has no" in outcome.out


def saved_server(runs, folder):
    """Saves a server that has a timed run for each list of times."""
    facts = Recording.load(rig.ROOT / "tests/formats/2/probe_server").facts
    timed = next(run for run in facts.runs if run.role == "timed")
    facts.runs, facts.profiles, facts.timelines = [], {}, []
    for times_s in runs:
        bins = Counter(bin_of(round(time_s * 1e9)) for time_s in times_s)
        exchanges = Exchanges(ordinary=Durations(bins=dict(bins), longest_s=max(times_s)))
        load = replace(timed.load, requests=len(times_s))
        facts.runs.append(replace(timed, load=load, exchanges=exchanges))
    return saved(Recording(facts), folder)


def test_the_command_shows_the_percentiles_and_exits_by_the_gate(cli):
    before = saved_server(drawn(), "before")
    again = saved_server(drawn(seed=1), "again")
    stalling = saved_server(drawn(stalled=0.02, seed=2), "stalling")
    assert cli("diff", before, again, "--fail-over", "p99=20").status == 0

    outcome = cli("diff", before, stalling, "--fail-over", "p99=20")
    assert (outcome.status, outcome.out.startswith("Changed: p99 grew")) == (1, True)
    rows = cli("diff", before, stalling, "--format=json").json["load"]
    medians = {row["name"]: (row["before"], row["after"]) for row in rows}
    assert medians["p50"] == pytest.approx((50e-6, 50e-6), rel=0.05)
    assert medians["p99"] == pytest.approx((127e-6, 0.02), rel=0.05)


@pytest.mark.parametrize(
    ("before", "after"),
    [([1, 1.1, 30], [1.9, 2, 2.1]), ([1, 1, 1, 9, 9], [0.5, 0.5, 2, 2, 2]), ([1, 2], [3, 4])],
)
def test_a_change_is_that_between_the_two_figures_beside_it(before, after):
    sides = [summed([[time_ms / 1000] * 300 for time_ms in side]) for side in (before, after)]
    p50, p99, _ = judged(*sides, 20)
    for row in (p50, p99, verdicts.of_times("time", before, after, smallest=0.05)):
        assert row.change == pytest.approx(row.after / row.before - 1)
        assert row.verdict != "shrank"
        assert row.low is None or row.low <= row.change <= row.high
