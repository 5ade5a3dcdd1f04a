"""A wrong unit cost must not pass for another cause."""

import dataclasses

import pytest
from msgspec.structs import replace

from sgxprof.analyzers import explain
from sgxprof.analyzers.budget import checks
from sgxprof.analyzers.observations.uses import OWN_TIME
from sgxprof.analyzers.priced import price
from sgxprof.core.statistics import ZERO, Estimate

from ..builders import COSTS, HASH, WRITE, compute, recording, saved, small_writes, stack
from ..scenes import touching


def failed(result):
    return {check.id for check in result.checks if not check.passed}


def writes_and_hashes(factor, sample_s):
    """2.4 s of OCALLs and 4 s of hashing."""
    made = recording(
        7.15,
        native_s=0.5,
        aex=[stack("main;work", round(0.5 / sample_s)), stack(f"main;{HASH}", round(4 / sample_s))],
        ocalls=[stack(WRITE, 300_000)],
        costs=COSTS | {"ocall": 8e-6 * factor},
    )
    if sample_s != 0.005:
        made.profile("aex").sample_s = Estimate(0.95, 1, 1.05) * sample_s
    return explain(made)


@pytest.mark.parametrize("sample_s", [0.005, 0.0042, 0.0075], ids=["assumed", "short", "long"])
@pytest.mark.parametrize("factor", [0.5, 1, 2])
def test_a_cost_that_is_wrong_by_two_fails_a_check_and_moves_no_time(factor, sample_s):
    result = writes_and_hashes(factor, sample_s)
    assert ("inside_time" in failed(result)) == (factor != 1)
    assert bool(failed(result)) == (factor != 1)
    savings = {piece.id: piece.saving_s for piece in result.advice}
    assert savings["cache_trusted_file"] == pytest.approx(4, rel=0.03)
    assert savings["batch_io"] == pytest.approx(2.4 * min(factor, 1), rel=0.03)


@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_wrong_cost_of_the_only_cause(factor):
    result = explain(small_writes(costs=COSTS | {"ocall": 8e-6 * factor}))
    assert "inside_time" in failed(result)
    assert {cause.id for cause in result.causes} == {"transitions", "startup"}


@pytest.mark.parametrize("sample_s", [0.004, 0.005])
def test_underpriced_ocalls_are_not_slower_code(sample_s):
    work, halved = stack("main;work", round(4 / sample_s)), COSTS | {"ocall": 4e-6}
    made = recording(6.65, native_s=4, aex=[work], ocalls=[stack(WRITE, 300_000)], costs=halved)
    result = explain(made)
    assert "memory_encryption" not in [cause.id for cause in result.causes]
    assert result.unexplained_s == pytest.approx(1.2, rel=0.03)
    assert failed(result)


def test_underpriced_reloads_are_not_slower_code():
    small = {"machine": {"epc_bytes": 92 << 20}, "costs": COSTS | {"epc_reload": 10e-6}}
    result = explain(touching(200, reloads=150_000, **small))
    assert "locality" not in [piece.id for piece in result.advice]
    assert "adds_up" in failed(result)


def test_slower_code_beside_many_ocalls_is_found_where_the_samples_prove_it():
    made = recording(5.65, native_s=1, aex=[compute(3)], ocalls=[stack(WRITE, 300_000)])
    result = explain(made)
    assert {c.id: c.seconds for c in result.causes}["memory_encryption"] == pytest.approx(
        2, rel=0.03
    )
    assert not failed(result)


def test_waiting_is_said_and_listed_as_open():
    made = recording(7, cpu_s=1.3, native_s=1, aex=[compute(1)], ocalls=[stack(WRITE, 100)])
    result = explain(made)
    assert failed(result) == {"waiting", "adds_up"}
    assert [(cause.id, cause.hint) for cause in result.unjudged] == [
        ("waiting", "nothing ran for 5.70 s longer than natively"),
        ("teardown", None),
    ]


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_only_a_failed_check_is_shown(cli, form):
    wrong = saved(small_writes(costs=COSTS | {"ocall": 4e-6}), "wrong")
    assert cli("explain", wrong, "--format", form).out.count("The time inside is") == 1
    assert (
        "Check failed" not in cli("explain", saved(small_writes(), "right"), "--format", form).out
    )


@pytest.mark.parametrize("is_one_run", [True, False])
def test_a_single_run_is_not_said_to_have_done_different_work(is_one_run):
    observations = price(recording(5, aex=[stack("main;work", 20)])).observations
    (timed,) = observations.runs.sgx[:1]
    sampled = timed if is_one_run else replace(timed, pass_name="other")
    observations = dataclasses.replace(
        observations,
        runs=dataclasses.replace(observations.runs, sgx=[timed], sampled=[sampled]),
        stacks=dataclasses.replace(observations.stacks, sample_s=Estimate.exact(0.004)),
    )
    claims = dict.fromkeys((*observations.stacks.time, *observations.stacks.calls), OWN_TIME)
    check = checks.compare([], observations, claims=claims, host=ZERO).check
    assert not check.passed
    assert ("different work" in check.text) != is_one_run
