"""The suites of `bench` that compute, in an enclave of the SDK's simulation."""

import re
import subprocess

import pytest

from sgxprof.tools.workflows.bench import kernels

from .. import sdk_rig
from ..commands import FAST, rows_in


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name, value in sdk_rig.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


def run_in_the_enclave(cli, suite):
    done = cli("bench", suite, "--runner=sdk-sim", "-o", "out", *FAST)
    assert done.status == 0, done.err
    _, modules = kernels.SUITES[suite]
    measured = [row["module"] for row in rows_in("out") if row["runner"] == "sdk-sim"]
    assert measured == [module.name for module in modules for _ in module.values]
    return set(measured)


def test_all_ten_of_nbenchs_kernels_run(cli):
    assert len(run_in_the_enclave(cli, "cpu")) == 10


@pytest.mark.packages("libmbedtls-dev")
def test_mbed_tls_runs_and_needs_no_instruction_that_hardware_forbids(cli):
    run_in_the_enclave(cli, "mbedtls")
    # The simulation allows these instructions, so only the code can show that none is reached.
    argv = ["objdump", "-d", "out/work/mbedtls-t1-sdk-sim.signed.so"]
    code = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    functions = dict(re.findall(r"^\w+ <(\S+)>:\n((?:.+\n)+)", code, re.MULTILINE))
    assert "mbedtls_gcm_setkey" in functions
    forbidden = re.compile(r"\t(cpuid|rdtscp?|syscall)\b")
    illegal = {name for name, body in functions.items() if forbidden.search(body)}
    assert illegal <= {"mbedtls_aesni_has_support"}
    assert not [name for name, body in functions.items() if "<mbedtls_aesni_has_support>" in body]
