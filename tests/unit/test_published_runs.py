"""The default costs of a current server are those that the published runs give."""

import pytest

from sgxprof.core.costs import Costs, default_platform
from sgxprof.core.facts import Machine
from sgxprof.core.units import GIB, MIB
from tests.benchmarks.published import fit
from tests.benchmarks.published.runs import RUNS


def ends(estimate):
    return [estimate.low, estimate.value, estimate.high]


@pytest.mark.parametrize("name", fit.FITTED)
def test_the_shipped_cost_is_the_fitted_one(name):
    fitted = fit.fit(fit.stored_counts())[name]
    assert ends(Costs("icelake")[name].seconds) == pytest.approx(ends(fitted), rel=0.01)


@pytest.mark.parametrize("name", fit.FITTED)
def test_no_cost_rests_on_a_single_run(name):
    counts, cost_s = fit.stored_counts(), Costs("icelake")[name].seconds.value
    shares = [
        counts[run.name].events.get(name, 0) * cost_s * 1e6 / run.added_us
        for run in RUNS
        if run.is_fitted
    ]
    assert sum(share > 0.5 for share in shares) >= 2


def test_a_run_that_is_left_out_has_no_say_in_the_fit():
    counts, run = fit.stored_counts(), RUNS[0]
    distorted = counts | {run.name: fit.Counts(events={"ocall": 100}, other_s=0)}
    assert fit.fit(distorted, without=run) == fit.fit(counts, without=run)
    assert fit.fit(distorted) != fit.fit(counts)


def test_the_costs_that_follow_from_the_fitted_ocall():
    older, current = Costs("skylake"), Costs("icelake")
    refill, bare_s = current["ocall_refill"].seconds, older["ocall"].seconds.value
    assert [end + bare_s for end in ends(refill)] == pytest.approx(ends(current["ocall"].seconds))
    assert ends(current["trap"].seconds) == pytest.approx(ends(older["trap"].seconds + refill))


@pytest.mark.parametrize(
    ("machine", "platform"),
    [
        (Machine(), "icelake"),
        (Machine(sgx_level=0), "icelake"),
        (Machine(sgx_level=1), "skylake"),
        (Machine(sgx_level=2, epc_bytes=94 * MIB), "skylake"),
        (Machine(sgx_level=2, epc_bytes=8 * GIB), "icelake"),
    ],
)
def test_a_machine_is_a_current_server_unless_it_is_known_to_be_older(machine, platform):
    assert default_platform(machine) == platform
