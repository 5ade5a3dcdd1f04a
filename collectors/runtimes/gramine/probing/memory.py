"""The memory that sgxprof shares with the probe, its library in each of Gramine's loaders.

The structures mirror those in probe/gramine/shared.h, which explains each field. A thread slot
holds the counts of the threads that had one of an enclave's places for a thread, one after another.
"""

from __future__ import annotations

import mmap
import os
from ctypes import Structure, c_char, c_uint16, c_uint64, sizeof

from .....core.delays import Delay
from .....core.probed import FURTHER_FILES, Calls, FileUse, ThreadSlot, Ticks
from ....running import shared_memory
from ....running.shared_memory import BINS, Doorbell, SlotBase, padded_to_pages, uint64_fields
from ....stacks.naming import storable
from ..layout import INFO_ADDRESS, INFO_THREADS, OCALL_PREFIX, Layout
from .request_memory import RequestsRecord

# The probe numbers the events that can get a stack: the kinds of OCALL, then traps, then ticks.
EVENT_KINDS = 64
TRAP = EVENT_KINDS - 2
TICK = EVENT_KINDS - 1
# A tick is one period of a thread's CPU time. The kernel usually checks its timers this often.
PERIOD_NS = 4_000_000
PERIOD_S = PERIOD_NS / 1e9
# These are the positions of the loader's counters for a thread, in `ended` and `current`.
EENTERS, EEXITS, AEXS, SYNC_SIGNALS, ASYNC_SIGNALS = range(5)

_PROCESSES = 1024
_SLOTS = 4096
_FILES = 4096
_NAME_BYTES = 480
_WORD_BYTES = sizeof(c_uint64)
# This is `enum probe_role`, in order, with the OCALLs that have each role. All others are plain.
ROLES = {
    "plain": "",
    "never_waits": "gettime cpuid sched_yield sched_getaffinity resume_thread",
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
OTHER_LAYOUT = "the structures in this Gramine's loader are not laid out as those of 1.4 to 1.9"
# This words each value of `enum probe_trouble` for the user.
_TROUBLES = (
    None,
    "the loader's table of OCALLs is not what its symbols say",
    OTHER_LAYOUT,
    f"the program had over {_PROCESSES:,} processes or {_SLOTS:,} threads at once",
    "the kernel gave a thread no timer (see `ulimit -i`)",
    shared_memory.MEMORY_LIMIT,
)


def plain_path(path: str) -> str:
    """Return the usual spelling of a path that Gramine opened.

    Under `fs.root.uri = "file:/"`, Gramine's paths begin with two slashes, which normpath keeps.
    """
    return os.path.normpath(path).replace("//", "/")


class SetupRecord(Structure):
    """`struct probe_setup`, in which sgxprof describes the loader to the probe."""

    _fields_ = (
        *uint64_fields("period_ns takes_stacks entry table table_bytes do_syscall aep aep_end"),
        *uint64_fields("trap_handler worker worker_end tcb_tcs tcb_counters info info_aep"),
        *uint64_fields("info_tids info_tcs info_threads mmap_fd futex_timeout poll_timeout"),
        *uint64_fields("recv_control listen_kind recv_kind send_kind delay_ns delayed_kinds"),
        ("delayed_file", c_char * _NAME_BYTES),
        ("kinds", c_uint64 * 2 * EVENT_KINDS),
        ("loader", c_char * 4096),
    )


class ProcessRecord(Structure):
    """`struct probe_process`, which describes one loader."""

    _fields_ = uint64_fields(
        "pid is_child started_ns built_ns ended_ns built_faults ended_faults built_cpu_ns "
        "ended_cpu_ns opens has_workers"
    )


class GramineSlotRecord(Structure):
    """`struct probe_slot`, which has the counts of one thread slot."""

    _fields_ = padded_to_pages(
        [
            *uint64_fields("process tcs number"),
            ("base", SlotBase),
            ("ended", c_uint64 * 5),
            ("current", c_uint64 * 5),
            ("ticks", c_uint64 * 5),
            *uint64_fields("host_ns has_limit call call_ns file requested_file"),
            *uint64_fields("last_tick last_deep timer_tid notice answer"),
            ("calls", c_uint64 * 3 * EVENT_KINDS),
            ("asked", c_uint64 * EVENT_KINDS),
            ("bins", c_uint64 * BINS * EVENT_KINDS),
            *uint64_fields("delayed delay_ns"),
        ]
    )

    def counter(self, position: int) -> int:
        """Return one of the loader's counters, summed over all threads that have had the slot."""
        return int(self.ended[position] + self.current[position])


class FileRecord(Structure):
    """`struct probe_file`, which has the counts of one file or socket."""

    _fields_ = (
        *uint64_fields("opens calls read_bytes written_bytes"),
        ("name", c_char * _NAME_BYTES),
    )


class GramineSharedRecord(Structure):
    """`struct probe_shared`, which is the whole of the shared memory."""

    _fields_ = (
        *padded_to_pages(
            [
                *uint64_fields("trouble slots_used files_used"),
                ("doorbell", Doorbell),
                ("asking", c_uint64 * (_SLOTS // 64)),
                ("files_by_hash", c_uint16 * (2 * _FILES)),
                ("processes", ProcessRecord * _PROCESSES),
                ("files", FileRecord * _FILES),
            ]
        ),
        ("slots", GramineSlotRecord * _SLOTS),
        *padded_to_pages([("requests", RequestsRecord)]),
    )


def limit_problem() -> str | None:
    """Say which resource limit rules the probe out, if any does."""
    return shared_memory.limit_problem(sizeof(GramineSharedRecord))


def _describe_loader(layout: Layout, *, ocall_kinds: list[str], takes_stacks: bool) -> SetupRecord:
    symbols = layout.symbols
    table, table_bytes = symbols["ocall_table"]
    worker, worker_bytes = symbols["rpc_thread_loop"]
    numbers = {kind: number for number, kind in enumerate(ocall_kinds)}
    setup = SetupRecord(
        period_ns=PERIOD_NS,
        takes_stacks=takes_stacks,
        entry=layout.entry,
        table=table,
        table_bytes=table_bytes,
        do_syscall=symbols["do_syscall"][0],
        aep=symbols["async_exit_pointer"][0],
        aep_end=symbols["async_exit_pointer_end"][0],
        trap_handler=symbols["handle_sync_signal"][0],
        worker=worker,
        worker_end=worker + worker_bytes,
        info=INFO_ADDRESS,
        info_threads=INFO_THREADS,
        listen_kind=numbers.get("listen_simple", EVENT_KINDS),
        recv_kind=numbers.get("recv", EVENT_KINDS),
        send_kind=numbers.get("send", EVENT_KINDS),
        loader=os.fsencode(layout.loader),
    )
    for name, *_ in SetupRecord._fields_:
        if name in layout.offsets:
            setattr(setup, name, layout.offsets[name])
    roles = {kind: role for role, kinds in enumerate(ROLES.values()) for kind in kinds.split()}
    for number, kind in enumerate(ocall_kinds):
        address, _ = symbols[OCALL_PREFIX + kind]
        setup.kinds[number][:] = address, roles.get(kind, 0)
    return setup


def _describe_delay(setup: SetupRecord, delay: Delay, *, ocall_kinds: list[str]) -> None:
    target = delay.target
    if target.traps:
        events = [TRAP]
    else:
        kinds = target.kinds or ocall_kinds
        events = [number for number, kind in enumerate(ocall_kinds) if kind in kinds]
    setup.delay_ns = round(delay.seconds * 1e9)
    setup.delayed_kinds = sum(1 << event for event in events)
    setup.delayed_file = os.fsencode(target.file)[-(_NAME_BYTES - 1) :]


class GramineProbeMemory:
    """Creates the shared memory, and reads it.

    Reading a page makes it take up memory, so only the records that are in use are ever read. The
    records that the methods return are views, which the probe goes on changing.
    """

    def __init__(self, layout: Layout, *, takes_stacks: bool, delay: Delay | None = None) -> None:
        self.fd = shared_memory.create(sizeof(GramineSharedRecord))
        self.mapping = mmap.mmap(self.fd, sizeof(GramineSharedRecord))
        self._shared = GramineSharedRecord.from_buffer(self.mapping)
        self.requests: RequestsRecord = self._shared.requests
        # The position of a name in this list is the number of that event.
        self.ocall_kinds = layout.kinds[:TRAP]
        setup = _describe_loader(layout, ocall_kinds=self.ocall_kinds, takes_stacks=takes_stacks)
        if delay:
            _describe_delay(setup, delay, ocall_kinds=self.ocall_kinds)
        self.setup_fd = shared_memory.create_sealed(bytes(setup))

    @property
    def trouble(self) -> str | None:
        """Why the probe stayed out of a loader or missed something, if it did."""
        return _TROUBLES[min(int(self._shared.trouble), len(_TROUBLES) - 1)]

    def process(self, number: int) -> ProcessRecord:
        """Return the record of a process. Its number is its index plus one, as in a slot."""
        record: ProcessRecord = self._shared.processes[number - 1]
        return record

    def processes(self) -> dict[int, ProcessRecord]:
        """Return the records that are in use, by their number."""
        # Making a view of each record would be slow, so all the pids are first read at once.
        start = GramineSharedRecord.processes.offset
        with memoryview(self.mapping)[start : start + GramineSharedRecord.processes.size] as view:
            pids = view.cast("Q")[:: sizeof(ProcessRecord) // _WORD_BYTES].tolist()
        claimed = {number: self.process(number) for number, pid in enumerate(pids, 1) if pid}
        return {number: record for number, record in claimed.items() if record.started_ns}

    def slots(self) -> dict[int, GramineSlotRecord]:
        """Return the thread slots that are in use, by their index."""
        used = self._shared.slots[: min(self._shared.slots_used, _SLOTS)]
        return {index: slot for index, slot in enumerate(used) if slot.process}

    def slots_of(self, process_number: int) -> list[GramineSlotRecord]:
        return [slot for slot in self.slots().values() if slot.process == process_number]

    def free_process(self, number: int) -> None:
        """Clear the record and the slots of a process that has ended, for another to use.

        The first word of each marks it as taken, so that word is cleared last.
        """
        for index, slot in self.slots().items():
            if slot.process != number:
                continue
            start = GramineSharedRecord.slots.offset + index * sizeof(GramineSlotRecord)
            second_page = start + mmap.PAGESIZE
            rest_bytes = sizeof(GramineSlotRecord) - mmap.PAGESIZE
            self.mapping.madvise(mmap.MADV_REMOVE, second_page, rest_bytes)
            self.mapping[start + _WORD_BYTES : second_page] = bytes(mmap.PAGESIZE - _WORD_BYTES)
            slot.process = 0
        for name, *_ in reversed(ProcessRecord._fields_):
            setattr(self.process(number), name, 0)

    def read_slot(self, record: GramineSlotRecord, *, pid: int, now_ns: int) -> ThreadSlot:
        """Copy a slot's counts, and include the time so far of an OCALL that has not returned."""
        calls = {}
        for number, kind in enumerate(self.ocall_kinds):
            count, moved_bytes, host_ns = record.calls[number]
            if not count:
                continue
            if record.call == number + 1:
                host_ns += max(now_ns - record.call_ns, 0)
            calls[kind] = Calls(
                count=count,
                bytes=moved_bytes,
                host_s=host_ns / 1e9,
                bins=shared_memory.read_histogram(record.bins[number]),
            )
        return ThreadSlot(
            pid=pid,
            slot=record.number,
            threads=record.base.threads,
            exitless=not record.tcs,
            calls=calls,
            ticks=Ticks.from_counts(record.ticks[:]),
            eenter=record.counter(EENTERS),
            aex=record.counter(AEXS),
            sync_signals=record.counter(SYNC_SIGNALS),
            async_signals=record.counter(ASYNC_SIGNALS),
            held_s=record.base.held_ns / 1e9,
            delayed=record.delayed,
            delay_s=record.delay_ns / 1e9,
        )

    def files(self) -> dict[int, FileUse]:
        """Return the counts of each file that has had an OCALL, by the probe's number for it."""
        used = self._shared.files[: min(self._shared.files_used + 1, _FILES)]
        return {
            number: FileUse(
                path=storable(plain_path(os.fsdecode(file.name) or FURTHER_FILES)),
                opens=file.opens,
                ocalls=file.calls,
                read_bytes=file.read_bytes,
                written_bytes=file.written_bytes,
            )
            for number, file in enumerate(used)
            if file.calls
        }

    def close(self) -> None:
        """Give the pages back. The mapping itself goes when the last view of it does."""
        self.mapping.madvise(mmap.MADV_REMOVE)
        # A loader that runs on must not wait for its stacks, although the memory is now zero.
        self._shared.doorbell.unanswered = True
        os.close(self.fd)
        os.close(self.setup_fd)
