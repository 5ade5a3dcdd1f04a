"""Reads the stacks of a host program: the host's up to an ECALL, and the enclave's within it.

There are two sources. The probe, sgxprof's library in the program, holds a thread after some of its
calls and asks for its stack. For samples of time, which are called ticks, this module itself stops
each thread that is running inside a debug enclave. Every stack has a weight, which is the number of
calls or ticks that it stands for.
"""

from __future__ import annotations

import contextlib
import random
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from ....core.probed import StackPeak
from ..._native import Unwinder
from ...running import usage
from ...stacks.languages.helper import Languages
from ...stacks.languages.reading import GARBAGE
from . import exceptions
from .elf_files import ElfFile
from .host_stacks import HostStacks
from .memory import INSIDE, MOST_CALLS, NEW_PAGE, OCALL, TRAP, CallMemory, CallSlotRecord
from .runtime import DebugEnclave, DebugEnclaveList, FrameRegisters, ProbedRuntime
from .tick_weights import TickWeights

# A stack's event is the id of a call, this number for a tick, or a higher one for an exception.
TICK = MOST_CALLS
PERIOD_S = 0.005
# rax has this value while a thread that an interrupt took out of its enclave is about to go back.
_ERESUME = 3
# The pause after a round of ticks is at least this many times as long as the round took.
_PAUSE_PER_STOP = 30
# Peak memory is read, and ended processes are forgotten, this often.
_UPKEEP_S = 0.25
# Stacks are searched for their peaks this long before an enclave is destroyed. The thread that
# destroys it waits for no more than 5 s.
_STACK_SEARCH_S = 2.0


class SampledStack(NamedTuple):
    """Tells the timeline of a stack that has just been read."""

    slot_index: int
    stack: int  # This is its index in the unwinder.
    event: int
    weight: int
    duration_ns: int  # This is the call's own time, or 0 for a tick.


def _containing(enclaves: list[DebugEnclave], address: int) -> DebugEnclave | None:
    """Return the enclave that begins nearest below an address."""
    below = [enclave for enclave in enclaves if enclave.base <= address]
    return max(below, key=lambda enclave: enclave.base, default=None)


class CallStackSampler:
    """Reads stacks on a thread of its own, from `start` until `stop`.

    The program changes as it is read, so any read may raise one of the errors in GARBAGE. That
    loses only the one stack.
    """

    def __init__(
        self,
        memory: CallMemory,
        runtime: ProbedRuntime,
        *,
        on_stack: Callable[[SampledStack], None] | None,
        finds_stack_peaks: bool = False,
    ) -> None:
        self.unwinder = Unwinder((), Languages())
        self.peak_heap_bytes: dict[bytes, int] = {}  # The key is the path of the enclave's file.
        # These are by that path too, and then by the offset of the TCS.
        self.stack_peaks: dict[bytes, dict[int, StackPeak | None]] = {}
        self.ticks_asked = 0  # This sums the weights of the ticks that found a thread inside.
        self._memory = memory
        self._runtime = runtime
        self._host_stacks = HostStacks(self.unwinder)
        self._on_stack = on_stack
        self._finds_stack_peaks = finds_stack_peaks
        self._lists_by_pid: dict[int, DebugEnclaveList] = {}
        self._enclaves_by_pid: dict[int, list[DebugEnclave]] = {}
        self._created_at_last_scan = 0
        self._trapping: set[tuple[int, int]] = set()  # These are pids with instructions' addresses.
        self._should_stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._should_stop.set()
        if self._thread.is_alive():
            self._thread.join()

    def set_in_load(self, in_load: bool) -> None:
        """Say whether the stacks from now on belong to the load on a server."""
        self.unwinder.set_in_load(in_load)

    def _run(self) -> None:
        try:
            self._sample_until_stopped()
        finally:
            self._memory.stop_answering()

    def _sample_until_stopped(self) -> None:
        start_s = time.monotonic()
        weights = TickWeights(period_s=PERIOD_S, start_s=start_s)
        next_tick_s = start_s + PERIOD_S
        next_upkeep_s = start_s + _UPKEEP_S
        earlier_round_s = 0.0
        doorbell = self._memory.shared.doorbell
        while not self._should_stop.is_set():
            rings = doorbell.rings
            doorbell.unanswered = False
            self._answer_requests()
            now_s = time.monotonic()
            if now_s >= next_tick_s:
                weight = weights.of_round(now_s)
                for index, slot in enumerate(self._memory.slots):
                    with contextlib.suppress(*GARBAGE):
                        self._take_tick(index, slot, weight=weight)
                # One slow round, such as the first, which reads the files, says nothing of the next.
                round_s = time.monotonic() - now_s
                pause_s = max(PERIOD_S, _PAUSE_PER_STOP * min(round_s, earlier_round_s))
                earlier_round_s = round_s
                # A fixed pause could keep step with a loop of the program.
                next_tick_s = now_s + pause_s * random.uniform(0.7, 1.3)
            if now_s > next_upkeep_s:
                began_s = time.monotonic()
                self._forget_ended_processes()
                # A process that is killed gives no warning, so these may be its last figures.
                for pid in list(self._lists_by_pid):
                    with contextlib.suppress(*GARBAGE):
                        self._read_peaks(pid, is_last=False)
                took_s = time.monotonic() - began_s
                next_upkeep_s = now_s + max(_UPKEEP_S, _PAUSE_PER_STOP * took_s)
            self._memory.wait_for_doorbell(rings=rings, timeout_s=next_tick_s - time.monotonic())

    def _answer_requests(self) -> None:
        for index, slot in enumerate(self._memory.slots):
            if slot.base.request.state:
                with contextlib.suppress(*GARBAGE):
                    self._answer(index, slot)
                self._memory.release(slot)

    def _forget_ended_processes(self) -> None:
        """Close their descriptors, since a program may start processes without end."""
        for pid in self._lists_by_pid.keys() - usage.read(self._lists_by_pid).keys():
            del self._lists_by_pid[pid]
            self._enclaves_by_pid.pop(pid, None)
            self.unwinder.forget_process(pid)

    def _enclaves_created(self) -> int:
        return sum(record.created for record in self._memory.enclaves)

    def _scan_process(self, pid: int) -> None:
        """Find a process's files and debug enclaves, and tell the unwinder of the new ones."""
        if pid not in self._lists_by_pid:
            self._forget_ended_processes()
            self._lists_by_pid[pid] = self._runtime.debug_enclaves(pid, self._memory.enclaves)
        self.unwinder.find_code(pid)
        earlier = {(enclave.base, enclave.path) for enclave in self._enclaves_by_pid.get(pid, [])}
        debug_paths = {record.path for record in self._memory.enclaves if record.is_debug}
        listed = self._lists_by_pid[pid].enclaves()
        self._enclaves_by_pid[pid] = [enclave for enclave in listed if enclave.path in debug_paths]
        for enclave in self._enclaves_by_pid[pid]:
            if (enclave.base, enclave.path) not in earlier:
                self.unwinder.find_code(pid, enclave.path, enclave.base)
        self._created_at_last_scan = self._enclaves_created()

    def _debug_enclaves(self, pid: int) -> list[DebugEnclave]:
        has_new_enclaves = self._created_at_last_scan != self._enclaves_created()
        if pid not in self._enclaves_by_pid or has_new_enclaves:
            self._scan_process(pid)
        return self._enclaves_by_pid[pid]

    def _read_peaks(self, pid: int, *, is_last: bool) -> None:
        deadline_s = time.monotonic() + (_STACK_SEARCH_S if is_last else 0)
        self._scan_process(pid)
        for enclave in self._enclaves_by_pid[pid]:
            peak_bytes = enclave.peak_heap_bytes()
            if peak_bytes is not None:
                so_far_bytes = self.peak_heap_bytes.get(enclave.path, 0)
                self.peak_heap_bytes[enclave.path] = max(so_far_bytes, peak_bytes)
            if self._finds_stack_peaks:
                found = enclave.stack_peaks(deadline_s=deadline_s)
                self._keep_deepest(enclave.path, found, is_last=is_last)

    def _keep_deepest(
        self, path: bytes, found: dict[int, StackPeak | None], *, is_last: bool
    ) -> None:
        kept = self.stack_peaks.setdefault(path, {})
        for tcs, peak in found.items():
            so_far = kept.setdefault(tcs, None)
            if not peak:
                continue
            peak.is_exact &= is_last  # Until then, the stack may still get deeper.
            if not so_far or (peak.bytes, peak.is_exact) > (so_far.bytes, so_far.is_exact):
                kept[tcs] = peak

    def _walk(self, slot: CallSlotRecord, inside: FrameRegisters | None) -> bytes:
        """Return the locations on a held thread's stack, in the enclave first and then outside."""
        locations = b""
        if inside:
            locations = self.unwinder.walk(slot.pid, inside.pc, inside.sp, inside.fp, True)
        return locations + self._host_stacks.up_to_ecall(slot)

    def _count_stack(
        self,
        locations: bytes,
        *,
        slot_index: int,
        pid: int,
        event: int,
        weight: int,
        duration_ns: int,
    ) -> None:
        if not locations:
            return
        stack = self.unwinder.count(pid, locations, event, weight, duration_ns)
        if self._on_stack and event <= TICK:
            sampled = SampledStack(
                slot_index=slot_index,
                stack=stack,
                event=event,
                weight=weight,
                duration_ns=duration_ns,
            )
            self._on_stack(sampled)

    def _answer(self, slot_index: int, slot: CallSlotRecord) -> None:
        """Serve the request of a thread that the probe holds."""
        pid = slot.pid
        request = slot.base.request
        call_id = request.kind
        weight = request.weight
        duration_ns = request.duration_ns
        # A request without a weight comes just before an enclave is destroyed.
        if not weight:
            self._read_peaks(pid, is_last=True)
            return
        if call_id in (TRAP, NEW_PAGE):
            self._answer_exception(slot_index, slot)
            return
        call = self._memory.shared.calls[call_id]
        enclaves = self._debug_enclaves(pid)
        inside = None
        if call.kind == OCALL:
            path = self._memory.shared.enclaves[call.enclave].path
            for enclave in enclaves:
                if enclave.path == path and not inside:
                    inside = enclave.ocall_caller(slot)
        locations = self._walk(slot, inside)
        # A thread that has given up waiting has gone on, so what was read may not be its stack.
        if request.state:
            self._count_stack(
                locations,
                slot_index=slot_index,
                pid=pid,
                event=call_id,
                weight=weight,
                duration_ns=duration_ns,
            )

    def _answer_exception(self, slot_index: int, slot: CallSlotRecord) -> None:
        """Read the stack of a thread that the probe holds before its enclave handles an exception."""
        request = slot.base.request
        event, weight = request.kind, request.weight
        enclave = _containing(self._debug_enclaves(slot.pid), slot.exception_tcs)
        if not enclave:
            return
        inside = enclave.saved_by_aex(tcs=slot.exception_tcs)
        if event == TRAP:
            file = ElfFile.at(enclave.path)
            code = file.code_at(inside.pc - enclave.base, exceptions.INSTRUCTION_BYTES)
            event = exceptions.event_of_trap(code)
        locations = self._walk(slot, inside)
        if not request.state:
            return
        if event != NEW_PAGE:
            self._trapping.add((slot.pid, inside.pc))
        self._count_stack(
            locations,
            slot_index=slot_index,
            pid=slot.pid,
            event=event,
            weight=weight,
            duration_ns=0,
        )

    def _take_tick(self, slot_index: int, slot: CallSlotRecord, *, weight: int) -> None:
        """Stop a thread and read its stack, if it is running in a debug enclave."""
        pid = slot.pid
        tid = slot.base.tid
        if not (tid and slot.place == INSIDE and usage.is_running(pid, tid)):
            return
        enclaves = self._debug_enclaves(pid)
        if not enclaves:
            return
        locations = b""
        pc, sp, fp, rax, rbx, _ = self.unwinder.stop_thread(pid, tid)
        try:
            if slot.place == INSIDE:
                self.ticks_asked += weight
                inside = self._registers_inside(
                    enclaves,
                    stopped=FrameRegisters(pc=pc, sp=sp, fp=fp),
                    tcs=rbx if rax == _ERESUME else 0,
                )
                # The time at an instruction that traps is that of leaving and entering again.
                if inside and (pid, inside.pc) in self._trapping:
                    inside = None
                locations = self._walk(slot, inside)
        finally:
            was_held_throughout = self.unwinder.resume_thread()
        if was_held_throughout:
            self._count_stack(
                locations, slot_index=slot_index, pid=pid, event=TICK, weight=weight, duration_ns=0
            )

    def _registers_inside(
        self, enclaves: list[DebugEnclave], *, stopped: FrameRegisters, tcs: int
    ) -> FrameRegisters | None:
        """Return the registers that a stopped thread had in its enclave, or None.

        Hardware hides them, and shows only the TCS, the enclave's structure for the thread. In
        simulation mode, the registers of the stopped thread are the enclave's own.
        """
        is_simulated = self._memory.enclaves[0].is_simulated
        address = stopped.pc if is_simulated else tcs
        enclave = _containing(enclaves, address)
        if not enclave:
            return None
        if not is_simulated:
            return enclave.saved_by_aex(tcs=tcs)
        if stopped.pc - enclave.base < ElfFile.at(enclave.path).image_bytes:
            return stopped
        return None
