"""Collects what Gramine's profiler samples while an instrumented enclave runs."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from ....core.stacks import NOT_JOINED, Frame, Profile, Stack
from ....core.units import format_time
from ....manifests.keys import version_tuple
from ....manifests.manifest import Manifest
from ... import _native
from ...host.machine import kernel_version
from ...running.execution import FAST_POLL_S, Instrument, RunResult
from ...running.process import ProcessTree
from ...stacks.naming import Namer
from . import ending, landmarks, languages, loader_memory, sample_worth
from .profile_file import HEAD_BYTES, KINDS, NAME, ProfileFileReader

FREQUENCY_HZ = 250  # as in the aex overlay

# An earlier LibOS does not subtract what is cut out of a mapping, so its peak grows without bound.
_FIRST_WITH_SOUND_PEAK = (1, 4)
_PUNCH_HOLE = 0x02 | 0x01  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE
_SERVE_MS = 50
_RELAY_END_S = 1.0
_ROTATION_S = 2.0  # a loader begins its new file at its next sample
# Reading an enclave's words may add so much to a pass, and after that so much to each OCALL. That
# is half of what the plan allows for an OCALL's stack; holding the thread takes the rest.
_READING_ALLOWANCE_NS, _READING_BUDGET_NS = 2 * 10**9, 50_000
_THREAD_POLLS = 5  # threads are counted at every so many polls


def live_problem() -> str | None:
    """Why stacks cannot be read from a running enclave, or None if they can."""
    if kernel_version() < (5, 8):
        return "it needs Linux 5.8"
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


def can_free_as_it_reads() -> bool:
    with tempfile.TemporaryFile() as file:
        return punch_hole(file.fileno(), 0, 4096)


@dataclass
class _File:
    pid: int
    reader: ProfileFileReader
    in_load: bool


class _Files:
    """Takes this run's profiles out of the folder in which it runs, and reads them as they grow."""

    def __init__(self, unwinder: _native.Unwinder, *, folder: Path) -> None:
        self._folder = folder
        self.all: list[_File] = []
        self.in_load = False  # whether files that appear now belong to a server's load
        self._unwinder = unwinder
        self._others = {path.name for path in Path().glob("sgx-perf*.data")}
        self._pids: set[int] = set()
        self.seen: set[int] = set()  # of the run, such as a child that was killed as it began

    @property
    def open(self) -> list[_File]:
        return [file for file in self.all if not file.reader.closed]

    def adopt(self, session: int | None, names: list[str]) -> None:
        """Take the files of the session's processes, and those named in the run's log."""
        for path in sorted(self._folder.glob("sgx-perf-*.data")):
            match = NAME.fullmatch(path.name)
            if not match or not match["pid"] or path.name in self._others:
                continue
            pid = int(match["pid"])
            with contextlib.suppress(OSError):
                if os.getsid(pid) == session:
                    self._pids.add(pid)
                    # The file appears before the enclave is built, so nothing runs in it yet.
                    loader_memory.silence_location_lookup(pid)
            if pid in self._pids or pid in self.seen or path.name in names:
                # Once unlinked, the file is private, cannot be left behind, and is not truncated
                # by a successor of the same name.
                fd = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
                os.fchmod(fd, 0o600)
                path.unlink()
                self.all.append(_File(pid, ProfileFileReader(fd, self._unwinder), self.in_load))

    def expect(self, pid: int) -> None:
        self._pids.add(pid)

    def drain(self, file: _File) -> None:
        reader = file.reader
        self._unwinder.set_in_load(file.in_load)
        while reader.advance():
            if reader.position > 2 * HEAD_BYTES:
                punch_hole(reader.fd, HEAD_BYTES, reader.position // HEAD_BYTES * HEAD_BYTES)
        if reader.whole:
            reader.close()

    def drain_all(self) -> None:
        for file in self.open:
            self.drain(file)

    def close(self) -> None:
        for file in self.open:
            file.reader.close()


class GramineProfiler(Instrument):
    """With `live`, the copy must have `with_stack = false`: its file then only checks the count."""

    poll_s = FAST_POLL_S

    def __init__(
        self, mode: str, live: bool, manifest: Manifest, *, folder: Path, version: str | None
    ) -> None:
        """`folder` is the one in which the program runs, and `version` is that of its Gramine."""
        self._mode = mode
        self._has_sound_peak = version_tuple(version) >= _FIRST_WITH_SOUND_PEAK
        self._counted = languages.unwinder(manifest)
        self._live = languages.unwinder(manifest) if live else None
        if self._live and mode != "aex":  # whose samples are few, and are no count
            self._live.thin(_READING_ALLOWANCE_NS, _READING_BUDGET_NS)
        elif self._live:
            self._live.sample_time()
        self._files = _Files(self._counted, folder=folder)
        self._sockets = socket.socketpair()
        self._stop = threading.Event()
        self._server: threading.Thread | None = None
        self._relay: psutil.Process | None = None
        self._failure: Exception | None = None
        self._polls = self._threads = 0
        self._windowed = True  # every enclave has begun a new file for the load
        self._running: dict[int, bool] = {}  # by thread, when the run was stopped

    def before_exec(self) -> Callable[[], None] | None:
        return self._hand_over_listener if self._live else None

    def _hand_over_listener(self) -> None:
        socket.send_fds(self._sockets[1], [b"."], [_native.install_filter()])

    def attach(self, process: ProcessTree) -> None:
        self._files.expect(process.pid)
        self._files.seen = process.seen
        if self._live:
            listener = socket.recv_fds(self._sockets[0], 1, 1)[1][0]
            try:
                relay_pid, channel = _native.start_relay(listener)
            finally:
                os.close(listener)
            self._relay = psutil.Process(relay_pid)
            self._server = threading.Thread(target=self._serve, args=(channel,), daemon=True)
            self._server.start()

    def _serve(self, channel: int) -> None:
        assert self._live
        try:
            while not self._stop.wait(0):
                self._live.serve(channel, _SERVE_MS)
        except (OSError, MemoryError) as error:
            self._failure = error
        finally:
            os.close(channel)  # from now on the relay holds no thread

    def _stop_serving(self) -> None:
        self._stop.set()
        if self._server:
            self._server.join()

    def poll(self, process: ProcessTree) -> None:
        if self._failure:
            raise self._failure
        self._files.adopt(process.pid, [])
        self._files.drain_all()
        self._polls += 1
        if self._polls % _THREAD_POLLS == 0:
            for member in process.members():
                with contextlib.suppress(psutil.Error):
                    self._threads = max(self._threads, member.num_threads())

    def window(self, process: ProcessTree, is_open: bool) -> None:
        if self._live:
            self._live.set_in_load(is_open)
            return
        self.poll(process)
        self._files.in_load = is_open
        old = self._files.open
        for file in old:
            self._windowed &= loader_memory.start_new_window(file.pid) or not psutil.pid_exists(
                file.pid
            )
        deadline = time.monotonic() + _ROTATION_S
        while (
            self._windowed and time.monotonic() < deadline and not all(f.reader.closed for f in old)
        ):
            time.sleep(FAST_POLL_S)
            self.poll(process)
        time.sleep(FAST_POLL_S)
        self.poll(process)

    def rescue(self, process: ProcessTree) -> None:
        for member in process.members():
            with contextlib.suppress(psutil.Error):
                for thread in member.threads():
                    self._running[thread.id] = ending.is_at_work(member.pid, thread.id)
        self._files.adopt(process.pid, [])
        if self._live:
            self._stop_serving()
            self._live.peaks()  # while the enclaves still exist
            return
        for file in self._files.open:
            unwritten = loader_memory.unwritten_samples(file.pid)
            self._files.drain(file)
            if unwritten and not file.reader.closed:
                file.reader.finish_with(unwritten)

    def _stuck(self, namer: Namer) -> list[Stack]:
        """A busy thread is where it was last sampled, and a blocked one is in its last OCALL."""
        assert self._live
        wanted = self._mode == "aex"
        indexes = [
            index for tid, index in self._live.last_stacks() if self._running.get(tid) is wanted
        ]
        return [named.stack for index in indexes for named in namer.stacks(index, 1)]

    def finish(self, result: RunResult) -> None:
        self._stop_serving()
        peaks = self._live.peaks() if self._live else []
        for pid, _, _ in peaks:
            self._files.expect(pid)
        self._files.adopt(None, result.run.log.profile_files)
        self._files.drain_all()

        profile = Namer(self._counted, not self._live, landmarks.MODULES).profile()
        if self._live:
            namer = Namer(self._live, with_lines=True, own=landmarks.MODULES)
            profile = _join(namer.profile(), profile)
            profile.stuck = self._stuck(namer) if result.run.stopped else []
            if note := _thinning_note(*self._live.reading()):
                profile.warnings.append(note)
        if "disk_full" in result.run.log.messages:
            result.problem = "its profile did not fit on the disk", "Free some space."
        if not self._windowed:
            reason = "this Gramine cannot begin a new profile for the load"
            result.problem = reason, "That needs Gramine 1.8 or later."
        profile.period_s = 1 / FREQUENCY_HZ if self._mode == "aex" else None
        if self._live:
            profile.sample_s = sample_worth.measure(profile, self._live)
        if not result.run.stopped and not self._live and self._files.open:
            result.warnings.append(
                f"An enclave was killed during the {self._mode} pass, and took its latest samples "
                "with it."
            )
        result.profiles[KINDS[self._mode]] = profile
        if self._has_sound_peak:
            result.run.peak_bytes = {pid: peak for pid, peak, _ in peaks if peak}
            if self._mode == "aex" and any(without for _, _, without in peaks):
                result.run.without_arenas_bytes = sum(without or peak for _, peak, without in peaks)
        result.run.threads = self._threads or None

    def close(self) -> None:
        self._stop_serving()
        self._files.adopt(None, [])
        self._files.close()
        if self._relay:
            # It stays for as long as any process of the run needs it.
            with contextlib.suppress(psutil.TimeoutExpired):
                self._relay.wait(_RELAY_END_S)
        for end in self._sockets:
            end.close()


def _thinning_note(taken: int, skipped: int, spent_ns: int) -> str | None:
    if not skipped:
        return None
    return (
        f"A stack takes {format_time(spent_ns / taken / 1e9)} to read from this enclave, so stacks "
        f"were taken for {taken:,} of {taken + skipped:,} OCALLs, chosen at random and weighted. The "
        "total is exact. What these stacks say of each kind and caller is an estimate, and a rare one "
        "may be missing."
    )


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
