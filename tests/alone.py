"""Runs the tests that are marked `alone` while no other worker runs any.

sgxprof reads stacks seldom where a program has to wait for a core. A test that needs many stacks of
a short run would otherwise pass or fail by what happened to run beside it.
"""

import contextlib
import fcntl
from pathlib import Path

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: needs free cores, so the other workers wait for it")


@contextlib.contextmanager
def turn(folder, *, is_alone):
    """Waits for the machine. A worker waits at the gate, so that no later one gets past it."""
    with (folder / "machine.lock").open("a") as machine:
        with (folder / "gate.lock").open("a") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            fcntl.flock(machine, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
            fcntl.flock(gate, fcntl.LOCK_UN)
        try:
            yield
        finally:
            # Closing would not do, since a child that a test has forked may still have the file.
            fcntl.flock(machine, fcntl.LOCK_UN)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    if not hasattr(item.config, "workerinput"):
        return (yield)
    # Each worker has a temporary folder within that of the whole run.
    folder = Path(item.config.option.basetemp).parent
    with turn(folder, is_alone=item.get_closest_marker("alone") is not None):
        return (yield)
