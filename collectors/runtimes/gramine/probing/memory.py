"""The memory that is shared with the probe. probe/shared.h explains each field."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from ctypes import Structure, c_char, c_uint16, c_uint32, c_uint64, sizeof

from .....core.probed import FURTHER_FILES, Calls, FileUse, ThreadSlot, Ticks
from ....running import shared_memory
from ....running.shared_memory import padded, words
from ....stacks.naming import storable
from ..layout import INFO_ADDRESS, INFO_THREADS, OCALL_PREFIX, Layout

KINDS = 64
TRAP, TICK = KINDS - 2, KINDS - 1
PERIOD_NS = 4_000_000  # the kernel's usual tick, at which it looks at such timers

_BINS, _PROCESSES, _LANES, _FILES, _NAME_BYTES = 160, 1024, 4096, 4096, 480
# enum probe_role, each with its OCALLs.
ROLES = {
    "plain": "",
    "on_fd": "fstat fionread fsetnonblock fchmod fsync ftruncate getdents listen_simple "
    "setsockopt shutdown ioctl",
    "reads": "read pread recv",
    "writes": "write pwrite send",
    "opens": "open",
    "closes": "close",
    "maps": "mmap_untrusted",
    "makes_socket": "socket",
    "makes_pipe": "listen connect",
    "makes_event": "eventfd",
    "binds": "bind",
    "connects": "connect_simple",
    "accepts": "accept",
    "waits": "poll",
    "futex": "futex",
    "starts_thread": "clone_thread",
    "exits": "exit",
}
# enum probe_trouble
_TROUBLES = (
    None,
    "the loader's table of OCALLs is not what its symbols say",
    "the loader is not laid out as its version says",
    f"the program had over {_PROCESSES:,} processes or {_LANES:,} threads at once",
    "the kernel gave a thread no timer (see `ulimit -i`)",
    shared_memory.MEMORY_LIMIT,
)


class Setup(Structure):
    _fields_ = (
        *words("period_ns takes_stacks entry table table_bytes do_syscall aep aep_end"),
        *words("trap_handler worker worker_end tcb_tcs tcb_counters info info_aep info_tids"),
        *words("info_tcs info_threads mmap_fd futex_timeout poll_timeout"),
        ("kinds", c_uint64 * 2 * KINDS),
        ("loader", c_char * 4096),
    )


class ProcessRecord(Structure):
    _fields_ = words(
        "pid is_child started_ns built_ns ended_ns built_faults ended_faults built_cpu_ns "
        "ended_cpu_ns opens has_workers"
    )


class Request(Structure):
    _fields_ = (
        ("state", c_uint32),
        ("kind", c_uint32),
        *words("weight host_ns file last_tick last_deep timer_tid"),
    )


class RawLane(Structure):
    _fields_ = padded(
        [
            *words("process tcs tid slot threads"),
            *((name, c_uint64 * 5) for name in ("ended", "current", "ticks")),
            *words("held_ns asked_ns host_ns has_limit call call_ns file"),
            ("request", Request),
            ("calls", c_uint64 * 3 * KINDS),
            ("asked", c_uint64 * KINDS),
            ("bins", c_uint64 * _BINS * KINDS),
        ]
    )


class FileRecord(Structure):
    _fields_ = (*words("opens calls read_bytes written_bytes"), ("name", c_char * _NAME_BYTES))


class GramineSharedRecord(Structure):
    _fields_ = (
        *padded(
            [
                *words("trouble lanes_used files_used"),
                *(("doorbell", c_uint32), ("unanswered", c_uint32)),
                ("asking", c_uint64 * (_LANES // 64)),
                ("files_by_hash", c_uint16 * (2 * _FILES)),
                ("processes", ProcessRecord * _PROCESSES),
                ("files", FileRecord * _FILES),
            ]
        ),
        ("lanes", RawLane * _LANES),
    )


def limit_problem() -> str | None:
    """Says which resource limit rules the probe out, if any does."""
    return shared_memory.limit_problem(sizeof(GramineSharedRecord))


class GramineProbeMemory:
    """Reading a page makes it take up memory, so only what is in use is ever read."""

    def __init__(self, layout: Layout, takes_stacks: bool) -> None:
        self.fd = shared_memory.create(sizeof(GramineSharedRecord))
        self.bytes = mmap.mmap(self.fd, sizeof(GramineSharedRecord))
        self.shared = GramineSharedRecord.from_buffer(self.bytes)
        self.kinds = layout.kinds[:TRAP]
        self.setup_fd = shared_memory.create_sealed(bytes(self._describe(layout, takes_stacks)))

    def _describe(self, layout: Layout, takes_stacks: bool) -> Setup:
        setup, symbols = Setup(), layout.symbols
        setup.period_ns, setup.takes_stacks, setup.entry = PERIOD_NS, takes_stacks, layout.entry
        setup.loader = os.fsencode(layout.loader)
        setup.table, setup.table_bytes = symbols["ocall_table"]
        setup.worker, setup.worker_end = (at := symbols["rpc_thread_loop"])[0], sum(at)
        setup.do_syscall = symbols["do_syscall"][0]
        setup.trap_handler = symbols["handle_sync_signal"][0]
        setup.aep = symbols["async_exit_pointer"][0]
        setup.aep_end = symbols["async_exit_pointer_end"][0]
        setup.info, setup.info_threads = INFO_ADDRESS, INFO_THREADS
        for name in layout.offsets.keys() & {name for name, *_ in Setup._fields_}:
            setattr(setup, name, layout.offsets[name])
        roles = {kind: n for n, kinds in enumerate(ROLES.values()) for kind in kinds.split()}
        for number, kind in enumerate(self.kinds):
            setup.kinds[number][:] = symbols[OCALL_PREFIX + kind][0], roles.get(kind, 0)
        return setup

    @property
    def trouble(self) -> str | None:
        return _TROUBLES[min(int(self.shared.trouble), len(_TROUBLES) - 1)]

    def processes(self) -> Iterator[tuple[int, ProcessRecord]]:
        """Those in use, by their number."""
        start = GramineSharedRecord.processes.offset
        with memoryview(self.bytes)[start : start + GramineSharedRecord.processes.size] as view:
            pids = view.cast("Q")[:: sizeof(ProcessRecord) // 8].tolist()
        for index in (index for index, pid in enumerate(pids) if pid):
            if (process := self.shared.processes[index]).started_ns:
                yield index + 1, process

    def lanes(self) -> list[tuple[int, RawLane]]:
        """Those in use, by their index."""
        used = self.shared.lanes[: min(self.shared.lanes_used, _LANES)]
        return [(index, lane) for index, lane in enumerate(used) if lane.process]

    def free(self, number: int) -> None:
        """Of a process that has ended. What marks a record as taken is cleared last."""
        for index, lane in self.lanes():
            if lane.process == number:
                start = GramineSharedRecord.lanes.offset + index * sizeof(RawLane)
                rest = sizeof(RawLane) - mmap.PAGESIZE
                self.bytes.madvise(mmap.MADV_REMOVE, start + mmap.PAGESIZE, rest)
                self.bytes[start + 8 : start + mmap.PAGESIZE] = bytes(mmap.PAGESIZE - 8)
                lane.process = 0
        for name, *_ in reversed(ProcessRecord._fields_):
            setattr(self.shared.processes[number - 1], name, 0)

    def read(self, raw: RawLane, pid: int, now_ns: int) -> ThreadSlot:
        """So far, with the time of an OCALL that has not returned."""
        calls = {}
        for number, kind in enumerate(self.kinds):
            count, moved, host_ns = raw.calls[number]
            if count:
                host_ns += max(now_ns - raw.call_ns, 0) if raw.call == number + 1 else 0
                bins = {at: hits for at, hits in enumerate(raw.bins[number][:]) if hits}
                calls[kind] = Calls(count=count, bytes=moved, host_s=host_ns / 1e9, bins=bins)
        eenter, _, aex, sync, other = map(sum, zip(raw.ended, raw.current, strict=True))
        ticks, held_s = Ticks(*raw.ticks), raw.held_ns / 1e9
        return ThreadSlot(
            pid=pid,
            slot=raw.slot,
            threads=raw.threads,
            exitless=not raw.tcs,
            calls=calls,
            ticks=ticks,
            eenter=eenter,
            aex=aex,
            sync_signals=sync,
            async_signals=other,
            held_s=held_s,
        )

    def files(self) -> dict[int, FileUse]:
        used = self.shared.files[: min(self.shared.files_used + 1, _FILES)]
        return {
            number: FileUse(
                storable(os.path.normpath(os.fsdecode(file.name) or FURTHER_FILES)),
                *(file.opens, file.calls, file.read_bytes, file.written_bytes),
            )
            for number, file in enumerate(used)
            if file.calls
        }

    def close(self) -> None:
        """The mapping goes with the last view of it."""
        self.bytes.madvise(mmap.MADV_REMOVE)
        os.close(self.fd)
        os.close(self.setup_fd)
