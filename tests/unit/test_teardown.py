"""The time from an enclave's last OCALL to the end of its process: its measuring and its charge."""

import pytest

from sgxprof.analyzers import explain
from sgxprof.analyzers.explanation import build
from sgxprof.collectors.runtimes.gramine.probing.teardown import LoaderLife, measure
from sgxprof.core.costs import Costs
from sgxprof.core.facts import Teardown
from sgxprof.core.units import GIB

from ..builders import probed, small_writes
from ..scenes import native, near, sizes


def life(started_s, last_ocall_s, exited_s, is_child=False):
    def ns(seconds):
        return None if seconds is None else round(seconds * 1e9)

    return LoaderLife(
        is_child=is_child,
        started_ns=ns(started_s),
        last_ocall_ns=ns(last_ocall_s),
        exited_ns=ns(exited_s),
        cpu_s=1,
    )


@pytest.mark.parametrize(
    ("lives", "waited_s", "overlapped_s"),
    [
        pytest.param([life(1, 4, 6)], 2, 0, id="alone"),
        pytest.param([life(1, 4, 6), life(2, 3, 7, is_child=True)], 2, 4, id="child"),
        pytest.param([life(1, 4, 6), life(2, 3, None, is_child=True)], 2, 0, id="child runs on"),
        pytest.param([life(1, 2, 3), life(3, 5, 7)], 3, 0, id="one after another"),
        pytest.param([life(1, 2, 5), life(1, 4, 6)], 2, 3, id="side by side"),
        pytest.param([life(1, 9, 13)], 1, 3, id="outlasts the command"),
    ],
)
def test_only_what_holds_the_command_up_is_waited_for(lives, waited_s, overlapped_s):
    found = measure(lives, command_ended_ns=10 * 10**9)
    assert (found.waited_s, found.overlapped_s) == (waited_s, overlapped_s)


@pytest.mark.parametrize("lives", [[], [life(1, None, 6)], [life(1, 2, 3), life(3, 4, None)]])
def test_an_end_that_was_not_seen_is_unknown(lives):
    assert measure(lives, command_ended_ns=10 * 10**9) is None


def torn_down(waited_s, overlapped_s=0, cpu_s=0, **options):
    """`cpu_s` is how much of the teardown the kernel counted as the run's CPU time."""
    made = probed(**options)
    for run in made.runs_as("timed"):
        run.teardown = Teardown(
            waited_s=waited_s, overlapped_s=overlapped_s, cpu_before_s=run.cpu_s
        )
        run.wall_s += waited_s
        run.cpu_s += cpu_s
        run.busy_s += min(cpu_s, waited_s)
    return made


def unjudged(result):
    return [cause.id for cause in result.unjudged]


@pytest.mark.parametrize(("overlapped_s", "cpu_s"), [(0, 0), (0, 2), (3, 5)])
def test_it_is_charged_once_whether_or_not_it_was_counted_as_cpu_time(overlapped_s, cpu_s):
    made = torn_down(2, overlapped_s, cpu_s)
    others = {name: near(seconds) for name, seconds in sizes(probed()).items()}
    assert sizes(made) == others | {"teardown": pytest.approx(2)}
    result = explain(made)
    assert abs(result.unexplained_s) < 0.03
    assert all(check.passed for check in result.checks)


def test_what_a_native_exit_costs_too_is_not_charged():
    made = torn_down(2)
    for run in made.runs_as("native"):
        run.max_rss_bytes, run.system_s = 2 * GIB, 0.4
    assert sizes(made)["teardown"] == pytest.approx(2 - 2 * 0.09)


def test_a_deferred_teardown_costs_nothing_however_large_the_enclave():
    result = explain(torn_down(0.002, keys={"sgx.enclave_size": "64G"}))
    assert "teardown" not in [cause.id for cause in result.causes] + unjudged(result)


@pytest.mark.parametrize("make", [probed, small_writes])
def test_without_the_evidence_it_is_not_judged(make):
    assert "teardown" in unjudged(explain(make()))


def test_a_smaller_enclave_is_advised_and_saves_its_share():
    result = explain(torn_down(4, keys={"sgx.enclave_size": "8G"}))
    advice = next(piece for piece in result.advice if piece.id == "enclave_size")
    assert (advice.cause, advice.saving_s) == ("teardown", near(4.25))
    assert "last OCALL" in advice.evidence


def test_a_forecast_goes_by_the_size_and_does_not_add_it_to_the_time_of_whole_runs():
    costs = Costs("icelake")

    def forecast(gib):
        result = build(native(keys={"sgx.enclave_size": f"{gib}G"}), costs)
        return {cause.id: cause for cause in result.causes}

    small, large = forecast(8), forecast(16)
    assert (large["teardown"].basis, large["teardown"].low_s) == ("published", 0)
    assert large["teardown"].seconds == near(16 * costs["teardown_gib"].seconds.value)
    added_s = sum(large[name].seconds - small[name].seconds for name in ("startup", "teardown"))
    assert added_s == pytest.approx(8 * costs["build_gib"].seconds.value, rel=0.01)
