"""Kills Gramine at a moment when none of its encrypted files is half written.

An encrypted file is a tree of 4 KiB nodes. Gramine keeps changed nodes in the enclave, and now and
then flushes them: one pwrite for each node, and last of all one for the root, at offset 0. A file
whose flush was cut short can never be opened again, and a program that writes without a pause
spends much of its time in flushes. So the threads are followed with ptrace. A flush that is under
way is allowed to finish, and a thread that is about to begin another is held until the kill.
"""

import contextlib
import ctypes
import errno
import os
import signal
import threading
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from . import procfs

_PTRACE_GETREGS, _PTRACE_SYSCALL, _PTRACE_SEIZE, _PTRACE_INTERRUPT = 12, 24, 0x4206, 0x4207
_PTRACE_O_TRACESYSGOOD = 1
_SYSCALL_STOP = signal.SIGTRAP | 0x80
_WAIT_FOR_THREADS_TOO = 0x40000000  # the kernel's __WALL
# These are indexes into the 27 words of x86-64's `struct user_regs_struct`.
_R10, _RAX, _RSI, _RDI, _ORIG_RAX, _REGISTERS = 7, 10, 13, 14, 15, 27
_SYS_OPEN, _SYS_PWRITE, _SYS_FTRUNCATE = 2, 18, 77

_MAGIC = b"GRAFS_PF"
# The writes of one flush are microseconds of work apart. A thread that has worked for this long
# without one is in no flush. /proc counts in hundredths of a second.
_WORK_WITHOUT_A_WRITE_S = 0.03
# A flush can wait for a lock, so a sleeping thread is trusted only after this long.
_QUIET_S = 0.1
_LIMIT_S = 30  # for a disk that never answers
_PAUSE_S = 0.0001


class _Call(NamedTuple):
    """A system call at which a thread has stopped."""

    number: int
    is_entry: bool
    first_argument: int
    second_argument: int
    fourth_argument: int


class _Tracer:
    """Follows the threads of some processes. Only the thread that made it may use it."""

    def __init__(self, pids: Collection[int]) -> None:
        self._pids = pids
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._traced: set[int] = set()
        self._held: set[int] = set()
        self._flushed_files: set[tuple[int, int]] = set()  # by device and inode
        self._last_write = time.monotonic()
        self._cpu_s_at_last_write: dict[int, float] = {}
        self._outside_flushes: set[int] = set()

    def _ptrace(self, request: int, thread_id: int, data: int = 0) -> bool:
        arguments = map(ctypes.c_long, (request, thread_id, 0, data))
        return bool(self._libc.ptrace(*arguments) == 0)

    def attach_new_threads(self) -> bool:
        """Returns False if ptrace is refused, as it is for a process that has a tracer already."""
        for pid in self._pids:
            for thread_id in set(procfs.threads(pid)) - self._traced:
                if self._ptrace(_PTRACE_SEIZE, thread_id, _PTRACE_O_TRACESYSGOOD):
                    self._traced.add(thread_id)
                    self._ptrace(_PTRACE_INTERRUPT, thread_id)
                elif procfs.stat_fields(thread_id)[:1] not in ([], [b"Z"], [b"X"]):
                    return False
        return True

    def _current_call(self, thread_id: int) -> _Call:
        registers = (ctypes.c_long * _REGISTERS)()
        self._ptrace(_PTRACE_GETREGS, thread_id, ctypes.addressof(registers))
        return _Call(
            number=registers[_ORIG_RAX],
            is_entry=registers[_RAX] == -errno.ENOSYS,  # the kernel presets this result
            first_argument=registers[_RDI],
            second_argument=registers[_RSI],
            fourth_argument=registers[_R10],
        )

    def _must_hold(self, thread_id: int, call: _Call) -> bool:
        if call.number == _SYS_OPEN:  # a new file is not valid until its first flush
            return call.is_entry and bool(call.second_argument & os.O_CREAT)
        if call.number not in (_SYS_PWRITE, _SYS_FTRUNCATE):
            return False
        file = _encrypted_file(thread_id, fd=call.first_argument)
        if file is None:
            return False
        if call.is_entry and file in self._flushed_files:
            return True
        wrote_root = call.number == _SYS_PWRITE and not call.is_entry and call.fourth_argument == 0
        if wrote_root:
            self._flushed_files.add(file)
        self._last_write = time.monotonic()
        self._cpu_s_at_last_write.clear()
        self._outside_flushes.clear()
        return False

    def advance(self) -> None:
        """Lets each stopped thread go on, unless it is about to make a file invalid."""
        for thread_id in self._traced - self._held:
            try:
                stop = os.waitid(
                    os.P_PID, thread_id, os.WSTOPPED | os.WNOHANG | _WAIT_FOR_THREADS_TOO
                )
            except ChildProcessError:
                continue
            if stop is None:
                continue
            if stop.si_status == _SYSCALL_STOP:
                if self._must_hold(thread_id, self._current_call(thread_id)):
                    self._held.add(thread_id)
                else:
                    self._ptrace(_PTRACE_SYSCALL, thread_id)
            elif stop.si_status < signal.NSIG:  # a signal for the program, which must get it
                self._ptrace(_PTRACE_SYSCALL, thread_id, stop.si_status)
            else:
                self._ptrace(_PTRACE_SYSCALL, thread_id)

    def no_flush_is_under_way(self) -> bool:
        """A thread that is only waiting for a CPU or for the disk may still be in a flush."""
        if time.monotonic() < self._last_write + _QUIET_S:
            return False
        for thread_id in self._traced - self._held - self._outside_flushes:
            cpu_s = procfs.thread_cpu_seconds(thread_id)
            worked_s = cpu_s - self._cpu_s_at_last_write.setdefault(thread_id, cpu_s)
            is_active = procfs.stat_fields(thread_id)[:1] in ([b"R"], [b"D"], [b"t"])
            if not is_active or worked_s >= _WORK_WITHOUT_A_WRITE_S:
                self._outside_flushes.add(thread_id)
        return self._traced <= self._held | self._outside_flushes


def _encrypted_file(thread_id: int, *, fd: int) -> tuple[int, int] | None:
    """Returns the device and inode of a file that is encrypted, or has no root yet."""
    path = Path(f"/proc/{thread_id}/fd/{fd}")
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start, status = file.read(len(_MAGIC)), os.fstat(file.fileno())
            if start == _MAGIC or not any(start):
                return status.st_dev, status.st_ino
    return None


def kill_between_flushes(pids: Collection[int]) -> bool:
    """Kills these processes of Gramine. Returns False, and kills none, if ptrace is refused."""
    killed = threading.Event()

    def follow_and_kill() -> None:
        tracer, deadline = _Tracer(pids), time.monotonic() + _LIMIT_S
        while tracer.attach_new_threads():
            tracer.advance()
            if tracer.no_flush_is_under_way() or time.monotonic() > deadline:
                for pid in pids:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                killed.set()
                return
            time.sleep(_PAUSE_S)

    # When a tracing thread ends, the kernel detaches from all that it traced, alive or dead.
    thread = threading.Thread(target=follow_and_kill)
    thread.start()
    while thread.is_alive():
        with contextlib.suppress(KeyboardInterrupt):
            thread.join()
    return killed.is_set()
