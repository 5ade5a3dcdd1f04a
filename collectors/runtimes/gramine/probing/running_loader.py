"""Reads the threads and counters of a running Gramine loader, through /proc/PID/mem.

The loader is the untrusted process around an enclave. For debuggers it keeps a block of information
at a fixed address, which lists each TCS (the enclave's structure for a thread) and the thread that
has it. Each thread also has a control block (TCB), in which the loader counts its transitions.
"""

from __future__ import annotations

import contextlib
import math
import os
import struct
from typing import NamedTuple

from ...._native import Unwinder
from ....running import namespaces, proc_files
from ..layout import INFO_ADDRESS, INFO_THREADS, Layout
from .memory import EEXITS, OTHER_LAYOUT

# This key of the auxiliary vector has the address of the program's entry point.
_AT_ENTRY = 9
# A TCB has five counters in a row. `memory` names their positions.
_COUNTERS = struct.Struct("5Q")
# A thread's first entry has no exit before it, and a few crossings may pass while it is read.
_UNPAIRED_CROSSINGS = 4
_READINGS = 3
# Of the loader's symbols, `RunningLoader` looks up only these.
USED_SYMBOLS = ("async_exit_pointer", "g_enclave_thread_num", "g_enclave_thread_map")


def are_plausible(counters: tuple[int, ...]) -> bool:
    """Tell whether five words can be the counters of a thread that has made an OCALL.

    A thread enters the enclave once after each OCALL, and once for each signal that it handles.
    """
    eenters, eexits, _, sync_signals, async_signals = counters
    most_unpaired = sync_signals + async_signals + _UNPAIRED_CROSSINGS
    return min(eenters, eexits) > 0 and -_UNPAIRED_CROSSINGS <= eenters - eexits <= most_unpaired


class StillBuilding(OSError):
    """The loader has not yet begun to run its enclave."""


class HostThread(NamedTuple):
    """A thread of the loader. Its two ids differ if the loader is in a container."""

    tid: int  # This is the id in sgxprof's PID namespace.
    tcs: int
    inner_tid: int  # This is the id in the loader's.


class RunningLoader:
    """Raises OSError if the process may not be read, has ended, or is not laid out as expected."""

    def __init__(self, pid: int, *, layout: Layout, stopper: Unwinder | None) -> None:
        """`stopper` is used only to stop a thread briefly, which Gramine before 1.8 requires.
        Without one, such a Gramine is refused."""
        self._pid = pid
        self._layout = layout
        self._offsets = dict(layout.offsets)
        self._stopper = stopper
        auxiliary_vector = dict(struct.iter_unpack("2Q", proc_files.read(pid, "auxv")))
        self._load_bias: int = auxiliary_vector.get(_AT_ENTRY, 0) - layout.entry
        self._tcbs: dict[HostThread, int] = {}
        self._thread_ids = namespaces.ThreadIds(pid)
        self._memory = proc_files.open_file(pid, "mem")
        try:
            self._check_layout()
            self.enclave_bytes = self._read_word(INFO_ADDRESS + self._offsets["info_size"])
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        self._memory.close()

    def _check_layout(self) -> None:
        """The block for debuggers must hold the address of a function that the symbols also give,
        and lead to a thread whose TCB has counters where they are expected."""
        listed = 0
        with contextlib.suppress(OSError):  # The block is mapped once the enclave is built.
            listed = self._read_word(INFO_ADDRESS + self._offsets["info_aep"])
        if not listed:
            raise StillBuilding
        if listed != self._address_of("async_exit_pointer"):
            raise OSError(OTHER_LAYOUT)
        threads = self.threads()
        if self._is_before_first_ocall(threads):
            raise StillBuilding
        if not any(map(self.counters, threads)):
            # The map of threads has no TCBs in this build, so their registers must give them.
            self._offsets.pop("thread_map_tcb", None)
        readings = (self.counters(thread) for _ in range(_READINGS) for thread in threads)
        if not any(counters and are_plausible(counters) for counters in readings):
            raise OSError(OTHER_LAYOUT)

    def _is_before_first_ocall(self, threads: list[HostThread]) -> bool:
        """Gramine starts a second thread before the program runs, so there is at most one."""
        if len(threads) != 1:
            return not threads
        counters = self.counters(threads[0])
        return counters is None or counters[EEXITS] == 0

    def _read(self, address: int, size: int) -> bytes:
        # A garbage address must fail as a read, and not overflow the signed offset.
        data = os.pread(self._memory.fileno(), size, address % (1 << 63))
        if len(data) < size:
            raise OSError("it has ended")
        return data

    def _read_word(self, address: int) -> int:
        return int.from_bytes(self._read(address, 8), "little")

    def _address_of(self, symbol: str) -> int:
        address, _ = self._layout.symbols[symbol]
        return self._load_bias + address

    def _listed_tids(self) -> dict[int, int]:
        """Return the loader's id for each thread, by the index of its TCS."""
        data = self._read(INFO_ADDRESS + self._offsets["info_tids"], 4 * INFO_THREADS)
        # Most of the list is never used, and monitoring reads it hundreds of times a second.
        used_count = math.ceil(len(data.rstrip(b"\0")) / 4)
        tids = memoryview(data).cast("i")[:used_count].tolist()
        return {index: tid for index, tid in enumerate(tids) if tid}

    def _listed_tcss(self, count: int) -> list[int]:
        """Return the addresses of the first `count` TCSs, with 0 for those that do not exist."""
        data = self._read(INFO_ADDRESS + self._offsets["info_tcs"], 8 * count)
        return memoryview(data).cast("Q").tolist()

    def threads(self) -> list[HostThread]:
        """Return the living threads that have a TCS."""
        inner_tids = self._listed_tids()
        tids_by_inner = self._thread_ids.current()
        tcss = self._listed_tcss(max(inner_tids, default=0) + 1)
        threads = [
            HostThread(tid=tids_by_inner[inner_tid], tcs=tcss[index], inner_tid=inner_tid)
            for index, inner_tid in inner_tids.items()
            if inner_tid in tids_by_inner
        ]
        self._tcbs = {thread: self._tcbs[thread] for thread in threads if thread in self._tcbs}
        return threads

    def has_free_slot(self) -> bool:
        """Tell whether the enclave has a TCS left for a further thread."""
        tcs_count = sum(1 for address in self._listed_tcss(INFO_THREADS) if address)
        return tcs_count > len(self._listed_tids())

    def _find_tcb(self, thread: HostThread) -> int:
        """Return the address of a thread's TCB, or 0."""
        offset = self._offsets.get("thread_map_tcb")
        if offset is None:
            # Before Gramine 1.8, only the thread's GS register has the address.
            if self._stopper is None:
                return 0
            *_, gs_base = self._stopper.stop_thread(self._pid, thread.tid)
            self._stopper.resume_thread()
            return gs_base
        entry = struct.Struct(f"I{offset - 4}xQ")  # It has a thread's id first, and its TCB last.
        count = min(self._read_word(self._address_of("g_enclave_thread_num")), INFO_THREADS)
        table = self._read_word(self._address_of("g_enclave_thread_map"))
        tcbs = dict(entry.iter_unpack(self._read(table, count * entry.size)))
        return int(tcbs.get(thread.inner_tid, 0))

    def counters(self, thread: HostThread) -> tuple[int, ...] | None:
        """Return a thread's five counters, or None if the thread is just starting or ending."""
        counters_offset = self._offsets["tcb_counters"]
        with contextlib.suppress(OSError):
            tcb = self._tcbs.get(thread) or self._find_tcb(thread)
            block = self._read(tcb, counters_offset + _COUNTERS.size)
            words = memoryview(block).cast("Q")
            # A TCB that is in use begins with its own address, and names its thread's TCS.
            if words[0] == tcb and words[self._offsets["tcb_tcs"] // 8] == thread.tcs:
                self._tcbs[thread] = tcb
                return _COUNTERS.unpack_from(block, counters_offset)
        return None
