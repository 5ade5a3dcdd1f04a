"""Tells what a thread under Gramine's own profiler is doing when its run is stopped."""

from pathlib import Path

from ...running import usage

_PREAD = 17
# Gramine's profiler reads a thread's registers with a pread of this size, in which
# native/gramine/pread_trigger.c holds the thread until sgxprof has read its stack.
_REGISTERS_BYTES = 184


def is_at_work(pid: int, tid: int) -> bool:
    """Tell whether a thread under Gramine's profiler is busy, rather than blocked in an OCALL.

    The scheduler's state cannot tell. A busy thread sleeps for as long as sgxprof holds it for its
    stack, which is most of its time where the enclave is slow to read or the machine is busy.
    """
    try:
        number, *arguments = Path(f"/proc/{pid}/task/{tid}/syscall").read_text().split()
    except OSError:
        return usage.is_running(pid, tid)
    if number == "running":
        return True
    if number == "-1":
        # It waits outside any system call, as in a page fault. One that has ended has no stack.
        return int(arguments[0], 16) != 0
    return int(number) == _PREAD and int(arguments[2], 16) == _REGISTERS_BYTES
