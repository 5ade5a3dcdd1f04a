"""`record --prove` on a production enclave. The times are the benchmark's: `make proofs`."""

import pytest

from ..enclaves import newest

SLOW = {"ROUND_TRIP_NS": 8000}


def proved(release, example, count):
    """Only the user's own enclave runs, so there are no stacks."""
    folder = release.example(example, changes={"sgx.enclave_size": "32M"})
    options = ["--prove", "--passes=probe", "--repeat=1"]
    release.record(folder, *options, "--", "gramine-sgx", example, count, knobs=SLOW, timeout=120)
    return newest(folder).facts, release.explain(folder)


def test_each_chosen_ocall_gets_the_delay_and_no_other_does(release):
    facts, result = proved(release, "small_writes", "16000")
    series = next(series for series in facts.delays if series.target.kinds == ("pwrite",))
    writes = facts.runs[0].probe.whole.calls["pwrite"].count
    assert len(series.rounds) >= 3
    for plain, half, full in series.rounds:
        assert plain.events == half.events == full.events == writes
        assert plain.spent_s == 0
        assert full.spent_s == pytest.approx(2 * half.spent_s, rel=0.2)
    assert [run.pass_name for run in facts.runs] == ["probe"]
    assert {saving["cause"] for saving in result["experiments"]} == {"transitions"}
    assert list(result["experiments"][0]) == ["cause", "target", "saving_s", "low_s", "high_s"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--once", "--once rules out"),
        ("--emulate", "an emulator's mean nothing"),
        ("--duration=1", "Use --load"),
        ("--passes=stacks", "the pass probe"),
    ],
)
def test_what_cannot_be_timed_again_and_again_is_refused(release, options, reason):
    command = ["--prove", options, "--", "gramine-sgx", "small_writes"]
    done = release.record(release.example("small_writes"), *command, check=False, timeout=60)
    assert done.returncode == 2 and reason in done.stderr
