"""`bench`: its kernels under sanitizers, its analysis on built results, and each suite in Gramine."""

import pytest

from sgxprof.analyzers import bench
from sgxprof.core.results import Row
from sgxprof.core.units import MIB
from sgxprof.tools import reports
from sgxprof.tools.workflows.bench import session
from sgxprof.tools.workflows.engine.experiment import WALL, Experiment

from ..arms import scripted_arm


def built(suite, module, rates):
    return [
        Row(
            suite=suite,
            module=module,
            parameters=parameters,
            runner=runner,
            threads=threads,
            ops_per_s=rate * (1 + n / 1000),
        )
        for (parameters, runner, threads), rate in rates.items()
        for n in range(5)
    ]


def memory(slowdown):
    native = {1: 100, 4: 98, 16: 20, 32: 18, 64: 18, 96: 17, 128: 17}
    rates = {(f"size={mib}M", "native", 1): rate for mib, rate in native.items()}
    rates |= {(f"size={mib}M", "sgx", 1): rate / slowdown(mib) for mib, rate in native.items()}
    return bench.summarize(built("memory", "random", rates), "native", "out", [])


def test_knees_of_the_cache_and_of_the_epc():
    summary = memory(lambda mib: 100 if mib > 92 else 3 if mib > 8 else 1)
    found = [(k.kind, k.runner, k.below_bytes // MIB, k.above_bytes // MIB) for k in summary.knees]
    assert found == [("cache", "native", 4, 16), ("epc", "sgx", 64, 96)]
    assert b">EPC<" in reports.render("bench_plot", summary, "memory")
    assert b"sgx, between 64 MiB and 96 MiB" in reports.render("bench_text", summary, False)


def test_memory_encryption_is_no_epc_knee():
    assert [knee.kind for knee in memory(lambda mib: 5.5 if mib > 8 else 1).knees] == ["cache"]


@pytest.mark.parametrize("rounds", [1, 2, 3, 4])
@pytest.mark.parametrize("runner", ["native", "sgx"])
def test_one_disturbed_round_makes_no_knee(runner, rounds):
    rates = {(f"size={mib}M", name, 1): 100 for mib in (1, 4, 32) for name in ("native", "sgx")}
    rows = [row for index, row in enumerate(built("memory", "random", rates)) if index % 5 < rounds]
    next(
        row for row in rows if (row.parameters, row.runner) == ("size=32M", runner)
    ).ops_per_s = 0.01
    summary = bench.summarize(rows, "native", "out", [])
    assert summary.knees == []
    (warning,) = summary.warnings
    assert f"under {runner} are too few or too noisy" in warning


def test_threads_that_match_native():
    rates = {("input=large", "native", n): 100 * n for n in (1, 2, 4)}
    rates |= {("input=large", "sgx", n): 55 * n for n in (1, 2, 4)}
    matches = bench.summarize(built("bowtie2", "bowtie2", rates), "native", "out", []).matches
    assert [(match.baseline_threads, match.threads) for match in matches] == [
        (1, 2),
        (2, 4),
        (4, None),
    ]


def is_narrow(*sides):
    experiment, arms = Experiment(), [scripted_arm("", seconds) for seconds in sides]
    experiment.schedule_rounds(arms, rounds=5)
    experiment.run()
    return session.is_narrow(experiment, arms, timed=WALL)


def test_rounds_end_when_the_interval_is_narrow():
    steady, noisy = [1, 1.01, 0.99, 1, 1.02], [1, 1.5, 0.7, 1.2, 0.9]
    assert is_narrow(steady, [9 * seconds for seconds in steady])
    assert not is_narrow(steady, noisy)
    assert not is_narrow(noisy)
