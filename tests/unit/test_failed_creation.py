"""What is said of a program that tried to create an enclave, and did not succeed."""

import pytest

from sgxprof.collectors.host import machine
from sgxprof.collectors.probing.calls.session import NOT_CREATED, NOT_CREATED_ON_HARDWARE
from sgxprof.collectors.running.execution import RunResult
from sgxprof.collectors.runtimes.failed_creation import MissingSgxCheck
from sgxprof.collectors.runtimes.occlum.runtime import OcclumRuntime
from sgxprof.core.facts import Run


@pytest.fixture
def checked(monkeypatch, tmp_path):
    def check(blind, *, sgx_level=0, has_device=False, status=1, simulating="pass --simulate"):
        device = tmp_path / "sgx_enclave"
        if has_device:
            device.touch()
        monkeypatch.setattr(machine, "DEVICES", (str(device),))
        monkeypatch.setattr(machine, "sgx_level", lambda: sgx_level)
        result = RunResult(Run(pass_name="stacks", status=status), blind=blind)
        MissingSgxCheck(simulating=simulating).finish(result)
        return result

    return check


def test_without_sgx_simulation_is_suggested(checked):
    reason, remedy = checked(NOT_CREATED_ON_HARDWARE).problem
    assert reason == "the enclave could not be created, since this machine has no SGX"
    assert remedy.endswith("in simulation mode: pass --simulate.")


def test_a_cpu_with_sgx_lacks_only_the_device(checked):
    reason, remedy = checked(NOT_CREATED_ON_HARDWARE, sgx_level=2).problem
    assert "the SGX device is missing" in reason
    assert "sgxprof doctor" in remedy


@pytest.mark.parametrize(
    ("blind", "has_device"), [(NOT_CREATED_ON_HARDWARE, True), (NOT_CREATED, False), (None, False)]
)
def test_sgx_is_blamed_only_if_it_is_wanted_and_missing(checked, blind, has_device):
    result = checked(blind, has_device=has_device)
    assert (result.blind, result.problem) == (blind, None)


def test_a_program_that_goes_on_without_its_enclave_is_recorded(checked):
    result = checked(NOT_CREATED_ON_HARDWARE, status=0)
    assert result.problem is None
    assert "has no SGX" in result.blind


def test_occlum_is_to_be_built_again_only_in_a_copy(checked):
    _, remedy = checked(NOT_CREATED_ON_HARDWARE, simulating=OcclumRuntime.simulating).problem
    assert "in a copy of the instance, since that deletes the files in its run/" in remedy
