"""Collects what Gramine's profiler samples while an instrumented enclave runs."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil

from ..core.stacks import NOT_JOINED, Frame, Profile, Stack
from . import _native, loader_memory
from .execution import FAST_POLL_S, Instrument, Result
from .naming import Namer
from .process import Process
from .profile_file import HEAD_BYTES, NAME, Reader

FREQUENCY_HZ = 250  # as in the aex overlay

_PUNCH_HOLE = 0x02 | 0x01  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE
_SERVE_MS = 50
_THREAD_POLLS = 5  # threads are counted at every so many polls


def live_problem() -> str | None:
    """Why stacks cannot be read from a running enclave, or None if they can."""
    if tuple(map(int, os.uname().release.replace("-", ".").split(".")[:2])) < (5, 5):
        return "it needs Linux 5.5"
    try:
        # The child ends before it execs, by a call that the filter does not hold.
        subprocess.run(["true"], preexec_fn=_try_filter)
    except subprocess.SubprocessError:
        return "seccomp notifications are not permitted"
    return None


def _try_filter() -> None:
    _native.install_filter()
    os.kill(os.getpid(), signal.SIGKILL)


def punch_hole(fd: int, start: int, end: int) -> bool:
    fallocate = ctypes.CDLL(None).fallocate
    return not fallocate(fd, _PUNCH_HOLE, ctypes.c_long(start), ctypes.c_long(end - start))


class _Files:
    """Takes this run's profiles out of the user's folder, and reads them as they grow."""

    def __init__(self, unwinder: _native.Unwinder) -> None:
        self.readers: list[Reader] = []
        self.peak_disk_bytes = 0
        self._unwinder = unwinder
        self._others = {path.name for path in Path().glob("sgx-perf*.data")}
        self._pids: set[int] = set()

    def adopt(self, session: int | None, names: list[str]) -> None:
        """Take the files of the session's processes, and those named in the run's log."""
        for path in sorted(Path().glob("sgx-perf-*.data")):
            match = NAME.fullmatch(path.name)
            if not match or not match["pid"] or path.name in self._others:
                continue
            pid = int(match["pid"])
            with contextlib.suppress(OSError):
                if os.getsid(pid) == session:
                    self._pids.add(pid)
                    # The file appears before the enclave is built, so nothing runs in it yet.
                    loader_memory.silence_location_lookup(pid)
            if pid in self._pids or path.name in names:
                # Once unlinked, the file is private and cannot be left behind.
                fd = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
                os.fchmod(fd, 0o600)
                path.unlink()
                self.readers.append(Reader(fd, self._unwinder))

    def expect(self, pid: int) -> None:
        self._pids.add(pid)

    def drain(self) -> None:
        used_bytes = sum(os.fstat(r.fd).st_blocks * 512 for r in self.readers if not r.closed)
        self.peak_disk_bytes = max(self.peak_disk_bytes, used_bytes)
        for reader in self.readers:
            while not reader.closed and reader.advance():
                if reader.position > 2 * HEAD_BYTES:
                    punch_hole(reader.fd, HEAD_BYTES, reader.position // HEAD_BYTES * HEAD_BYTES)
            if reader.whole:
                reader.close()

    def close(self) -> None:
        for reader in self.readers:
            reader.close()


class GramineProfiler(Instrument):
    """With `live`, the copy must have `with_stack = false`: its file then only checks the count."""

    poll_s = FAST_POLL_S
    writes_profiles = True

    def __init__(self, mode: str, live: bool) -> None:
        self._mode = mode
        self._counted = _native.Unwinder()
        self._live = _native.Unwinder() if live else None
        self.files = _Files(self._counted)
        self._sockets = socket.socketpair()
        self._stop = threading.Event()
        self._server: threading.Thread | None = None
        self._failure: Exception | None = None
        self._polls = self._threads = 0

    def before_exec(self) -> Callable[[], None] | None:
        return self._hand_over_listener if self._live else None

    def _hand_over_listener(self) -> None:
        socket.send_fds(self._sockets[1], [b"."], [_native.install_filter()])

    def attach(self, process: Process) -> None:
        self.files.expect(process.pid)
        if self._live:
            listener = socket.recv_fds(self._sockets[0], 1, 1)[1][0]
            self._server = threading.Thread(target=self._serve, args=(listener,), daemon=True)
            self._server.start()

    def _serve(self, listener: int) -> None:
        assert self._live
        try:
            while not self._stop.wait(0):
                self._live.serve(listener, _SERVE_MS)
        except (OSError, MemoryError) as error:
            self._failure = error
        finally:
            os.close(listener)

    def _stop_serving(self) -> None:
        self._stop.set()
        if self._server:
            self._server.join()

    def poll(self, process: Process) -> None:
        if self._failure:
            raise self._failure
        self.files.adopt(process.pid, [])
        self.files.drain()
        self._polls += 1
        if self._polls % _THREAD_POLLS == 0:
            for member in process.members():
                with contextlib.suppress(psutil.Error):
                    self._threads = max(self._threads, member.num_threads())

    def finish(self, result: Result) -> None:
        self._stop_serving()
        peaks = dict(self._live.peaks()) if self._live else {}
        for pid in peaks:
            self.files.expect(pid)
        self.files.adopt(None, result.run.log.profile_files)
        self.files.drain()

        profile = Namer(self._counted, with_lines=not self._live).profile()
        if self._live:
            profile = _join(Namer(self._live, with_lines=True).profile(), profile)
        profile.period_s = 1 / FREQUENCY_HZ if self._mode == "aex" else None
        if (
            not result.run.stopped
            and not self._live
            and not all(r.whole for r in self.files.readers)
        ):
            result.warnings.append(
                f"An enclave was killed during the {self._mode} pass, and took its latest samples "
                "with it."
            )
        result.profile = profile
        result.run.peak_bytes = {pid: peak for pid, peak in peaks.items() if peak}
        result.run.threads = self._threads or None

    def close(self) -> None:
        self._stop_serving()
        self.files.adopt(None, [])
        self.files.close()
        for end in self._sockets:
            end.close()


def _join(live: Profile, counted: Profile) -> Profile:
    """Make the live stacks add up to Gramine's own count, and mark the samples that they lack."""
    live.live = bool(live.stacks) or not counted.stacks
    missing: Counter[int] = Counter()
    for stack in counted.stacks:
        missing[stack.pid] += stack.samples
    for stack in live.stacks:
        missing[stack.pid] -= stack.samples
    if +missing:
        live.frames.append(Frame(NOT_JOINED, "", "unknown"))
        frames = (len(live.frames) - 1,)
        live.stacks += [Stack(frames, samples, pid) for pid, samples in (+missing).items()]
    return live
