"""Goes through the trace of a native run, and counts what Gramine would do for each call in it.

The counts are collected in a `Demand`, by the name of their unit cost. An OCALL is a call from the
enclave to the host. The LibOS is Gramine's library OS, which serves system calls in the enclave. A
trap is an instruction that is illegal there, and must be emulated. Calls on files are passed on to
`file_calls`, and memory mappings to `mappings`.

One `TracedCall` stands for all the calls that share a stack and a target. Throughout, `account` is
the part of the overhead that a cost is booked to, and `row` is the call stack that causes it. A
count is multiplied by `FIRM` if it follows from Gramine's code, and by the wider range `LOOSE` if
it also depends on timing or layout.
"""

from __future__ import annotations

from pathlib import PurePath

from .....core.costs import Costs
from .....core.facts import Gramine
from .....core.statistics import Estimate
from .....core.trace import CHUNK_BYTES, Trace, TracedCall
from .....core.units import KIB, PAGE_BYTES
from .....manifests.manifest import Manifest
from ....causes import crypto, debug_build, emulation, fork, libos, startup, transitions
from ....observations.samples import Frames, Samples
from ....observations.uses import Account
from ..figures import FIRM, LOOSE, Step, boot, generation, gramine_figures
from ..symbols import SYMBOLS
from ..tally import syscall_table
from . import memory
from .demand import Demand
from .file_calls import READ_SYSCALLS, WRITE_SYSCALLS, FileCallReplay, hashing_account
from .files import PathClassifier
from .mappings import MappingReplay

_TIME_QUERIES = ("clock_gettime", "gettimeofday", "time")
_SEND_SYSCALLS = (*WRITE_SYSCALLS, "sendto", "sendmsg")
_RECEIVE_SYSCALLS = (*READ_SYSCALLS, "recvfrom", "recvmsg")
_CLONE_SYSCALLS = ("clone", "clone3", "fork", "vfork")
_PIPE_SYSCALLS = ("pipe", "pipe2", "socketpair")
# The OCALLs of any other system call are named after that call.
_OCALL_BY_SYSCALL = {
    "poll": "poll",
    "ppoll": "poll",
    "select": "poll",
    "pselect6": "poll",
    "epoll_wait": "poll",
    "epoll_pwait": "poll",
    "nanosleep": "futex",
    "clock_nanosleep": "futex",
}
# Gramine's builds of these libraries enter the LibOS by a jump. A SYSCALL anywhere else traps.
_PATCHED_LIBRARIES = ("libc.so", "libc-", "ld-", "libpthread", "librt")
# These are FUTEX_WAKE, FUTEX_REQUEUE, FUTEX_CMP_REQUEUE, FUTEX_WAKE_OP and FUTEX_WAKE_BITSET.
_FUTEX_WAKE_OPERATIONS = (1, 3, 4, 5, 10)
# Gramine sends what goes through a pipe by TLS, whose records hold at most this much.
_TLS_RECORD_BYTES = 16 * KIB
# This is BUF_SIZE in Gramine's libos_file.c.
_SENDFILE_BUFFER_BYTES = 64 * KIB


class TraceReplay:
    """Replays a trace as it is constructed. The results are `demand` and `forks`."""

    def __init__(
        self,
        trace: Trace,
        *,
        manifest: Manifest,
        costs: Costs,
        enclave_bytes: int,
        load_scale: float | None,
    ) -> None:
        """With `load_scale`, only a server's time under load is replayed, that many times."""
        self.demand = Demand(scale=load_scale or 1)
        self.forks = 0
        self._trace = trace
        self._costs = costs
        self._stack_bytes = memory.stack_bytes(trace, manifest)
        self._gramine = costs.calibration.gramine if costs.calibration else Gramine()
        # This says how many OCALLs that version of Gramine makes for a thread, a pipe and so on.
        self._figures = generation(self._gramine)
        # A debug build since 1.8 makes an OCALL to look up where each raw SYSCALL came from.
        self._locates_traps = (
            self._gramine.build == "debug" and self._figures is gramine_figures().since_1_8
        )
        self._files = FileCallReplay(
            self.demand,
            PathClassifier(trace, manifest),
            maps_trusted_files=self._figures.maps_trusted_files,
            prices_file_writes="file_write" in costs,
        )
        self._mappings = MappingReplay(
            self.demand, trace=trace, manifest=manifest, costs=costs, enclave_bytes=enclave_bytes
        )
        self._replay_all(includes_start=not load_scale)

    def _replay_all(self, *, includes_start: bool) -> None:
        if includes_start:
            self._start_programs()
        frames = Frames(self._trace.profile, SYMBOLS)
        for call in self._trace.calls:
            if includes_start or call.stack.phase == "load":
                in_child = call.stack.pid != self._trace.profile.first_pid
                row = Samples(frames, call.stack, in_child=in_child)
                row.traced = call
                self._mappings.note_allocator_call(call, row)
                self._replay_call(call, row)
            elif not call.failed and call.target.startswith("/"):
                self._files.mark_as_cached(call.stack.pid, call.target)
        self._mappings.finish(includes_start=includes_start)

    def _add_fixed_work(
        self, account: Account, step: Step, *, count: int, is_dynamic: bool = True
    ) -> None:
        """Adds what a start, an exec or a fork takes even in an empty program."""
        ocalls, hashed_bytes = boot(step, self._gramine, is_dynamic)
        # Only their number is known, so they get a label in brackets in place of a kind.
        label = f"[Gramine's {step}]"
        self.demand.add_ocalls(account, label, FIRM * ocalls * count, within=step)
        self.demand.add(account, "hash_byte", FIRM * hashed_bytes * count, within=step)

    def _start_programs(self) -> None:
        """Adds the loading of the first program, and of each that is run by exec."""
        for index, image in enumerate(self._trace.images):
            account = _loading_account(in_child=image.pid != self._trace.profile.first_pid)
            step: Step = "start" if index == 0 else "exec"
            self._add_fixed_work(account, step, count=1, is_dynamic=image.dynamic)
            linker_traps = gramine_figures().linker_cpuids.traps
            self.demand.add(account, "trap_cpuid", linker_traps, within=step)
            self._files.look_up(image.pid, image.path, account, is_opened=True)
            self._files.add_hashing(
                hashing_account(account),
                chunks=image.mapped_bytes / CHUNK_BYTES,
                size_bytes=image.mapped_bytes,
            )
            self._mappings.add_mapping(account, image.mapped_bytes + self._stack_bytes)

    def _replay_call(self, call: TracedCall, row: Samples) -> None:
        count = call.stack.samples
        if call.name == "malloc":
            return
        if call.name in ("cpuid", "rdtsc"):
            # Those of start-up are the dynamic linker's, and are added with each program.
            if call.stack.phase != "startup":
                self._instruction(call, row)
        elif call.name in _TIME_QUERIES:
            # These go through the vDSO under Gramine as they do natively, and so never trap.
            if self._costs.clock_is_ocall:
                self.demand.add_ocalls(transitions.TIME_QUERIES, "gettime", FIRM * count, row=row)
            self.demand.add(libos.OTHER, "libos_call", FIRM * count, row=row)
        else:
            self._system_call(call, row)

    def _instruction(self, call: TracedCall, row: Samples) -> None:
        """Adds the traps of CPUID or RDTSC, and the OCALLs with which Gramine gets their results."""
        account = emulation.BY_TRAP[call.name]
        count = FIRM * call.stack.samples
        if call.name == "cpuid":
            self.demand.add(account, "trap_cpuid", count, row=row)
            leaf = call.detail
            if leaf in gramine_figures().uncached_leaves:
                self.demand.add_ocalls(account, "cpuid", count, row=row)
        elif self._costs.traps_rdtsc:
            self.demand.add(account, "trap_rdtsc", count, row=row)
            self.demand.add_ocalls(account, "gettime", count, row=row)

    def _system_call(self, call: TracedCall, row: Samples) -> None:
        """Adds the way into the LibOS, and then the work that the call makes it do."""
        count = call.stack.samples
        if not row.leaf.module.startswith(_PATCHED_LIBRARIES):
            self.demand.add(emulation.SYSCALL, "trap_syscall", FIRM * count, row=row)
            if self._locates_traps:
                self.demand.add_ocalls(
                    debug_build.DEBUG_OCALLS,
                    "debug_describe_location",
                    FIRM * count,
                    row=row,
                    within="trap_syscall",
                )
        phase = call.stack.phase
        if phase == "startup" or (row.loads_code and phase != "load"):
            account = _loading_account(in_child=row.in_child)
            self.demand.add(account, "libos_call", FIRM * count, row=row)
        else:
            account = transitions.OCALLS
            self.demand.add(libos.OTHER, "libos_call", FIRM * count, row=row)
        self._serve(call, account, row)

    def _serve(self, call: TracedCall, account: Account, row: Samples) -> None:
        """Adds the OCALLs and the other work with which the LibOS serves a system call."""
        name = call.name
        count = call.stack.samples
        # These two may also read a file, which is added below.
        if name in ("mmap", "mremap", "madvise") and not call.failed:
            self._mappings.add_call(call, account, row)
        if name == "sendfile":
            sends = max(count, call.stack.request_bytes / _SENDFILE_BUFFER_BYTES)
            self.demand.add_ocalls(account, "send", FIRM * sends, row=row)

        if name == "execve" and not call.failed:
            return  # `_start_programs` has added it.
        if call.target.startswith("/"):
            self._files.add(call, account, row)
        elif name in _CLONE_SYSCALLS and not call.failed:
            if _starts_thread(call):
                self._start_threads(count, row)
            else:
                self._fork(call, row)
        elif name in _SEND_SYSCALLS or name in _RECEIVE_SYSCALLS:
            self._use_stream(call, account, row)
        elif name in _PIPE_SYSCALLS:
            pipes = 2 * count if name == "socketpair" else count
            ocalls = LOOSE * self._figures.pipe * pipes
            self.demand.add_ocalls(crypto.PIPES, "pipe", ocalls, row=row)
        elif name == "futex":
            self.demand.add_ocalls(account, "futex", LOOSE * _futex_ocalls(call), row=row)
        elif ocalls_per_call := syscall_table()["application"].get(name):
            low, value, high = ocalls_per_call
            ocalls = Estimate(low=low, value=value, high=high) * count
            self.demand.add_ocalls(account, _OCALL_BY_SYSCALL.get(name, name), ocalls, row=row)

    def _use_stream(self, call: TracedCall, account: Account, row: Samples) -> None:
        """Adds a read or a write on a pipe, a socket or a standard stream."""
        count = call.stack.samples
        size_bytes = call.stack.request_bytes
        is_sending = call.name in _SEND_SYSCALLS
        if call.target == "pipe" or call.target.startswith("UNIX"):
            # The unit cost of a byte covers both ends of the pipe, so each end takes half.
            self.demand.add(crypto.PIPES, "pipe_byte", FIRM * (size_bytes / 2), row=row)
            records = max(count, size_bytes / _TLS_RECORD_BYTES)
            if is_sending:
                self.demand.add_ocalls(crypto.PIPES, "write", FIRM * records, row=row)
            else:
                # The header of a record and its body are read one after the other.
                reads = records if call.failed else 2 * records
                self.demand.add_ocalls(crypto.PIPES, "read", FIRM * reads, row=row)
            return
        if call.target.startswith(("TCP", "UDP")):
            kind = "send" if is_sending else "recv"
            ocalls = count
        else:
            kind = "write" if is_sending else "read"
            # A call with a vector of buffers makes an OCALL for each, and `pieces` counts them.
            ocalls = max(call.pieces, count)
        self.demand.add_ocalls(account, kind, FIRM * ocalls, row=row)
        self.demand.add(account, "ocall_byte", FIRM * size_bytes)

    def _start_threads(self, count: int, row: Samples) -> None:
        ocalls = LOOSE * self._figures.thread * count
        self.demand.add_ocalls(libos.THREADS, "clone_thread", ocalls, row=row, within="thread")
        if "thread" in self._costs:
            self.demand.add(libos.THREADS, "thread", FIRM * count, row=row)

    def _fork(self, call: TracedCall, row: Samples) -> None:
        """Adds what it takes to copy a process into a new enclave, apart from building that."""
        count = call.stack.samples
        self.forks += count
        self._add_fixed_work(fork.COPYING, "fork", count=count)
        # The child reads and hashes the mapped files again.
        code_bytes = count * self._mapped_code_bytes()
        self._files.add_hashing(
            fork.COPYING, chunks=code_bytes / CHUNK_BYTES, size_bytes=code_bytes, row=row
        )
        # The trace has only the sum of a parent's writable memory over all its forks.
        parent = next(process for process in self._trace.processes if process.pid == call.stack.pid)
        parents_forks = sum(
            other.stack.samples
            for other in self._trace.calls
            if other.name in _CLONE_SYSCALLS
            and not _starts_thread(other)
            and other.stack.pid == parent.pid
        )
        copied_bytes = count * (parent.forked_bytes / parents_forks + self._stack_bytes)
        self.demand.add(fork.COPYING, "fork_byte", LOOSE * copied_bytes, row=row)
        ocalls = FIRM * (copied_bytes / PAGE_BYTES * self._figures.fork_page)
        self.demand.add_ocalls(fork.COPYING, "create_process", ocalls, row=row, within="fork_byte")

    def _mapped_code_bytes(self) -> int:
        """Returns the size of the first process's program and libraries, without Gramine's own."""
        size_bytes = self._trace.images[0].mapped_bytes if self._trace.images else 0
        # The dynamic linker maps a library whole, and then each of its segments at a fixed address
        # over that. So the fixed mappings of a file add up to its size.
        for call in self._trace.calls:
            if (
                call.name == "mmap"
                and call.detail & memory.MAP_FIXED
                and call.stack.pid == self._trace.profile.first_pid
                and call.target
                and PurePath(call.target).name not in gramine_figures().runtime_files
            ):
                size_bytes += call.stack.request_bytes
        return size_bytes


def _loading_account(*, in_child: bool) -> Account:
    return fork.LOADING if in_child else startup.LOADING


def _starts_thread(clone_call: TracedCall) -> bool:
    """Tells a new thread from a new process. The trace keeps only the flag of clone that does."""
    return clone_call.detail != 0


def _futex_ocalls(call: TracedCall) -> int:
    """Counts an OCALL for each thread that a futex call woke, or for each wait that did sleep."""
    if call.detail in _FUTEX_WAKE_OPERATIONS:
        # For a wake, the trace has the number of woken threads in place of bytes.
        return call.stack.request_bytes
    return 0 if call.failed else call.stack.samples
