"""The session that listens to the helper in each LibOS of a run, and stores the memory profile."""

from __future__ import annotations

import signal
import threading
from pathlib import Path

from .....core.errors import RunError
from .....core.facts import Run
from .....manifests.manifest import Manifest
from ....running.execution import RunResult
from ....stacks.heap_samples import HeapSamples
from ....stacks.naming import Namer
from .. import landmarks
from ..layout import Layout
from ..probing.launched_session import GramineSession
from .assembly import MemoryAssembler
from .board import LoaderMemory, Notice, read_notice
from .process_watch import ProcessWatch

_POLL_S = 0.01
_UPKEEP_MS = 250
# Of the processes that have ended, only the first and this many others are kept.
MOST_PROCESSES = 32
_STOPPED_ON_REQUEST = (128 + signal.SIGTERM, 128 + signal.SIGINT)
_NO_NOTICE = (
    "the enclave ended before its LibOS had started, or that LibOS does not keep its mappings as "
    "Gramine 1.4 to 1.9 do"
)


def _importance(watch: ProcessWatch) -> tuple[bool, int]:
    peak_bytes = watch.highest.header.total_bytes if watch.highest else 0
    return bool(watch.refusals and watch.exit_status != 0), peak_bytes


class MemorySession(GramineSession):
    """Takes no samples of time or of OCALLs, but only the stacks that the helper asks for."""

    def __init__(
        self, *, layout: Layout, link: Path, manifest: Manifest, expected_status: int | None
    ) -> None:
        """`manifest` is the copy's, which names the LibOS with the helper."""
        super().__init__(layout=layout, link=link, is_confined=True)
        self._unwinder = layout.unwinder(manifest)
        self._enclave_bytes = manifest.enclave_bytes
        self._expected_status = expected_status
        self._watches: list[ProcessWatch] = []
        self._running: dict[int, ProcessWatch] = {}
        self._dropped_processes = 0
        self._heap = HeapSamples()
        # The program's threads wait for this lock, so it is not the one that guards the counts.
        self._watching = threading.Lock()

    def _start(self) -> None:
        super()._start()
        self._repeat(self._poll, first_pause_s=_POLL_S)

    def _read_stacks(self) -> None:
        assert self._unwinder
        try:
            self._unwinder.answer(self._memory.mapping, _UPKEEP_MS, self._listen)
        except (OSError, MemoryError) as error:
            self._failure = RunError(f"its stacks could not be read ({error!r})", "Record again.")

    def _poll(self) -> float:
        with self._watching:
            for watch in list(self._running.values()):
                try:
                    self._add_point(watch)
                except OSError:
                    self._retire(watch)
        return _POLL_S

    def _add_point(self, watch: ProcessWatch) -> None:
        watch.poll(now_s=self._elapsed_s(), malloc_bytes=self._heap.live_bytes(watch.pid))

    def _listen(self, pid: int, word: int, stack: int, command: str) -> None:
        notice, value = read_notice(word)
        with self._watching:
            try:
                if notice == Notice.START:
                    self._begin(pid, board=value)
                elif pid in self._running:
                    self._note(
                        self._running[pid], notice, value=value, stack=stack, command=command
                    )
            except OSError:
                pass  # The process was killed meanwhile, which the next poll finds.

    def _begin(self, pid: int, *, board: int) -> None:
        watch = ProcessWatch(pid, memory=LoaderMemory(pid, board=board), now_s=self._elapsed_s())
        self._running[pid] = watch
        self._watches.append(watch)

    def _note(
        self, watch: ProcessWatch, notice: Notice, *, value: int, stack: int, command: str
    ) -> None:
        watch.note(notice, value=value, stack=stack, command=command, now_s=self._elapsed_s())
        if notice == Notice.MARKED:
            index = stack - 1 if stack else None
            self._heap.answer(watch.pid, request=value, stack=index, mapped_bytes=watch.level_bytes)
        elif notice == Notice.PEAK:
            self._heap.note_peak(watch.pid, mapped_bytes=watch.level_bytes)
        elif notice == Notice.REFUSED:
            self._heap.note_refusal(watch.pid)
        elif notice == Notice.EXIT:
            self._add_point(watch)
            self._retire(watch)

    def _retire(self, watch: ProcessWatch) -> None:
        watch.close()
        del self._running[watch.pid]
        ended = [other for other in self._watches[1:] if not other.is_open]
        if len(ended) > MOST_PROCESSES:
            dropped = min(ended, key=_importance)
            self._watches.remove(dropped)
            self._heap.forget(dropped.pid)
            self._dropped_processes += 1

    def _detach(self) -> None:
        super()._detach()
        for watch in list(self._running.values()):
            self._retire(watch)

    def _has_failed(self, watch: ProcessWatch, run: Run) -> bool:
        """A process that did its work, or served until it was told to stop, got over any refusal."""
        if watch.exit_status is None or watch.exit_status in _STOPPED_ON_REQUEST:
            return bool(run.server_failure or (not run.load and (run.stopped or run.status)))
        return watch.exit_status not in (0, self._expected_status)

    def store_results(self, result: RunResult) -> None:
        assert self._unwinder
        watches = [watch for watch in self._watches if watch.highest]
        if self._memory.trouble or not watches:
            result.blind = self._memory.trouble or _NO_NOTICE
            return
        namer = Namer(self._unwinder, with_lines=True, own=landmarks.MODULES)
        stacks = [named.stack for named in namer.every_stack()]
        named = namer.described(namer.builder.build())
        assembler = MemoryAssembler(stacks=stacks, frames=named.frames, heap=self._heap)
        result.memory = profile = assembler.profile(
            watches, has_failed=lambda watch: self._has_failed(watch, result.run)
        )
        profile.enclave_bytes = self._enclave_bytes
        profile.warnings += named.warnings + self._heap.warnings()
        if self._dropped_processes:
            profile.warnings.append(
                f"The memory of only the {MOST_PROCESSES} largest child processes is kept, and not "
                f"that of {self._dropped_processes:,} more."
            )
