"""`bench`: its kernels under sanitizers, its analysis on built results, and each suite in Gramine."""

import json
import shlex
from pathlib import Path

import pytest

from sgxprof.tools.workflows.bench import session

from .. import rig
from ..commands import FAST, rows_in


def run_bench(machine, *arguments, **options):
    argv = [rig.SGXPROF, "bench", "-o", "out", "--format", "json", *FAST, *arguments]
    return json.loads(machine.run(argv, Path(), check=True, **options).stdout)


PACKAGES = {
    "crypto": ["libssl-dev"],
    "mbedtls": ["libmbedtls-dev"],
    "servers": ["lighttpd", "apache2-utils", "memcached", "redis-server"],
    "bowtie2": ["bowtie2", "bowtie2-examples"],
}


@pytest.mark.parametrize(
    "suite",
    [
        pytest.param(suite, marks=pytest.mark.packages(*PACKAGES.get(suite, [])))
        for suite in session.SUITES
    ],
)
def test_every_suite_runs_under_every_runner(release, suite):
    fewer = {
        "memory": ["--sweep", "16K,8M"],
        "servers": ["--sweep", "1K"],
        "bowtie2": ["--threads", "2"],
    }
    summary = run_bench(
        release,
        suite,
        *fewer.get(suite, []),
        "--runner=native",
        "--runner=gramine-direct",
        "--runner=gramine-sgx",
    )
    extra = {"redis": {"exitless"}, "bowtie2": {"edmm"}}
    runners = {}
    for ratio in summary["ratios"]:
        runners.setdefault((ratio["module"], ratio["parameters"]), set()).add(ratio["runner"])
    assert runners
    for (module, _), found in runners.items():
        assert found == {"native", "gramine-direct", "gramine-sgx"} | extra.get(module, set())


def test_iozones_largest_record_fits_the_enclave_on_every_kind_of_file(release):
    summary = run_bench(release, "files", "--sweep", "16M", "--runner=gramine-sgx")
    measured = {
        ratio["parameters"] for ratio in summary["ratios"] if ratio["runner"] == "gramine-sgx"
    }
    kinds = ("allowed", "trusted", "encrypted", "tmpfs")
    assert measured == {f"file={kind} length=64M size=16M" for kind in kinds}


def test_another_install_and_a_result_that_is_explained(release):
    other = f"debug={rig.PREFIXES['debug']}/bin/gramine-sgx"
    run_bench(release, "syscalls", "--sweep", "10", "--runner", other, "--runner", "edmm")
    rows = {row["runner"]: row for row in rows_in("out") if row["module"] == "write"}
    assert [rows[name]["gramine"] for name in ("debug", "edmm")] == ["1.9 debug", "1.9 release"]
    _, _, *arguments = shlex.split(rows["debug"]["record"])
    argv = [rig.SGXPROF, "record", "--passes", "ocall_outer", *arguments]
    release.run(argv, "out/work", check=True)
    assert release.explain("out/work")["ocalls_by_kind"][0]["kind"] == "pwrite"


@pytest.mark.optional
@pytest.mark.skipif(Path("/dev/sgx_enclave").exists(), reason="this machine has SGX")
def test_without_sgx_the_other_runners_go_on(release):
    summary = run_bench(release, "cpu", emulated=False)
    assert {ratio["runner"] for ratio in summary["ratios"]} == {"native", "gramine-direct"}
    assert "no SGX device" in summary["warnings"][0]
