"""Every ending asks the program first, and gives it the time to save its state."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from .. import rig
from ..commands import newest, record, wait_for

SAVES_SLOWLY = """import os, signal, sys, time
def save(number, frame):
    with open("state", "w") as file:
        for _ in range(5):
            time.sleep(0.1)
            print(signal.Signals(number).name, file=file, flush=True)
    sys.exit()
signal.signal(signal.SIGTERM, save)
signal.signal(signal.SIGINT, save)
with open("pid.new", "w") as file:
    print(os.getpid(), file=file)
os.rename("pid.new", "pid")
time.sleep(60)
"""
SAVER = ["--", sys.executable, "-c", SAVES_SLOWLY]


def has_ended():
    try:
        return psutil.Process(int(Path("pid").read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("options", [[], ["--once"]], ids=["traced", "timed"])
@pytest.mark.parametrize(
    ("ending", "heard"),
    [(signal.SIGINT, "SIGINT"), (signal.SIGTERM, "SIGTERM"), (signal.SIGKILL, "SIGTERM")],
)
def test_the_program_saves_its_state_when_sgxprof_is_ended(options, ending, heard):
    with subprocess.Popen([rig.SGXPROF, "record", *options, *SAVER]) as profiler:
        wait_for(Path("pid").exists)
        profiler.send_signal(ending)
    wait_for(has_ended)
    assert Path("state").read_text().split() == [heard] * 5


def test_the_program_saves_its_state_at_the_timeout():
    assert record("--once", "--timeout", "3", *SAVER).returncode == 124
    assert has_ended()
    assert Path("state").read_text().split() == ["SIGTERM"] * 5


def test_a_program_that_ignores_the_request_is_killed():
    script = "trap '' TERM; echo $$ > pid; exec sleep 60"
    assert record("--once", "--timeout", "1", "--", "sh", "-c", script).returncode == 124
    assert has_ended()


def test_the_time_for_which_sgxprof_was_suspended_is_not_the_programs():
    script = "echo $$ > pid.new; mv pid.new pid; until [ -e stopped ]; do sleep 0.02; done"
    with subprocess.Popen([rig.SGXPROF, "record", "--once", "--", "sh", "-c", script]) as profiler:
        wait_for(Path("pid").exists)
        profiler.send_signal(signal.SIGSTOP)
        Path("stopped").touch()
        wait_for(has_ended)
        time.sleep(0.5)
        profiler.send_signal(signal.SIGCONT)
    facts = newest().facts
    assert facts.runs[0].wall_s is None
    assert any("suspended" in str(warning) for warning in facts.warnings)
