"""Preloads the probe into Gramine's untrusted loader, and reads what it counts."""

from __future__ import annotations

import threading
import time

from .....core.errors import RunError
from .....core.timeline import Ending
from .....manifests.manifest import Manifest
from ....running import preloading, shared_memory, usage
from ....running.execution import POLL_S, Instrument, RunResult
from ....running.process import ProcessTree, Workspace
from ..layout import Layout
from . import effects
from .counts import CountCollector, Totals
from .memory import PERIOD_NS, TRAP, GramineProbeMemory
from .profiles import Profiles
from .timeline import GramineTimelineRecorder

_UPKEEP_MS = 250
_IDLE_CORES = 0.05
_NOT_LOADED = (
    "the probe did not reach Gramine's loader, as when a wrapper clears LD_PRELOAD, or changes "
    "the user or the namespaces"
)


class GramineProbe(Instrument):
    """With a manifest, which must be that of a debug enclave, it takes stacks too. With
    `history`, the enclave's own, it keeps a timeline."""

    poll_s = POLL_S / 2

    def __init__(
        self,
        workspace: Workspace,
        layout: Layout,
        debug: Manifest | None,
        history: Manifest | None = None,
        *,
        is_confined: bool = False,
    ) -> None:
        self._is_confined = is_confined
        self._started_ns = 0  # the time of day
        self._memory = GramineProbeMemory(layout, takes_stacks=debug is not None)
        self._gatherer = CountCollector(self._memory)
        self._unwinder = layout.unwinder(debug) if debug else None
        size_bytes = history.enclave_bytes if history and not history.edmm else None
        self._historian = (
            GramineTimelineRecorder(self._memory, self._unwinder, size_bytes) if history else None
        )
        self._ending: Ending | None = None
        self._link = workspace.folder / f"libsgxprof{next(workspace.numbers)}.so"
        self._server: threading.Thread | None = None
        self._failure: Exception | None = None
        self._in_window: Totals | None = None
        self._running: list[tuple[int, int]] = []
        self._blocked: list[int] = []

    @property
    def is_building(self) -> bool:
        return not self._gatherer.has_enclave

    def status(self) -> str:
        if not self._historian:
            return ""
        if self.is_building:
            share = self._historian.built_share
            return "building the enclave" + (f", about {share:.0%}" if share else "")
        rates = self._historian.rates
        cores = rates["ticks"] * PERIOD_NS / 1e9
        doing = f"working on {cores:.1f} cores" if cores >= _IDLE_CORES else "waiting"
        counts = (
            f"{rates['ocall']:,} OCALLs, {rates['traps']:,} traps and {rates['faults']:,} faults"
        )
        return f"{doing}: {counts} a second"

    @property
    def _fds_by_suffix(self) -> dict[str, int]:
        return {".shared": self._memory.fd, ".setup": self._memory.setup_fd}

    def inherited_fds(self) -> list[int]:
        return list(self._fds_by_suffix.values()) if self._is_confined else []

    def set_environment(self, variables: dict[str, str]) -> None:
        self._link.symlink_to(preloading.library("_probe"))
        for suffix, fd in self._fds_by_suffix.items():
            shared_memory.offer(
                fd, library=self._link, suffix=suffix, is_inherited=self._is_confined
            )
        # Last, as probe/environment.c needs it.
        preloading.put(variables, [*preloading.listed(variables), str(self._link)], self._link)

    def attach(self, process: ProcessTree) -> None:
        self._started_ns = time.time_ns()
        if self._historian:
            self._historian.start()
        if self._unwinder:
            self._server = threading.Thread(target=self._serve, daemon=True)
            self._server.start()

    def _serve(self) -> None:
        assert self._unwinder
        try:
            self._unwinder.answer(self._memory.bytes, _UPKEEP_MS)
        except (OSError, MemoryError) as error:
            self._failure = error

    def _stop_serving(self) -> None:
        if self._unwinder and self._server:
            self._unwinder.stop_answering(self._memory.bytes)
            self._server.join()

    def poll(self, process: ProcessTree) -> None:
        if self._failure:
            raise RunError(f"its stacks could not be read ({self._failure!r})", "Record again.")
        self._gatherer.look()

    def window(self, process: ProcessTree, is_open: bool) -> None:
        if self._historian:
            self._historian.mark_load()
        if self._unwinder:
            self._unwinder.set_in_load(is_open)
        if is_open:
            self._gatherer.restart()
        else:
            self._gatherer.look()
            self._in_window = self._gatherer.totals()

    def rescue(self, process: ProcessTree) -> None:
        """A blocked thread is in its OCALL, and a busy one is where its last tick found it."""
        self._gatherer.look()
        self._stop_serving()
        if self._historian:
            self._historian.stop()
            self._ending = self._historian.ending()
        if not self._unwinder:
            return
        self._unwinder.peaks()  # while the enclaves still exist
        pids = {number: record.pid for number, record in self._memory.processes()}
        for _, lane in self._memory.lanes():
            if not (lane.tid and (pid := pids.get(lane.process))):
                continue
            if lane.call and not usage.is_running(pid, lane.tid):
                index = self._unwinder.take(pid, lane.tid, lane.tcs, False, lane.call - 1, 0, 0)
                self._blocked += [] if index is None else [index]
            elif tick := lane.request.last_tick or lane.request.last_deep:
                deep = lane.request.last_deep or tick
                self._running.append((tick - 1, deep - 1))

    def finish(self, result: RunResult) -> None:
        self._stop_serving()
        if self._historian:
            self._historian.stop()
        result.run.ending = self._ending if result.run.stopped else None
        self._gatherer.look(at_end=True)
        totals = self._in_window or self._gatherer.totals()
        if self._memory.trouble or not totals.counters:
            # An enclave that failed, or was stopped as it was built, is not the probe's fault.
            if self._memory.trouble or not self._gatherer.was_loaded:
                result.blind = self._memory.trouble or _NOT_LOADED
            return
        totals.fill(result.run)
        result.effects = effects.find(
            totals.probed,
            files=self._memory.files().values(),
            started_ns=self._started_ns,
            is_whole=self._in_window is None,
        )
        result.run.threads = self._gatherer.most_threads or None
        stacks = self._keep_stacks(totals, result) if self._unwinder else {}
        result.timeline = self._historian.timeline(stacks) if self._historian else None

    def _keep_stacks(self, totals: Totals, result: RunResult) -> dict[int, int]:
        assert self._unwinder
        run, kinds = result.run, self._memory.kinds
        files = {number: use.path for number, use in self._memory.files().items()}
        if not (profiles := Profiles(self._unwinder, files)):
            result.blind = (
                "the enclave's memory could not be read, or does not hold the Gramine that is "
                "installed"
            )
            return {}
        exact = {
            (pid, kinds.index(kind)): count
            for pid, counts in totals.kinds.items()
            for kind, count in counts.items()
        }
        exact |= {(one.pid, TRAP): one.sync_signals or 0 for one in totals.counters}
        asked = {
            (pid, event): weight
            for pid, weights in totals.asked.items()
            for event, weight in weights.items()
        }
        profiles.complete(
            exact=exact, asked=asked, kinds=kinds, in_load=self._in_window is not None
        )
        stuck = (profiles.places(self._running), self._blocked) if run.stopped else ([], [])
        result.profiles |= profiles.build(*stuck)
        peaks, run.heap_bytes = self._unwinder.peaks(), self._unwinder.languages().heap_bytes
        run.peak_bytes = {pid: peak for pid, peak, _ in peaks if peak}
        if any(without for _, _, without in peaks):
            run.without_arenas_bytes = sum(without or peak for _, peak, without in peaks)
        return profiles.indexes

    def close(self) -> None:
        if self._historian:
            self._historian.stop()
        self._stop_serving()
        self._memory.close()
