"""The session for a Gramine program that is launched with the probe.

The probe is sgxprof's library in Gramine's loader, the untrusted process around each enclave. It
counts into shared memory, and in a debug enclave it holds threads so that their stacks can be read.
This module ties together the parts that read those counts, stacks and the timeline.
"""

from __future__ import annotations

import threading
import time
from pathlib import Path

from .....core.delays import Delay
from .....core.errors import RunError
from .....core.timeline import Ending
from .....manifests.manifest import Manifest
from ...._native import Unwinder
from ....probing.session import LaunchedSession
from ....probing.snapshot import LiveCounts
from ....running import shared_memory, usage
from ....running.execution import RunResult
from ..layout import Layout
from . import effects, processes
from .counts import CountCollector, WindowTotals
from .memory import PERIOD_S, GramineProbeMemory
from .profiles import ProfileAssembler
from .requests import RequestCollector
from .timeline import GramineTimelineRecorder

# The records of processes that have ended are freed this often, so that new ones find room.
_UPDATE_S = 0.05
# A server's load may leave no core free for that, and its counts are read at both its ends anyway.
_UPDATE_IN_LOAD_S = 0.25
# The thread that reads stacks also reads each enclave's peak memory this often.
_PEAKS_MS = 250
# The progress line calls a program that uses less CPU than this "waiting".
_IDLE_CORES = 0.05
_NOT_LOADED = (
    "the probe did not reach Gramine's loader, as when a wrapper clears LD_PRELOAD, or changes "
    "the user or the namespaces"
)
_NO_STACKS = (
    "the enclave's memory could not be read, or does not hold the Gramine that is installed, or "
    "its structures are not laid out as those of Gramine 1.4 to 1.9"
)


class GramineSession(LaunchedSession):
    """Follows all the loaders that one command starts."""

    def __init__(
        self,
        *,
        layout: Layout,
        link: Path,
        stacks_manifest: Manifest | None = None,
        timeline_manifest: Manifest | None = None,
        is_confined: bool = False,
        delay: Delay | None = None,
    ) -> None:
        """The session always counts, and does more for each manifest that it is given.

        With `stacks_manifest` it takes stacks, for which the enclave must be a debug one. With
        `timeline_manifest` it keeps a timeline. A program that `is_confined` runs under Landlock,
        and so must inherit the shared memory instead of opening it. The probe adds the `delay` to
        each event that it names.
        """
        super().__init__(library_name="_probe", link=link)
        self._is_confined = is_confined
        self._memory = GramineProbeMemory(
            layout, takes_stacks=stacks_manifest is not None, delay=delay
        )
        self._counts = CountCollector(self._memory)
        self._requests = RequestCollector(self._memory, keeps_slow=timeline_manifest is not None)
        self._unwinder = layout.unwinder(stacks_manifest) if stacks_manifest else None
        self._stack_reader: threading.Thread | None = None
        self._timeline: GramineTimelineRecorder | None = None
        if timeline_manifest:
            # With EDMM, pages are added on demand, so the size says nothing about the build.
            built_bytes = None if timeline_manifest.edmm else timeline_manifest.enclave_bytes
            self._timeline = GramineTimelineRecorder(
                self._memory,
                unwinder=self._unwinder,
                built_bytes=built_bytes,
                recent_stacks=self._requests.recent_stacks,
            )
        self._started_epoch_ns = 0
        self._next_update_s = 0.0
        self._is_in_load = False
        self._load_totals: WindowTotals | None = None
        # `note_thread_states` fills in the next three. The numbers are the unwinder's indexes of
        # stacks. A running thread has two: that of its last tick, and its last one with a caller.
        self._ending: Ending | None = None
        self._running_stacks: list[tuple[int, int]] = []
        self._blocked_stacks: list[int] = []

    def prepare_environment(self, variables: dict[str, str]) -> None:
        super().prepare_environment(variables)
        for suffix, fd in ((".shared", self._memory.fd), (".setup", self._memory.setup_fd)):
            shared_memory.offer(
                fd, library=self._link, suffix=suffix, is_inherited=self._is_confined
            )

    def inherited_fds(self) -> list[int]:
        if self._is_confined:
            return [self._memory.fd, self._memory.setup_fd]
        return []

    def _start(self) -> None:
        self._started_epoch_ns = time.time_ns()
        self._repeat(self._update_counts, first_pause_s=_UPDATE_S)
        if self._timeline:
            self._timeline.start()
        if self._unwinder:
            self._stack_reader = threading.Thread(target=self._read_stacks, daemon=True)
            self._stack_reader.start()

    def _update_counts(self) -> float:
        if not self._is_in_load or time.monotonic() > self._next_update_s:
            self._counts.update()
            self._next_update_s = time.monotonic() + _UPDATE_IN_LOAD_S
        self._requests.update()
        return _UPDATE_S

    def _read_stacks(self) -> None:
        """Answer the probe's requests for stacks until `_stop_sampling` is called."""
        assert self._unwinder
        # There is time for this while the enclave is built.
        self._unwinder.languages().prepare()
        try:
            self._unwinder.answer(self._memory.mapping, _PEAKS_MS)
        except (OSError, MemoryError) as error:
            self._failure = RunError(f"its stacks could not be read ({error!r})", "Record again.")

    def _stop_sampling(self) -> None:
        """Stop taking stacks, which releases every thread, and end the timeline."""
        if self._unwinder and self._stack_reader:
            self._unwinder.stop_answering(self._memory.mapping)
            self._stack_reader.join()
        if self._timeline:
            self._timeline.stop()

    def _read_counts(self) -> tuple[LiveCounts, dict[int, LiveCounts]]:
        return self._counts.live_counts()

    def _problem(self) -> str | None:
        return self._memory.trouble

    @property
    def is_building(self) -> bool:
        return not self._counts.has_built_enclave

    def status(self) -> str:
        if not self._timeline:
            return ""
        if self.is_building:
            if share := self._timeline.built_share():
                return f"building the enclave, about {share:.0%}"
            return "building the enclave"
        rates = self._timeline.recent_rates
        cores = rates["ticks"] * PERIOD_S
        activity = f"working on {cores:.1f} cores" if cores >= _IDLE_CORES else "waiting"
        return (
            f"{activity}: {rates['ocall']:,} OCALLs, {rates['traps']:,} traps and "
            f"{rates['faults']:,} faults a second"
        )

    def mark_load(self, *, is_beginning: bool) -> None:
        if self._timeline:
            self._timeline.mark_load()
        if self._unwinder:
            self._unwinder.set_in_load(is_beginning)
        with self._lock:
            self._counts.update()
            self._is_in_load = is_beginning
            if is_beginning:
                self._counts.begin_window()
                self._requests.begin_window()
            else:
                self._requests.end_window()
                self._load_totals = self._counts.window_totals()

    def note_thread_states(self) -> None:
        with self._lock:
            self._counts.update()
            self._stop_sampling()
            if self._timeline:
                self._ending = self._timeline.ending()
            if self._unwinder:
                # The unwinder remembers the peaks, which cannot be read once the enclaves are gone.
                self._unwinder.peaks()
                self._note_last_stacks(self._unwinder)

    def _note_last_stacks(self, unwinder: Unwinder) -> None:
        """A blocked thread is in its OCALL, and a busy one is where its last tick found it."""
        records = self._memory.processes()
        for slot in self._memory.slots().values():
            tid = slot.base.tid
            if not tid or slot.process not in records:
                continue
            pid = records[slot.process].pid
            # The slot stores the kind of OCALL and the indexes of stacks plus one, with 0 for none.
            if slot.call and not usage.is_running(pid, tid):
                stack = unwinder.take(pid, tid, slot.tcs, False, slot.call - 1, 0, 0)
                if stack is not None:
                    self._blocked_stacks.append(stack)
            elif slot.last_tick or slot.last_deep:
                last_tick = slot.last_tick or slot.last_deep
                last_with_caller = slot.last_deep or slot.last_tick
                self._running_stacks.append((last_tick - 1, last_with_caller - 1))

    def _detach(self) -> None:
        self._stop_sampling()
        self._counts.finish()

    def store_results(self, result: RunResult) -> None:
        run = result.run
        run.ending = self._ending if run.stopped else None
        if trouble := self._memory.trouble:
            result.blind = trouble
            return
        totals = self._load_totals or self._counts.window_totals()
        if not totals.counters:
            # An enclave that failed, or was stopped as it was built, is not the probe's fault.
            if not self._counts.has_seen_loader:
                result.blind = _NOT_LOADED
            return
        totals.store_in(run)
        if result.ended_s and not (run.stopped or run.load):
            run.teardown = self._counts.measure_teardown(result.ended_s)
        result.effects = effects.find(
            totals.probed,
            files=self._memory.files().values(),
            started_ns=self._started_epoch_ns,
            is_whole=self._load_totals is None,
        )
        run.threads = self._counts.most_threads or None
        stack_indexes: dict[int, int] = {}
        if self._unwinder:
            stack_indexes = self._store_stacks(self._unwinder, totals=totals, result=result)
        run.exchanges = self._requests.totals()
        if self._timeline:
            result.timeline = self._timeline.build(stack_indexes)
            if run.exchanges:
                result.timeline.slow = self._requests.slowest(run.exchanges, stack_indexes)

    def _store_stacks(
        self, unwinder: Unwinder, *, totals: WindowTotals, result: RunResult
    ) -> dict[int, int]:
        """Store the profiles and peak memory, and return where each stack is in its profile."""
        run = result.run
        paths = {number: use.path for number, use in self._memory.files().items()}
        assembler = ProfileAssembler(unwinder, paths=paths)
        if not assembler.has_stacks:
            result.blind = _NO_STACKS
            return {}
        result.warnings += assembler.layout_warnings(asked=totals.asked_weights)
        assembler.match_counts(
            exact=totals.event_counts,
            asked=totals.asked_weights,
            ocall_kinds=self._memory.ocall_kinds,
            in_load=self._load_totals is not None,
        )
        if run.stopped:
            running = assembler.choose_running_stacks(self._running_stacks)
            result.profiles |= assembler.build(running=running, blocked=self._blocked_stacks)
        else:
            result.profiles |= assembler.build(running=[], blocked=[])

        peaks = unwinder.peaks()
        run.heap_bytes = unwinder.languages().heap_bytes
        run.peak_bytes = {pid: peak for pid, peak, _ in peaks if peak}
        processes.store(unwinder, run, forking_pids=totals.forking_pids)
        if any(without_arenas for _, _, without_arenas in peaks):
            run.without_arenas_bytes = sum(
                without_arenas or peak for _, peak, without_arenas in peaks
            )
        return assembler.stack_indexes

    def _close(self) -> None:
        self._memory.close()
