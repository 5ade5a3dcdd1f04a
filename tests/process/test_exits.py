"""The moment at which a process ends, as seen from outside it."""

import subprocess
import time

from sgxprof.collectors.running.exits import ExitWatch


def test_the_end_of_a_process_is_noted():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        watch = ExitWatch(process.pid)
        before_ns = time.monotonic_ns()
    assert before_ns < watch.close() < time.monotonic_ns()
    assert not watch.came_too_late


def test_a_process_that_runs_on_has_no_end():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        assert ExitWatch(process.pid).close() is None


def test_a_process_that_is_gone_cannot_be_watched():
    with subprocess.Popen(["true"]) as process:
        pass
    watch = ExitWatch(process.pid)
    assert (watch.came_too_late, watch.close()) == (True, None)
