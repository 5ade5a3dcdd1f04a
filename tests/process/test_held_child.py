"""However sgxprof holds a thread, the thread goes on when sgxprof is stopped or killed."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from sgxprof.collectors import _native
from sgxprof.collectors.running.process import ProcessTree, Workspace

HANG_S = 60

# Stands for sgxprof: it stops a thread, and waits for a line before it lets the thread go.
STOPS_A_THREAD = """
import sys
from sgxprof.collectors import _native
unwinder = _native.Unwinder()
unwinder.stop_thread(int(sys.argv[1]), int(sys.argv[1]))
print("held", flush=True)
sys.stdin.readline()
print(unwinder.resume_thread(), flush=True)
"""

WAITS_IN_EPOLL = """
import ctypes, os, select
libc = ctypes.CDLL(None)
poller = select.epoll()
poller.register(0, select.EPOLLIN)
print("ready", flush=True)
print(libc.epoll_wait(poller.fileno(), ctypes.create_string_buffer(12), 1, -1))
"""

COUNTS_SIGNALS = """
import os, signal
received = 0
def count(*_):
    global received
    received += 1
signal.signal(signal.SIGRTMIN, count)
print("ready", flush=True)
while not os.path.exists("stopped"):
    pass
for _ in range(50_000):
    signal.raise_signal(signal.SIGRTMIN)
print(received)
"""


@contextlib.contextmanager
def running(*argv):
    """Starts a command in a process group of its own, and kills that group afterwards."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def stop_until_it_ends(pid):
    """Returns how often the thread was stopped."""
    unwinder, stops = _native.Unwinder(), 0
    with contextlib.suppress(OSError):
        while True:
            unwinder.stop_thread(pid, pid)
            unwinder.resume_thread()
            stops += 1
            Path("stopped").touch()
    return stops


def test_neither_a_stop_nor_the_status_goes_to_the_wrong_waiter():
    stops = []
    works = "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done"
    command = ["sh", "-c", f"until [ -e stopped ]; do :; done; {works}; exit 7"]
    with Workspace() as workspace, ProcessTree(workspace, command, stdio=(None,) * 3) as process:
        stopper = threading.Thread(
            target=lambda: stops.append(stop_until_it_ends(process.pid)), daemon=True
        )
        stopper.start()
        assert process.wait(HANG_S)
        stopper.join(HANG_S)
        assert (process.status, stopper.is_alive()) == (7, False)
    assert stops[0] > 0


@pytest.mark.parametrize("ending", [signal.SIGSTOP, signal.SIGKILL])
def test_a_stopped_thread_goes_on_without_sgxprof(ending):
    with (
        running("cat") as program,
        running(sys.executable, "-c", STOPS_A_THREAD, str(program.pid)) as holder,
    ):
        assert holder.stdout.readline() == "held\n"
        os.killpg(holder.pid, ending)
        assert program.communicate("awake", timeout=HANG_S)[0] == "awake"
        if ending == signal.SIGSTOP:
            os.killpg(holder.pid, signal.SIGCONT)
            assert holder.communicate("\n", timeout=HANG_S)[0] == "False\n"


def test_a_program_that_is_killed_while_it_is_held_can_be_waited_for():
    unwinder = _native.Unwinder()
    with running("cat") as program:
        unwinder.stop_thread(program.pid, program.pid)
        program.kill()
        assert program.wait(HANG_S) == -signal.SIGKILL
        assert unwinder.resume_thread() is False


def test_a_thread_of_another_process_is_not_stopped():
    with running("cat") as program, running("cat") as unrelated, pytest.raises(ProcessLookupError):
        _native.Unwinder().stop_thread(program.pid, unrelated.pid)


def test_a_stop_does_not_interrupt_a_system_call():
    unwinder = _native.Unwinder()
    with running(sys.executable, "-c", WAITS_IN_EPOLL) as program:
        assert program.stdout.readline() == "ready\n"
        for _ in range(500):
            unwinder.stop_thread(program.pid, program.pid)
            unwinder.resume_thread()
        assert program.communicate("\n", timeout=HANG_S)[0] == "1\n"


def test_stops_lose_no_signal_and_add_none():
    with running(sys.executable, "-c", COUNTS_SIGNALS) as program:
        assert program.stdout.readline() == "ready\n"
        assert stop_until_it_ends(program.pid) > 0
        assert program.communicate(timeout=HANG_S)[0] == "50000\n"
