"""`doctor` finds out whether the emulator works by starting an enclave."""

import pytest

from sgxprof.collectors.runtimes.gramine import emulator
from sgxprof.manifests.install import Install

from ..commands import finding

needs_emulator = pytest.mark.skipif(bool(emulator.problem()), reason="the emulator cannot run here")


@needs_emulator
def test_without_gramine_it_says_that_it_could_not_try(cli, monkeypatch):
    monkeypatch.setattr(Install, "on_path", lambda: None)
    said = finding(cli("doctor").out)
    assert said.startswith("no Emulator not tried")
    assert "Gramine is not installed" in said
