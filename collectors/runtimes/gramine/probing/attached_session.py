"""The session for a Gramine program that is running already, as with `record --pid`.

Nothing can be preloaded into such a program, so there is no probe. Instead the session reads the
counters that Gramine's loader (the untrusted process around each enclave) keeps for each thread. In
a debug enclave it also stops each running thread now and then, to read its stack.
"""

from __future__ import annotations

import contextlib
import functools
import random
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import psutil

from .....core.facts import Counters
from .....core.statistics import Estimate
from .....core.timeline import Ending, ThreadEnd
from .....manifests.install import Install
from .....manifests.manifest import Manifest
from ...._native import Unwinder
from ....probing.session import ProbeSession
from ....probing.snapshot import LiveCounts
from ....probing.unread_work import UnreadWorkMeter
from ....running import namespaces, usage
from ....running.execution import RunResult
from ..layout import Layout
from ..loader import origin
from . import processes
from .attached_timeline import AttachedTimelineRecorder
from .memory import AEXS, ASYNC_SIGNALS, EENTERS, EEXITS, OTHER_LAYOUT, SYNC_SIGNALS, TICK
from .profiles import ProfileAssembler
from .running_loader import HostThread, RunningLoader
from .thread_states import state_of

_SHORTEST_PAUSE_S = 0.005
_LONGEST_PAUSE_S = 0.1
# The pause after a stack is this many times as long as its thread was stopped for it.
_PAUSE_PER_STOP = 20
# Listing child processes reads all of /proc, so it is done only this often.
_LISTING_S = 0.25


def process_family(process: psutil.Process) -> list[psutil.Process]:
    """Return a process with all its descendants, or nothing if it has ended."""
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


@dataclass(kw_only=True)
class _WatchedThread:
    """What is known about one living thread."""

    counters: tuple[int, ...]  # The loader's counters had these values at the last reading.
    cpu_before_ns: int  # It had used this much CPU time when it was first seen.
    last_ocall_s: float  # It was last seen to have made an OCALL at this monotonic time.
    last_stack: int | None = None  # This is an index into the unwinder's stacks.


def _live_counts_of(gains: Counter[int]) -> LiveCounts:
    return LiveCounts(
        ocalls=gains[EEXITS], eenters=gains[EENTERS], aexs=gains[AEXS], traps=gains[SYNC_SIGNALS]
    )


class AttachedSession(ProbeSession):
    """Follows a loader and the loaders of its child enclaves. Use `attach` to make one."""

    def __init__(
        self, process: psutil.Process, *, layout: Layout, stacks_manifest: Manifest | None
    ) -> None:
        """Raise OSError if the loader cannot be read. Stacks need a debug enclave's manifest."""
        super().__init__()
        self._process = process
        self._layout = layout
        self._unwinder: Unwinder | None = None
        if stacks_manifest:
            self._unwinder = layout.unwinder(stacks_manifest, attached_pid=process.pid)
            self._unwinder.set_in_load(True)
        self._stopper = self._unwinder or Unwinder()
        self._loaders = {
            process.pid: RunningLoader(process.pid, layout=layout, stopper=self._stopper)
        }
        self._threads: dict[tuple[int, HostThread], _WatchedThread] = {}
        # For each pid, this has what the counters have gained, by their position.
        self._gains: dict[int, Counter[int]] = defaultdict(Counter)
        self._is_counting = False
        self._has_lost_threads = False
        self._unread_work = UnreadWorkMeter()
        # The unwinder checks a process's mappings again whenever this number changes.
        self._listings = 0
        self._stacks_asked = Counter[tuple[int, int]]()  # The key is a pid and TICK.
        self._timeline: AttachedTimelineRecorder | None = None
        # `note_thread_states` fills in the next three.
        self._ending: Ending | None = None
        self._running_stacks: list[int] = []
        self._blocked_stacks: list[int] = []

    def keep_timeline(self) -> None:
        """Also record what the threads do over time. Call it before `start`."""
        self._timeline = AttachedTimelineRecorder()

    def _start(self) -> None:
        with self._lock:
            self._find_children()
            # This first reading gives the values that the counts start from.
            self._read_counters()
            self._unread_work.zero()
            self._is_counting = True
        if self._timeline:
            self._timeline.start()
        self._repeat(self._find_children, first_pause_s=_LISTING_S)
        self._repeat(self._sample, first_pause_s=0)

    def _find_children(self) -> float:
        """Open the loaders that are new. One that is still building is opened at a later call."""
        self._listings += 1
        for member in process_family(self._process):
            if member.pid in self._loaders:
                continue
            with contextlib.suppress(OSError):
                if Path(f"/proc/{member.pid}/exe").samefile(self._layout.loader):
                    self._loaders[member.pid] = RunningLoader(
                        member.pid, layout=self._layout, stopper=self._stopper
                    )
        return _LISTING_S

    def _read_counters(self) -> None:
        """Add what each thread's counters have gained, and forget what has ended."""
        living = set()
        for pid, loader in list(self._loaders.items()):
            try:
                self._unread_work.read_cpu(pid)
                threads = loader.threads()
            except OSError:
                self._loaders.pop(pid).close()
                continue
            for thread in threads:
                living.add((pid, thread))
                if counters := loader.counters(thread):
                    self._add_gains(pid, thread, counters)
        for key in self._threads.keys() - living:
            del self._threads[key]
            self._has_lost_threads = True

    def _add_gains(self, pid: int, thread: HostThread, counters: tuple[int, ...]) -> None:
        if (pid, thread) not in self._threads:
            # A thread that began after the session did is counted from zero.
            self._threads[pid, thread] = _WatchedThread(
                counters=(0,) * len(counters) if self._is_counting else counters,
                cpu_before_ns=usage.scheduled_ns(pid, thread.tid)[0],
                last_ocall_s=time.monotonic(),
            )
        watched = self._threads[pid, thread]
        for position, value in enumerate(counters):
            self._gains[pid][position] += value - watched.counters[position]
        if counters[EEXITS] != watched.counters[EEXITS]:
            watched.last_ocall_s = time.monotonic()
        watched.counters = counters

    def _take_stack(self, pid: int, thread: HostThread, *, is_running: bool) -> int | None:
        """Read a thread's stack. Only that of a running thread counts as a sample of time."""
        assert self._unwinder
        event = TICK if is_running else 0
        weight = 1 if is_running else 0
        return self._unwinder.take(
            pid, thread.tid, thread.tcs, is_running, event, weight, self._listings
        )

    def _sample(self) -> float:
        """Read the counters and the stacks of running threads, and return how long to pause."""
        self._read_counters()
        if self._timeline:
            total = _live_counts_of(sum(self._gains.values(), Counter[int]()))
            self._timeline.note_counts(total, threads=self._threads)
        longest_stop_s = 0.0
        for (pid, thread), watched in self._threads.items():
            started_s = time.monotonic()
            if self._unwinder and usage.is_running(pid, thread.tid):
                watched.last_stack = self._take_stack(pid, thread, is_running=True)
                self._stacks_asked[pid, TICK] += 1
                stop_s = time.monotonic() - started_s
                longest_stop_s = max(stop_s, longest_stop_s)
                if self._timeline:
                    self._timeline.note_stack(pid, thread, stack=watched.last_stack, held_s=stop_s)
        pause_s = min(max(_PAUSE_PER_STOP * longest_stop_s, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)
        # A fixed pause could keep step with a loop of the program.
        return pause_s * random.uniform(0.5, 1.5)

    def _read_counts(self) -> tuple[LiveCounts, dict[int, LiveCounts]]:
        if self._is_counting:
            self._read_counters()
        total = Counter[int]()
        by_pid = {}
        for pid, gains in self._gains.items():
            total.update(gains)
            if pid in self._loaders:
                by_pid[pid] = _live_counts_of(gains)
        return _live_counts_of(total), by_pid

    def _problem(self) -> str | None:
        if self._has_lost_threads:
            return "the counts lack the last few milliseconds of the threads that have ended"
        return None

    def note_thread_states(self) -> None:
        self._stop_tasks()
        if self._timeline:
            self._timeline.stop()
        with self._lock:
            self._read_counters()
            threads = [self._note_thread_state(pid, thread) for pid, thread in self._threads]
            has_free_slot = False
            with contextlib.suppress(OSError):
                has_free_slot = all(loader.has_free_slot() for loader in self._loaders.values())
            self._ending = Ending(
                age_s=self._elapsed_s(), threads=threads, has_free_slot=has_free_slot
            )

    def _note_thread_state(self, pid: int, thread: HostThread) -> ThreadEnd:
        """Keep the stack that shows where a thread is, and return the rest of its state."""
        watched = self._threads[pid, thread]
        cpu_ns = usage.scheduled_ns(pid, thread.tid)[0] - watched.cpu_before_ns
        thread_end = ThreadEnd(
            pid=pid,
            state=state_of(pid, thread.tid),
            quiet_s=time.monotonic() - watched.last_ocall_s,
            cpu_share=cpu_ns / 1e9 / self._elapsed_s(),
            unmoved_s=self._unwinder.unmoved_s(thread.tid) if self._unwinder else None,
        )
        if thread_end.state == "running":
            if watched.last_stack is not None:
                self._running_stacks.append(watched.last_stack)
        elif self._unwinder:
            stack = self._take_stack(pid, thread, is_running=False)
            if stack is not None:
                self._blocked_stacks.append(stack)
        return thread_end

    def _detach(self) -> None:
        if self._timeline:
            self._timeline.stop()
        if self._is_counting:
            self._read_counters()
        self._is_counting = False

    def store_results(self, result: RunResult) -> None:
        """Store the results in a run whose CPU time has been filled in already."""
        self.raise_if_failed()
        run = result.run
        run.ending = self._ending
        run.log.counters = [
            Counters(
                pid=pid,
                eenter=gains[EENTERS],
                eexit=gains[EEXITS],
                aex=gains[AEXS],
                sync_signals=gains[SYNC_SIGNALS],
                async_signals=gains[ASYNC_SIGNALS],
            )
            for pid, gains in self._gains.items()
        ]
        unread = self._unread_work.read()
        # Threads can also come and go without ever being seen.
        if self._has_lost_threads or unread.is_much:
            run.unread = unread
        stack_indexes: dict[int, int] = {}
        if self._unwinder:
            run.peak_bytes = {pid: peak for pid, peak, _ in self._unwinder.peaks() if peak}
            processes.store(self._unwinder, run, forking_pids=())
            stack_indexes = self._store_profiles(self._unwinder, result)
        if self._timeline:
            result.timeline = self._timeline.build(stack_indexes)

    def _store_profiles(self, unwinder: Unwinder, result: RunResult) -> dict[int, int]:
        """Store the profiles, and return where each stack is in its profile."""
        assembler = ProfileAssembler(unwinder, paths={})
        if not assembler.has_stacks:
            return {}
        result.warnings += assembler.layout_warnings(asked=self._stacks_asked)
        assembler.match_counts(exact={}, asked=self._stacks_asked, ocall_kinds=[], in_load=True)
        result.profiles |= assembler.build(
            running=self._running_stacks, blocked=self._blocked_stacks
        )
        # Only running threads were sampled, so the samples divide the CPU time among them.
        profile = result.profiles.get("time")
        if profile and profile.samples:
            profile.period_s = max(result.run.cpu_s or 0, _SHORTEST_PAUSE_S) / profile.samples
            profile.sample_s = Estimate.exact(profile.period_s)
        return assembler.stack_indexes

    def _close(self) -> None:
        for loader in self._loaders.values():
            loader.close()


def attach(process: psutil.Process, *, takes_stacks: bool) -> AttachedSession | str:
    """Return a session for one of Gramine's loaders, or the reason why there can be none.

    Stacks are taken only if they are asked for and the enclave is a debug one.
    """
    locate = functools.partial(namespaces.locate_file, process.pid)
    install = Install.of_loader(Path(process.cmdline()[0]), locate)
    if not install:
        return "its loader is no part of an installed Gramine"
    layout = Layout.of(install, locate)
    if isinstance(layout, str):
        return layout
    _, manifest = origin(process)
    if not (takes_stacks and manifest and manifest.get("sgx.debug", False)):
        manifest = None
    try:
        return AttachedSession(process, layout=layout, stacks_manifest=manifest)
    except PermissionError:
        return "its memory may not be read (that takes root, or kernel.yama.ptrace_scope = 0)"
    except OSError:
        return f"it is still being built, or {OTHER_LAYOUT}"
