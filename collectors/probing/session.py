"""The life of a session, which reads an enclave program's counts and stacks while it runs.

A session either attaches to a program that is running already, or follows one that is launched
with a probe (sgxprof's counting library) preloaded. Both are used in the same way:

    with session:
        session.start()
        print(session.snapshot().total.ocalls)  # at any time, and from any thread
        session.detach()
        session.store_results(result)  # only where a recording is wanted

A session does its own upkeep on background threads, so its user need not poll it. It never starts,
signals or ends the program.
"""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ..running import preloading
from ..running.execution import RunResult
from .background import RepeatingTask
from .snapshot import CounterSnapshot, LiveCounts

_Session = TypeVar("_Session", bound="ProbeSession")
# A task that has failed only waits to be stopped, so any long pause will do.
_PAUSE_AFTER_FAILURE_S = 3600.0


class ProbeSession(ABC):
    """Reads one program, with its child processes, from `start` until `detach`."""

    def __init__(self) -> None:
        # Whatever reads or changes a session's counts holds this lock. It is sgxprof's own, and no
        # thread of the program ever waits for it.
        self._lock = threading.RLock()
        self._tasks: list[RepeatingTask] = []
        self._failure: Exception | None = None
        self._started_s: float | None = None
        self._detached_s: float | None = None
        self._is_closed = False
        self._latest: CounterSnapshot | None = None

    def start(self) -> None:
        """Begin to follow the program. For a launch, call it just before the program starts."""
        self._started_s = time.monotonic()
        self._start()

    def snapshot(self) -> CounterSnapshot:
        """Return the counts since the start. After `detach` they are the final ones.

        Reading them holds up no thread of the program, and no counter ever goes down.
        """
        self.raise_if_failed()
        with self._lock:
            total, by_pid = self._read_counts()
            # The program changes its counters as they are read. While a thread hands its counts
            # on, for example, they are missing for an instant.
            if self._latest:
                earlier = self._latest.by_pid
                total = total.not_below(self._latest.total)
                by_pid = {pid: counts.not_below(earlier.get(pid)) for pid, counts in by_pid.items()}
            self._latest = CounterSnapshot(
                elapsed_s=self._elapsed_s(), total=total, by_pid=by_pid, problem=self._problem()
            )
            return self._latest

    def raise_if_failed(self) -> None:
        """Raise the error that has ended some of the background work, if one has."""
        if self._failure:
            raise self._failure

    def note_thread_states(self) -> None:  # noqa: B027
        """Note what each thread is doing, which explains a hang, and take no further stacks.

        Call it while the program is still alive, before `detach`.
        """

    def detach(self) -> None:
        """Take the final counts, and release every thread that is held. The program runs on."""
        if self._detached_s is not None:
            return
        self._stop_tasks()
        with self._lock:
            self._detach()
            self._detached_s = time.monotonic()

    @abstractmethod
    def store_results(self, result: RunResult) -> None:
        """Put the counts, the stacks and the timeline into a run's result, after `detach`."""

    def close(self) -> None:
        """Detach, and free the session's resources. It cannot be used afterwards."""
        if self._is_closed:
            return
        self._is_closed = True
        try:
            self.detach()
        finally:
            self._close()

    def __enter__(self: _Session) -> _Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _elapsed_s(self) -> float:
        if self._started_s is None:
            return 0.0
        return (self._detached_s or time.monotonic()) - self._started_s

    def _repeat(self, step: Callable[[], float], *, first_pause_s: float) -> None:
        """Call `step` in the background, with the lock. It returns the seconds to pause for."""

        def guarded_step() -> float:
            try:
                with self._lock:
                    return step()
            except Exception as error:
                self._failure = error
                return _PAUSE_AFTER_FAILURE_S

        task = RepeatingTask(guarded_step, first_pause_s=first_pause_s)
        self._tasks.append(task)
        task.start()

    def _stop_tasks(self) -> None:
        """End the work that `_repeat` began. The caller must not hold the lock."""
        for task in self._tasks:
            task.stop()

    @abstractmethod
    def _start(self) -> None:
        """Start the background work."""

    @abstractmethod
    def _read_counts(self) -> tuple[LiveCounts, dict[int, LiveCounts]]:
        """Return a snapshot's `total` and `by_pid`."""

    def _problem(self) -> str | None:
        """Return why the counts are incomplete, or None."""
        return None

    @abstractmethod
    def _detach(self) -> None:
        """Take the final counts and let go of the program. The session may never have started."""

    @abstractmethod
    def _close(self) -> None:
        """Free the session's memory and descriptors."""


class LaunchedSession(ProbeSession):
    """A session for a program that is yet to be started, with a probe preloaded.

    Its user starts the program with the environment from `prepare_environment`, and gives it the
    descriptors in `inherited_fds`.
    """

    def __init__(self, *, library_name: str, link: Path) -> None:
        """`link` is an unused path in a private folder. The probe is preloaded through a symbolic
        link there, and finds the files that it needs beside that link."""
        super().__init__()
        self._library_name = library_name
        self._link = link

    def prepare_environment(self, variables: dict[str, str]) -> None:
        """Change the program's environment variables so that it loads the probe."""
        self._link.symlink_to(preloading.library(self._library_name))
        # The probe must come last, for the reason given in probe/gramine/environment.c.
        libraries = [*preloading.listed(variables), str(self._link)]
        preloading.put(variables, libraries, self._link)

    def inherited_fds(self) -> list[int]:
        """Return those of sgxprof's descriptors that the program must inherit."""
        return []

    @abstractmethod
    def mark_load(self, *, is_beginning: bool) -> None:
        """Note that the load on a server begins or ends.

        The stored results then cover only the time between the two marks. Snapshots ignore them.
        """

    @property
    def is_building(self) -> bool:
        """Whether the program's first enclave is known not to be built yet."""
        return False

    def status(self) -> str:
        """Return a few words on what the program is doing, for a progress line."""
        return ""
