"""`doctor` finds out whether the emulator works by starting an enclave."""

import re
import subprocess
from pathlib import Path

import pytest

from sgxprof.collectors.runtimes.gramine import emulator, emulator_trial
from sgxprof.manifests.install import Install

from .. import rig
from ..commands import finding


def test_an_enclave_is_started_without_a_compiler(release):
    done = release.run(["env", "CC=false", rig.SGXPROF, "doctor"], Path(), emulated=False)
    assert finding(done.stdout).startswith("ok Emulator started an enclave")
    assert not list(Path().iterdir())


@pytest.mark.optional
def test_an_enclave_that_does_not_start_is_reported_with_its_reason(monkeypatch):
    """With another library in the emulator's place, Gramine finds no device that it may use."""
    if Path("/dev/sgx_enclave").exists():
        pytest.skip("this machine has SGX")
    # This process may have mapped Gramine's C library too, so another one is asked for the system's.
    maps = subprocess.check_output(["cat", "/proc/self/maps"], text=True)
    libc = re.search(r"/\S+/libc\.so\.6", maps)[0]
    monkeypatch.setattr(emulator, "library", lambda: Path(libc))
    trial = emulator_trial.start_enclave(Install.at(rig.PREFIXES["release"] / "bin/gramine-sgx"))
    assert trial.outcome == "fails"
    assert "/dev/sgx_enclave" in trial.reason
