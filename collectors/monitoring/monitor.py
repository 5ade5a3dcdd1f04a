"""Keeps running totals for every enclave on the machine. It only reads, and stops nothing.

A thread's counters vanish when it ends, so what it did since it was last read is lost. To keep that
small, the monitor can also read between one `read` and the next: often for an enclave that has lost
something lately, and seldom for the others. The little that is then still lost is estimated. An
enclave that has lately lost much is reported without counts.
"""

from __future__ import annotations

import contextlib
import threading
import time

import psutil

from ...core.monitoring import MachineReading, MonitoredEnclave, Unreadable
from ..host import epc
from ..probing.background import RepeatingTask
from ..probing.odometer import Odometer
from ..running import usage
from .discovery import ProcessScanner, SeenProcess

_SELDOM_S = 1.0
_OFTEN_S = 0.005
# An enclave is read often for this long after it has lost something.
_WARY_S = 300
# A loss counts from this much CPU time on. Gramine's own short-lived threads use less.
_LOSS_NS = 10_000_000
# Reading in the background may use this share of one CPU.
_BACKGROUND_CPU_SHARE = 0.05


class _Schedule:
    """Says when one enclave is to be read next. Its times are monotonic."""

    def __init__(self) -> None:
        self.due_s = 0.0
        self._wary_until_s = 0.0
        self._lost_ns: int | None = None

    def note_reading(self, *, lost_ns: int) -> None:
        """`lost_ns` is the CPU time of all that the enclave's counts lack so far."""
        now_s = time.monotonic()
        if self._lost_ns is None:
            self._lost_ns = lost_ns
        elif lost_ns - self._lost_ns >= _LOSS_NS:
            self._lost_ns = lost_ns
            self._wary_until_s = now_s + _WARY_S
        self.due_s = now_s + (_OFTEN_S if now_s < self._wary_until_s else _SELDOM_S)


class EnclaveMonitor:
    """Its methods may be called from any thread."""

    def __init__(self, odometers: dict[int, Odometer]) -> None:
        """`odometers` has those to go on from, by pid. The monitor keeps it up to date."""
        self._odometers = odometers
        self._schedules: dict[int, _Schedule] = {}
        self._scanner = ProcessScanner()
        self._boot_s = psutil.boot_time()
        self._ksgxd = epc.find_reclaimer()
        self._lock = threading.Lock()
        self._background = RepeatingTask(self._read_due, first_pause_s=_SELDOM_S)

    def follow_from_zero(self) -> None:
        """Counts the enclaves that are running already from now on, and reads in the background.

        Their earlier counts lack the threads that have ended. They would be lower than what an
        earlier monitor reported, and Prometheus would take all of them for new events.
        """
        self.read()
        for odometer in self._odometers.values():
            odometer.zero()
        self._background.start()

    def close(self) -> None:
        self._background.stop()
        with self._lock:
            self._scanner.close()

    def read(self) -> MachineReading:
        """Looks for enclaves that have come or gone, and reads all that are there."""
        with self._lock:
            self._scanner.scan()
            processes = self._scanner.processes
            enclaves = []
            for pid, process in sorted(processes.items()):
                if process.enclave and (enclave := self._read_enclave(pid, process)):
                    enclaves.append(enclave)
            for pid in self._odometers.keys() - {enclave.pid for enclave in enclaves}:
                del self._odometers[pid]
                self._schedules.pop(pid, None)
            return MachineReading(
                enclaves=enclaves,
                uninspected_processes=sum(process.is_uninspected for process in processes.values()),
                ksgxd_cpu_s=self._ksgxd_cpu_s(),
            )

    def _ksgxd_cpu_s(self) -> float | None:
        """The kernel's thread never ends, but an ordinary process may have borne its name."""
        if self._ksgxd is None or not self._ksgxd.is_running():
            return None
        return epc.cpu_seconds(self._ksgxd)

    def _read_enclave(self, pid: int, process: SeenProcess) -> MonitoredEnclave | None:
        """Returns None if the process has just ended."""
        enclave, used = process.enclave, process.used
        assert enclave
        odometer = self._odometers.setdefault(pid, Odometer(started_s=used.started_s))
        odometer.note_process(started_s=used.started_s, faults=used.faults)
        try:
            self._read_counters(pid, process)
        except OSError:
            self._scanner.forget(pid)
            return None
        unreadable: Unreadable | None = None
        if isinstance(enclave.counters, str):
            unreadable = enclave.counters
        elif odometer.lacks_much:
            unreadable = "short_threads"
        return MonitoredEnclave(
            pid=pid,
            program=enclave.program,
            runtime=enclave.runtime,
            container_id=process.container_id,
            started_s=self._boot_s + used.started_s,
            size_bytes=enclave.size_bytes,
            threads=used.threads,
            unreadable=unreadable,
            totals=odometer.read(),
        )

    def _read_counters(self, pid: int, process: SeenProcess) -> None:
        """Raises OSError if the process has ended."""
        odometer = self._odometers[pid]
        cpu_ns = usage.process_cpu_ns(pid)
        if process.counters is None:
            odometer.note_cpu(cpu_ns)
            self._schedules.pop(pid, None)
            return
        cpu_ns_by_tid = usage.cpu_ns_by_tid(pid, known_tids=set(odometer.last_cpu_ns_by_tid))
        now_s = time.monotonic()
        # This comes last because it fails once the process has ended, even if another has its pid.
        odometer.note_threads(process.counters.read(), now_s=now_s)
        odometer.note_cpu(cpu_ns)
        odometer.note_cpu_of_threads(cpu_ns_by_tid)
        odometer.note_coverage(now_s=now_s)
        schedule = self._schedules.setdefault(pid, _Schedule())
        schedule.note_reading(lost_ns=odometer.uncounted_cpu_ns)

    def _read_due(self) -> float:
        """Reads the enclaves whose turn it is, and returns how long to pause."""
        cpu_before_s = time.thread_time()
        with self._lock:
            for pid, schedule in list(self._schedules.items()):
                if schedule.due_s <= time.monotonic():
                    schedule.due_s = time.monotonic() + _SELDOM_S  # This holds if it has ended.
                    with contextlib.suppress(OSError):
                        self._read_counters(pid, self._scanner.processes[pid])
            waits_s = [schedule.due_s - time.monotonic() for schedule in self._schedules.values()]
        affordable_s = (time.thread_time() - cpu_before_s) / _BACKGROUND_CPU_SHARE
        return max(min(waits_s, default=_SELDOM_S), affordable_s)
