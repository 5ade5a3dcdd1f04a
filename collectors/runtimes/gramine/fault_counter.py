"""Counts the page faults and CPU time of Gramine's enclaves where neither perf nor the probe does.

The kernel's totals for a command will not do. They include a fault for each page with which an
enclave was built, or far fewer with huge pages, and they leave out child enclaves. So this module
polls /proc for each loader, which is the untrusted process around an enclave.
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

# Listing a run's processes reads all of /proc, so it may use only this share of one CPU.
_LISTING_SHARE = 0.03


@dataclass(kw_only=True)
class _LoaderUsage:
    """What has been read about one loader."""

    is_child: bool = False
    is_alive: bool = True
    latest: Usage = field(default_factory=Usage)
    # The enclave was finished between two readings, at which the loader had had this many faults.
    faults_before_built: int = 0
    faults_after_built: int | None = None


class FaultTracker:
    """Follows the faults of loaders from the moment when their enclaves are built.

    It misses a child's last moments, since a child that has ended leaves nothing to read.
    """

    def __init__(self) -> None:
        self._loaders: dict[int, _LoaderUsage] = {}
        self._faults_at_restart: dict[int, int] = {}

    def add_loaders(self, processes: Iterable[psutil.Process]) -> None:
        """Follow those of the processes that are loaders."""
        for process in processes:
            with contextlib.suppress(psutil.Error):
                # Between vfork and exec a child has its parent's command, so it is read each time.
                command = process.cmdline()
                if is_loader(command):
                    loader = self._loaders.setdefault(process.pid, _LoaderUsage())
                    loader.is_child = command[2] == "child"

    def update(self) -> None:
        """Read the usage of each living loader."""
        # Another thread may add a loader meanwhile, so the items are copied first.
        living = {pid: loader for pid, loader in list(self._loaders.items()) if loader.is_alive}
        usage_by_pid = usage.read(living)
        for pid, loader in living.items():
            used = usage_by_pid.get(pid)
            if not used:
                loader.is_alive = False
                continue
            loader.latest = used
            # The loader installs its signal handlers as soon as the enclave is built.
            if not used.catches_sigcont:
                loader.faults_before_built = used.faults
                loader.faults_after_built = None
            elif loader.faults_after_built is None:
                loader.faults_after_built = used.faults

    def restart(self) -> None:
        """Leave the faults up to the last update out of the count."""
        self._faults_at_restart = {
            pid: loader.latest.faults for pid, loader in self._loaders.items()
        }

    @property
    def needs_frequent_updates(self) -> bool:
        """Whether an enclave may be finished, or a child may end, at any moment."""
        loaders = list(self._loaders.values())
        if not loaders:
            return True
        return any(
            loader.is_alive and (loader.is_child or loader.faults_after_built is None)
            for loader in loaders
        )

    @property
    def children_cpu_s(self) -> float:
        return sum(loader.latest.cpu_s for loader in self._loaders.values() if loader.is_child)

    @property
    def faults(self) -> Estimate | None:
        """The faults since the enclaves were built, or None if none has been.

        The range covers the faults between the two readings around the end of a build. Building
        faults far more often than starting does, so the estimate itself leaves them out.
        """
        estimates = []
        for pid, loader in self._loaders.items():
            if loader.faults_after_built is None:
                continue
            at_restart = self._faults_at_restart.get(pid, 0)
            fewest = loader.latest.faults - max(loader.faults_after_built, at_restart)
            most = loader.latest.faults - max(loader.faults_before_built, at_restart)
            estimates.append(Estimate.spanning(fewest, most))
        return total(estimates) if estimates else None


class FaultCounter(Instrument):
    """Gives a run the faults of its enclaves, and adds the CPU time of their children."""

    poll_s = FAST_POLL_S / 2

    def __init__(self) -> None:
        self._tracker = FaultTracker()
        self._next_listing_s = 0.0
        self._faults_in_window: Estimate | None = None

    def attach(self, process: ProcessTree) -> None:
        process.at_exit.append(self._tracker.update)

    def poll(self, process: ProcessTree) -> None:
        if time.monotonic() > self._next_listing_s:
            cpu_before_s = time.thread_time()
            self._tracker.add_loaders(process.members())
            cost_s = time.thread_time() - cpu_before_s
            self._next_listing_s = time.monotonic() + cost_s / _LISTING_SHARE
        self._tracker.update()
        self.poll_s = FAST_POLL_S / 2 if self._tracker.needs_frequent_updates else POLL_S / 4

    def window(self, process: ProcessTree, is_open: bool) -> None:
        self._tracker.add_loaders(process.members())
        self._tracker.update()
        if is_open:
            self._tracker.restart()
        else:
            self._faults_in_window = self._tracker.faults

    def finish(self, result: RunResult) -> None:
        run = result.run
        run.faults_inside = self._faults_in_window or self._tracker.faults
        if run.cpu_s is not None and not run.load:
            run.cpu_s += self._tracker.children_cpu_s
