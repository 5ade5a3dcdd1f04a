"""Replays a native run's trace against what is known of Gramine."""

from __future__ import annotations

import mmap
from pathlib import PurePath

from .....core.costs import Costs
from .....core.facts import Gramine
from .....core.statistics import Estimate
from .....core.trace import CHUNK_BYTES, Trace, TracedCall
from .....core.units import KIB, PAGE_BYTES
from .....manifests.manifest import Manifest
from ....causes import (
    crypto,
    debug_build,
    edmm,
    emulation,
    epc_paging,
    first_touch,
    fork,
    libos,
    malloc_arena,
    startup,
    transitions,
)
from ....observations.samples import Frames, Samples
from ....observations.uses import Account
from ..figures import FIRM, GRAMINE_BYTES, LOOSE, Step, boot, generation, gramine_figures
from ..symbols import SYMBOLS
from ..tally import syscall_table
from . import memory
from .demand import Demand
from .file_calls import READS, WRITES, FileCalls, hashing
from .files import Files

TIME_QUERIES = ("clock_gettime", "gettimeofday", "time")

_SENDS, _RECEIVES = (*WRITES, "sendto", "sendmsg"), (*READS, "recvfrom", "recvmsg")
_POLLS = ("poll", "ppoll", "select", "pselect6", "epoll_wait", "epoll_pwait")
_SLEEPS = ("nanosleep", "clock_nanosleep")
_CLONES = ("clone", "clone3", "fork", "vfork")
_PIPES = ("pipe", "pipe2", "socketpair")
# Gramine's builds of these enter the LibOS by a jump. A SYSCALL anywhere else traps.
_PATCHED = ("libc.so", "libc-", "ld-", "libpthread", "librt")
_FUTEX_WAKES = (1, 3, 4, 5, 10)
_RECORD_BYTES, _SENDFILE_BYTES = 16 * KIB, 64 * KIB


class Replay:
    def __init__(
        self,
        trace: Trace,
        manifest: Manifest,
        costs: Costs,
        size_bytes: int,
        load_scale: float | None,
    ) -> None:
        """With `load_scale`, only a server's load is replayed, that many times."""
        self.demand = Demand(load_scale or 1)
        self.forks = 0
        self._trace, self._manifest, self._costs, self._size_bytes = (
            trace,
            manifest,
            costs,
            size_bytes,
        )
        self._gramine = costs.calibration.gramine if costs.calibration else Gramine()
        self._known = generation(self._gramine)
        # Such a build looks up where each raw SYSCALL came from.
        self._describes_traps = (
            self._gramine.build == "debug" and self._known is gramine_figures().since_1_8
        )
        files = Files(trace, manifest)
        self._files = FileCalls(self.demand, files, self._known.maps_trusted_files)
        self._mapped: list[tuple[Account, float, Samples | None]] = []
        self._rows: list[tuple[TracedCall, Samples]] = []

        frames = Frames(trace.profile, SYMBOLS)
        if not load_scale:
            self._start()
        for call in trace.calls:
            if load_scale and call.stack.phase != "load":
                if not call.failed and call.target.startswith("/"):
                    self._files.skip(call.stack.pid, call.target)
                continue
            row = Samples(frames, call.stack, call.stack.pid != trace.profile.first_pid)
            self._rows.append((call, row))
            self._replay(call, row)
        self._arenas()
        self._pages(whole=not load_scale)

    def _ocalls(
        self, account: Account, kind: str, count: Estimate, row: Samples | None, within: str = ""
    ) -> None:
        self.demand.add(account, "ocall", count, row, kind=kind, within=within)

    def _starting(self, in_child: bool) -> Account:
        return fork.LOADING if in_child else startup.LOADING

    def _boot(self, account: Account, step: Step, count: int, dynamic: bool = True) -> None:
        """What an empty program does too. A calibration has the whole of its time."""
        ocalls, hashed_bytes = boot(step, self._gramine, dynamic)
        self._ocalls(account, step, FIRM * ocalls * count, None, step)
        self.demand.add(account, "hash_byte", FIRM * hashed_bytes * count, within=step)

    def _start(self) -> None:
        for number, image in enumerate(self._trace.images):
            account = self._starting(image.pid != self._trace.profile.first_pid)
            step: Step = "exec" if number else "start"
            self._boot(account, step, 1, image.dynamic)
            self.demand.add(
                account, "trap_cpuid", gramine_figures().linker_cpuids.traps, within=step
            )
            self._files.look_up(image.pid, image.path, account, None, opens=True)
            chunks = image.mapped_bytes / CHUNK_BYTES
            self._files.hash(hashing(account), chunks, image.mapped_bytes, None)
            stack_bytes = memory.stack_bytes(self._trace, self._manifest)
            self._mapped.append((account, image.mapped_bytes + stack_bytes, None))

    def _replay(self, call: TracedCall, row: Samples) -> None:
        name, count = call.name, call.stack.samples
        starting = call.stack.phase == "startup" or (row.loads_code and call.stack.phase != "load")
        usual = self._starting(row.in_child) if starting else transitions.OCALLS
        if name == "malloc" or (name in ("cpuid", "rdtsc") and call.stack.phase == "startup"):
            return
        if name in ("cpuid", "rdtsc"):
            self._instruction(call, row)
            return
        if name in TIME_QUERIES:  # natively they go through the vDSO, and so they do in Gramine
            if self._costs.clock_is_ocall:
                self._ocalls(transitions.TIME_QUERIES, "gettime", FIRM * count, row)
            self.demand.add(libos.OTHER, "libos_call", LOOSE * count, row)
            return
        if not row.frames[-1].module.startswith(_PATCHED):
            self.demand.add(emulation.SYSCALL, "trap_syscall", FIRM * count, row)
            if self._describes_traps:
                account = debug_build.DEBUG_OCALLS
                self._ocalls(account, "debug_describe_location", FIRM * count, row, "trap_syscall")
        self.demand.add(usual if starting else libos.OTHER, "libos_call", LOOSE * count, row)

        if name in ("mmap", "mremap", "madvise") and not call.failed:
            self._map(call, usual, row)
        if name == "sendfile":
            sends = max(count, call.stack.request_bytes / _SENDFILE_BYTES)
            self._ocalls(usual, "send", FIRM * sends, row)
        if name == "execve" and not call.failed:
            return  # it is among the images
        if call.target.startswith("/"):
            self._files.add(call, usual, row)
        elif name in _CLONES and not call.failed:
            self._clone(call, row)
        elif name in _SENDS or name in _RECEIVES:
            self._stream(call, usual, row)
        elif name in _PIPES:
            pipes = count * (2 if name == "socketpair" else 1)
            self._ocalls(crypto.PIPES, "pipe", LOOSE * self._known.pipe * pipes, row)
        elif name == "futex":
            # A wait that found another value makes none, and a wake one for each thread woken.
            woken, slept = call.stack.request_bytes, 0 if call.failed else count
            self._ocalls(
                usual, name, LOOSE * (woken if call.detail in _FUTEX_WAKES else slept), row
            )
        elif rate := syscall_table()["application"].get(name):
            kind = "poll" if name in _POLLS else "futex" if name in _SLEEPS else name
            self._ocalls(usual, kind, Estimate(*rate) * count, row)

    def _instruction(self, call: TracedCall, row: Samples) -> None:
        account, count = emulation.BY_TRAP[call.name], FIRM * call.stack.samples
        if call.name == "cpuid" or self._costs.traps_rdtsc:
            self.demand.add(account, f"trap_{call.name}", count, row)
            if call.name == "rdtsc" or call.detail in gramine_figures().uncached_leaves:
                self._ocalls(account, "gettime" if call.name == "rdtsc" else "cpuid", count, row)

    def _stream(self, call: TracedCall, usual: Account, row: Samples) -> None:
        count, size_bytes, sending = (
            call.stack.samples,
            call.stack.request_bytes,
            call.name in _SENDS,
        )
        if call.target == "pipe" or call.target.startswith("UNIX"):
            account, records = crypto.PIPES, max(count, size_bytes / _RECORD_BYTES)
            # The cost of a byte is that of both ends.
            self.demand.add(account, "pipe_byte", FIRM * (size_bytes / 2), row)
            kind, each = ("write", 1) if sending else ("read", 1 if call.failed else 2)
            self._ocalls(account, kind, FIRM * (each * records), row)
            return
        on_socket = call.target[:3] in ("TCP", "UDP")
        kind = (("read", "write"), ("recv", "send"))[on_socket][sending]
        self._ocalls(usual, kind, FIRM * (count if on_socket else max(call.pieces, count)), row)
        self.demand.add(usual, "ocall_byte", FIRM * size_bytes)

    def _clone(self, call: TracedCall, row: Samples) -> None:
        count = call.stack.samples
        if call.detail:
            ocalls = LOOSE * self._known.thread * count
            self._ocalls(libos.THREADS, "clone_thread", ocalls, row, "thread")
            if "thread" in self._costs:
                self.demand.add(libos.THREADS, "thread", FIRM * count, row)
            return
        self.forks += count
        account = fork.COPYING
        parent = next(p for p in self._trace.processes if p.pid == call.stack.pid)
        # The child reads and hashes the mapped files again.
        self._boot(account, "fork", count)
        code_bytes = sum(i.mapped_bytes for i in self._trace.images[:1]) + self._library_bytes()
        self._files.hash(account, count * code_bytes / CHUNK_BYTES, count * code_bytes, row)
        forks = sum(
            other.stack.samples
            for other in self._trace.calls
            if other.name in _CLONES and not other.detail and other.stack.pid == parent.pid
        )
        stack_bytes = memory.stack_bytes(self._trace, self._manifest)
        copied = count * (parent.forked_bytes / forks + stack_bytes)
        self.demand.add(account, "fork_byte", LOOSE * copied, row)
        ocalls = FIRM * (copied / PAGE_BYTES * self._known.fork_page)
        self._ocalls(account, "create_process", ocalls, row, "fork_byte")

    def _library_bytes(self) -> int:
        """Each segment is mapped over the whole file, so those that are fixed add up to it."""
        segments = (
            c for c in self._trace.calls if c.name == "mmap" and c.detail & memory.MAP_FIXED
        )
        return sum(
            call.stack.request_bytes
            for call in segments
            if call.stack.pid == self._trace.profile.first_pid
            and call.target
            and PurePath(call.target).name not in gramine_figures().runtime_files
        )

    def _map(self, call: TracedCall, usual: Account, row: Samples) -> None:
        size_bytes: float = call.stack.request_bytes
        if call.name == "madvise":
            if call.detail == mmap.MADV_DONTNEED and not row.under("start_thread"):
                pages = FIRM * (size_bytes / PAGE_BYTES)
                self.demand.add(first_touch.ZEROING, "zero_page", pages, row)
        elif not memory.reserves_arena(call) and not call.detail & memory.MAP_FIXED:
            if call.detail & memory.MAP_STACK:
                limit = memory.stack_bytes(self._trace, self._manifest) * call.stack.samples
                size_bytes = min(size_bytes, limit)
            self._mapped.append((usual, size_bytes, row))

    def _arenas(self) -> None:
        """An arena needs a hole of twice its size, so the hole that is left holds none. A thread
        without one zeroes that hole twice at each malloc, finds it misaligned, and gives it up."""
        creating = [(call, row) for call, row in self._rows if memory.reserves_arena(call)]
        wanted = sum(call.stack.samples for call, _ in creating)
        limit, pages = self._manifest.arena_limit, 2 * malloc_arena.ARENA_BYTES / PAGE_BYTES
        wanted = min(wanted, limit - 1) if limit else wanted
        if not wanted or self._manifest.edmm:
            return
        used = max(memory.peaks(self._trace, self._manifest)) + GRAMINE_BYTES
        holes = max(self._size_bytes - used, 0) // malloc_arena.ARENA_BYTES
        made = min(wanted, max(holes - 1, 0))
        account, row = malloc_arena.CREATING, creating[0][1]
        self.demand.add(account, "zero_page", FIRM * (made * pages), row)
        # Zeroing takes far longer than starting a thread, so they all hold the double size at once.
        self._mapped.append((account, min(max(2 * made, 1), holes) * malloc_arena.ARENA_BYTES, row))
        starved, account = 1 - made / wanted, malloc_arena.WITHOUT_ARENA
        for call, row in self._rows:
            if call.name == "malloc":
                mallocs = starved * call.stack.samples
                # Only one thread at a time finds the hole. The others fail at once.
                each = Estimate(0, 1, 1) * (pages * bool(holes) / max(wanted - made, 1))
                self.demand.add(account, "zero_page", each * mallocs, row)
                self.demand.add(account, "libos_call", Estimate(6, 6, 60) * mallocs, row)

    def _pages(self, whole: bool) -> None:
        """Each mapping is zeroed in full, and each page of the enclave faults once."""
        mapped = sum(size_bytes for _, size_bytes, _ in self._mapped)
        arenas = sum(size for account, size, _ in self._mapped if account.cause == malloc_arena.ID)
        peak = sum(memory.peaks(self._trace, self._manifest)[:1]) + arenas
        fresh = min(peak / mapped, 1) if mapped and whole else 0
        beyond = self._size_bytes > self._costs.epc_bytes
        # An enclave that is larger than the EPC has had its pages evicted before it touches them.
        names = ["first_touch_beyond_epc", "epc_reload"] if beyond else ["first_touch"]
        touch = next(name for name in names if name in self._costs)
        # A calibrated touch is what it adds to a native one, which Gramine's zeroing makes too.
        untouched = max(1 - self._trace.processes[0].resident_bytes / peak, 0) if fresh else 0
        for usual, size_bytes, row in self._mapped:
            pages, own = FIRM * (size_bytes / PAGE_BYTES), usual != transitions.OCALLS
            if self._manifest.edmm:
                self.demand.add(usual if own else edmm.PAGES, "edmm_page", pages, row)
                continue
            if usual.cause != malloc_arena.ID:
                self.demand.add(usual if own else first_touch.ZEROING, "zero_page", pages, row)
            account = usual if own else first_touch.FAULTS
            self.demand.add(account, touch, pages * fresh, row)
            if "host_fault" in self._costs:
                self.demand.add(account, "host_fault", pages * (fresh * untouched), row)
        if self._trace.working_set_bytes > self._costs.epc_bytes:
            pages = Estimate(0, 1, 1) * (self._trace.working_set_bytes / PAGE_BYTES)
            self.demand.add(epc_paging.RELOADS, "epc_reload", pages)
