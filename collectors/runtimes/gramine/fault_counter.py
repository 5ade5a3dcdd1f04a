"""Page faults and CPU time of Gramine's enclaves where perf does not count them.

The kernel's own totals will not do. They include a fault for each page with which an enclave was
built, or far fewer with huge pages, and they leave out child enclaves.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import psutil

from ....core.statistics import Estimate, total
from ...running import usage
from ...running.execution import FAST_POLL_S, POLL_S, Instrument, RunResult
from ...running.process import ProcessTree
from ...running.usage import Usage
from .loader import is_loader

_LISTING_SHARE = 0.03  # of one CPU, for finding new processes


@dataclass
class _Enclave:
    is_child: bool
    last: Usage = field(default_factory=Usage)
    building: int = 0  # faults at the last look before it was built
    built: int | None = None  # and at the first look after that
    living: bool = True


class Tracker:
    """A child's last moments are not seen, since it leaves nothing to read when it ends."""

    def __init__(self) -> None:
        self._enclaves: dict[int, _Enclave] = {}
        self._before: dict[int, Usage] = {}

    def find(self, processes: Iterable[psutil.Process]) -> None:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                # Between vfork and exec a child has its parent's command, so it is read each time.
                if is_loader(command := process.cmdline()):
                    enclave = self._enclaves.setdefault(process.pid, _Enclave(False))
                    enclave.is_child = command[2] == "child"

    def look(self) -> None:
        living = {pid: one for pid, one in list(self._enclaves.items()) if one.living}
        found = usage.read(living)
        for pid, enclave in living.items():
            if not (now := found.get(pid)):
                enclave.living = False
                continue
            enclave.last = now
            # The loader installs its signal handlers as soon as the enclave is built.
            if not now.catches_sigcont:
                enclave.building, enclave.built = now.faults, None
            elif enclave.built is None:
                enclave.built = now.faults

    def restart(self) -> None:
        self._before = {pid: enclave.last for pid, enclave in self._enclaves.items()}

    @property
    def is_changing(self) -> bool:
        """Whether a look now would see what a later one may miss."""
        enclaves = list(self._enclaves.values())
        return not enclaves or any(e.living and (e.is_child or e.built is None) for e in enclaves)

    @property
    def children_cpu_s(self) -> float:
        return sum(enclave.last.cpu_s for enclave in self._enclaves.values() if enclave.is_child)

    @property
    def faults(self) -> Estimate | None:
        """Building faults far more often than starting does, so most of those between the two
        looks were its own."""
        counts = []
        for pid, enclave in self._enclaves.items():
            if enclave.built is not None:
                before = self._before.get(pid, Usage()).faults
                ends = (max(mark, before) for mark in (enclave.built, enclave.building))
                counts.append(Estimate.spanning(*(enclave.last.faults - end for end in ends)))
        return total(counts) if counts else None


class FaultCounter(Instrument):
    poll_s = FAST_POLL_S / 2

    def __init__(self) -> None:
        self._tracker, self._next_listing = Tracker(), 0.0
        self._in_window: Estimate | None = None

    def attach(self, process: ProcessTree) -> None:
        process.at_exit.append(self._tracker.look)

    def poll(self, process: ProcessTree) -> None:
        if time.monotonic() > self._next_listing:
            spent_s = time.thread_time()
            self._tracker.find(process.members())
            self._next_listing = time.monotonic() + (time.thread_time() - spent_s) / _LISTING_SHARE
        self._tracker.look()
        self.poll_s = FAST_POLL_S / 2 if self._tracker.is_changing else POLL_S / 4

    def window(self, process: ProcessTree, is_open: bool) -> None:
        self._tracker.find(process.members())
        self._tracker.look()
        if is_open:
            self._tracker.restart()
        else:
            self._in_window = self._tracker.faults

    def finish(self, result: RunResult) -> None:
        run = result.run
        run.faults_inside = self._in_window or self._tracker.faults
        if run.cpu_s is not None and not run.load:
            run.cpu_s += self._tracker.children_cpu_s
