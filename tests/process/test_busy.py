"""A busy or throttled machine is measured, and said first."""

import os
import subprocess
import sys

import pytest

from sgxprof.analyzers.observations import busy
from sgxprof.collectors.running.execution import Job, execute
from sgxprof.collectors.running.process import Workspace

SPIN = "import time\nwhile time.process_time() < {}: pass"


@pytest.fixture
def crowded_cpu():
    """A wrapper that pins a command to a CPU on which two other programs spin."""
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    rivals = [subprocess.Popen([*pinned, sys.executable, "-c", SPIN.format(20)]) for _ in "ab"]
    yield pinned
    for rival in rivals:
        rival.kill()
        rival.wait()


def test_the_schedulers_figures_show_rivals(crowded_cpu):
    job = Job("timing", [*crowded_cpu, sys.executable, "-c", SPIN.format(0.3)])
    with Workspace() as workspace:
        found = execute(job, workspace).run
    assert found.contention.running_s == pytest.approx(found.cpu_s, abs=0.03)
    assert "other programs" in busy.warning([found])


def test_record_says_it_first(cli, crowded_cpu):
    command = [*crowded_cpu, sys.executable, "-c", SPIN.format(0.3) + "\nexit(3)"]
    said = cli("record", "--once", "--", *command).err
    assert said.index("The machine was busy") < said.index("Failed.")
