"""A thread that sgxprof holds for its stack is at work, although the kernel has it asleep."""

import os
import subprocess
import sys

import pytest

from sgxprof.collectors.running import usage
from sgxprof.collectors.runtimes.gramine import ending, gramine_profiler

from ..commands import wait_for

SYS_READ, SYS_PREAD = 0, 17
# Nobody answers the filter's listener, so the read of the registers' size stays held.
HELD = """import os
from sgxprof.collectors import _native
_native.install_filter()
print(flush=True)
os.pread(os.open("/dev/zero", os.O_RDONLY), 184, 0)
"""
BLOCKED = "import os; print(flush=True); os.read(0, 184)"
SPINNING = "print(flush=True)\nwhile True: pass"


@pytest.fixture
def start():
    children = []

    def run(source):
        argv = [sys.executable, "-c", source]
        children.append(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert children[-1].stdout.readline()
        return children[-1].pid

    yield run
    for child in children:
        child.kill()
        child.communicate()


def test_a_held_thread_is_at_work(start):
    if problem := gramine_profiler.live_problem():
        pytest.skip(problem)
    pid = start(HELD)
    wait_for(lambda: usage.blocked_in(pid, pid) == SYS_PREAD)
    assert not usage.is_running(pid, pid)
    assert ending.is_at_work(pid, pid)


def test_a_spinning_thread_is_at_work(start):
    pid = start(SPINNING)
    assert ending.is_at_work(pid, pid)


def test_a_thread_that_waits_for_input_is_not(start):
    pid = start(BLOCKED)
    wait_for(lambda: usage.blocked_in(pid, pid) == SYS_READ)
    assert not ending.is_at_work(pid, pid)


def test_a_thread_that_has_ended_is_not(start):
    pid = start("print(flush=True)")
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert not ending.is_at_work(pid, pid)
