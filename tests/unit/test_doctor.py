"""`doctor` advises only what can work on the machine."""

from pathlib import Path

import pytest

from sgxprof.core.facts import Machine
from sgxprof.manifests.install import Install
from sgxprof.tools.workflows import doctor


@pytest.fixture
def examine(monkeypatch):
    def run(has_sgx, has_gramine):
        Path("device").touch()
        this = Machine(cpu="Xeon", sgx_level=int(has_sgx), sgx_device="device" if has_sgx else None)
        install = Install(Path("gramine-sgx"), Path("loader"), "1.9", "debug")
        monkeypatch.setattr(doctor.machine, "describe", lambda: this)
        monkeypatch.setattr(Install, "on_path", lambda: install if has_gramine else None)
        outcome = "works" if has_gramine else "untried"
        monkeypatch.setattr(doctor.emulator_trial, "start_enclave", lambda _: (outcome, ""))
        for tool in (doctor.perf_stat, doctor.strace, doctor.native_trace):
            monkeypatch.setattr(tool, "problem", lambda: None)
        return {check.name: check for check in doctor.examine(None)}

    return run


@pytest.mark.parametrize("has_gramine", [False, True])
def test_without_sgx_it_lists_the_passes_of_a_forecast(examine, has_gramine):
    checks = examine(False, has_gramine)
    assert checks["Passes"].ok
    assert "trace" in checks["Passes"].finding
    assert ("--emulate" in checks["Passes"].finding) == has_gramine
    assert "--calibration" in checks["Calibration"].remedy
    assert "Run `sgxprof calibrate`" not in checks["Calibration"].remedy


def test_with_sgx_and_gramine_it_advises_calibrating(examine):
    checks = examine(True, True)
    assert checks["Calibration"].remedy == "Run `sgxprof calibrate`."
    assert "ocall_inner" in checks["Passes"].finding
