"""Notes the moments at which processes end, although they are not sgxprof's children.

A pidfd is a descriptor for a process. It becomes readable when the process's parent could reap it:
after the last thread has ended, and the kernel has freed its memory and closed its files. So all
that the kernel does after the process's last instruction lies before the moment that is noted.
"""

from __future__ import annotations

import ctypes
import errno
import os
import select
import threading
import time

_SYS_PIDFD_OPEN = 434  # Python has os.pidfd_open only if it was built with recent kernel headers.


class ExitWatch:
    """Waits for the end of one process, on a thread of its own, until `close` is called."""

    def __init__(self, pid: int) -> None:
        self._exited_ns: int | None = None
        self._thread: threading.Thread | None = None
        self._pidfd: int = ctypes.CDLL(None, use_errno=True).syscall(_SYS_PIDFD_OPEN, pid, 0)
        # The process had ended, and had been reaped, before it could be watched.
        self.came_too_late = self._pidfd < 0 and ctypes.get_errno() == errno.ESRCH
        if self._pidfd < 0:
            return
        try:
            self._stop_fd = os.eventfd(0)
        except OSError:
            os.close(self._pidfd)
            return
        self._thread = threading.Thread(target=self._wait, daemon=True)
        self._thread.start()

    def _wait(self) -> None:
        poller = select.poll()
        poller.register(self._pidfd, select.POLLIN)
        poller.register(self._stop_fd, select.POLLIN)
        if any(fd == self._pidfd for fd, _ in poller.poll()):
            self._exited_ns = time.monotonic_ns()

    def close(self) -> int | None:
        """Stop waiting, and return the time on CLOCK_MONOTONIC at which the process ended.

        It is None if the process runs on, or could not be watched, as before Linux 5.3.
        """
        if self._thread:
            os.eventfd_write(self._stop_fd, 1)
            self._thread.join()
            self._thread = None
            os.close(self._pidfd)
            os.close(self._stop_fd)
        return self._exited_ns
