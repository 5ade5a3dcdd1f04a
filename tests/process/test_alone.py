"""The workers of the test suite make way for a test that is marked `alone`."""

import os
import subprocess
import sys

from ..rig import ROOT

# Each test leaves a file while it runs. One that is alone must never see another's.
TESTS = """import os, pathlib, time, pytest

@pytest.mark.parametrize("is_alone", [False, False, pytest.param(True, marks=pytest.mark.alone)] * 6)
def test_turn(is_alone):
    own = pathlib.Path(f"{os.getpid()}.running")
    own.touch()
    time.sleep(0.05)
    running = list(pathlib.Path().glob("*.running"))
    own.unlink()
    if is_alone:
        assert running == [own]
"""


def test_no_test_runs_beside_one_that_is_alone(tmp_path):
    (tmp_path / "test_turns.py").write_text(TESTS)
    argv = [sys.executable, "-m", "pytest", "-p", "tests.alone", "-n", "3", "--basetemp", "scratch"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_ADDOPTS": ""}
    done = subprocess.run(argv, env=environment, capture_output=True, text=True, timeout=120)
    assert "18 passed" in done.stdout, done.stdout
