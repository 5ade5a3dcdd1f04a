"""The steps of stopping a program: ask it, wait for it, and kill it outside its writes."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Collection

from . import encrypted_files, procfs

# A program that was asked to end may be saving its state. It is left alone until it has been idle,
# or has computed without writing, for so long, or until the last of these limits.
_IDLE_S, _WITHOUT_WRITING_S, _LONGEST_WAIT_S = 5, 30, 300
_IDLE_CPU_S = 0.2  # what an idle program may use in _IDLE_S, for its timers
# Where a flush cannot be followed, a pause of this length in the writes is waited for.
_PAUSE_IN_WRITES_S, _LONGEST_WAIT_FOR_A_PAUSE_S = 0.05, 5
_TEARDOWN_S = 60  # a large enclave takes seconds to go
_POLL_S = 0.01


# A program is given as a function that lists its living processes.
ListPids = Callable[[], Collection[int]]


def _send(pids: Collection[int], signal_number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal_number)


def ask(living_pids: ListPids, *, after_ctrl_c: bool = False) -> bool:
    """Asks each process to end, and returns whether any can have heard.

    After Ctrl-C, a process that handles SIGINT gets that, as it would from its own terminal.
    """
    pids, was_heard = living_pids(), False
    loaders = [pid for pid in pids if procfs.is_gramine(pid)]
    if loaders and not any(map(procfs.gramine_takes_sigterm, loaders)):
        return False  # a wrapper that was asked in its place might kill it in a write
    if any(map(procfs.is_occlum, pids)):
        return False  # Occlum passes no signal on, and would die at once, even in a write
    for pid in pids:
        if after_ctrl_c and procfs.catches(pid, signal.SIGINT):
            _send([pid], signal.SIGINT)
            was_heard = True
        elif not procfs.ignores(pid, signal.SIGTERM):
            _send([pid], signal.SIGTERM)
            was_heard = True
    return was_heard


def wait_for_end(living_pids: ListPids, *, meanwhile: Callable[[], None] = lambda: None) -> bool:
    """Waits for as long as the program seems to be finishing, and returns whether it has ended."""
    started = last_write = last_work = time.monotonic()
    write_calls, cpu_s = 0, 0.0
    while pids := living_pids():
        now = time.monotonic()
        if (write_calls_now := procfs.write_calls(pids)) != write_calls:
            write_calls, last_write, last_work = write_calls_now, now, now
        if abs((cpu_s_now := procfs.cpu_seconds(pids)) - cpu_s) > _IDLE_CPU_S:
            cpu_s, last_work = cpu_s_now, now
        deadlines = (
            last_work + _IDLE_S,
            last_write + _WITHOUT_WRITING_S,
            started + _LONGEST_WAIT_S,
        )
        if now > min(deadlines):
            return False
        meanwhile()
        time.sleep(_POLL_S)
    return True


def _wait_for_pause_in_writes(pids: Collection[int]) -> None:
    deadline = time.monotonic() + _LONGEST_WAIT_FOR_A_PAUSE_S
    while time.monotonic() < deadline:
        write_calls = procfs.write_calls(pids)
        time.sleep(_PAUSE_IN_WRITES_S)
        if procfs.write_calls(pids) == write_calls:
            return


def kill(living_pids: ListPids) -> None:
    """Kills what is left, at a moment when it is in no write, and waits until it is gone."""
    pids = living_pids()
    loaders = [pid for pid in pids if procfs.is_gramine(pid)]
    if pids and not (loaders and encrypted_files.kill_between_flushes(loaders)):
        with contextlib.suppress(KeyboardInterrupt):
            _wait_for_pause_in_writes(pids)
    deadline = time.monotonic() + _TEARDOWN_S
    while (pids := living_pids()) and time.monotonic() < deadline:
        _send(pids, signal.SIGKILL)
        time.sleep(_POLL_S / 2)


def stop(living_pids: ListPids, *, after_ctrl_c: bool = False) -> float:
    """Takes all three steps, and returns the seconds for which the program worked on when asked.

    A further Ctrl-C cuts that waiting short, and nothing else.
    """
    asked = time.monotonic()
    with contextlib.suppress(KeyboardInterrupt):
        if ask(living_pids, after_ctrl_c=after_ctrl_c):
            wait_for_end(living_pids)
    waited_s = time.monotonic() - asked
    kill(living_pids)
    return waited_s
