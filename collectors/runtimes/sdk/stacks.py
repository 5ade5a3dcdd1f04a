"""Takes the stacks of an SDK program: the host's up to an ECALL, and the enclave's within it."""

from __future__ import annotations

import contextlib
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from ....core.facts import EvidenceKind
from ....core.stacks import NOT_JOINED, STANDARD, Frame, Profile, ProfileBuilder, Stack
from ....core.statistics import Estimate
from ... import _native
from ...running import usage
from ...stacks.languages.helper import Languages
from ...stacks.languages.reading import GARBAGE
from ...stacks.naming import NamedStack, Namer
from ...stacks.weights import lost_weight, top_up
from . import files
from .debugger import Debugger, LoadedEnclave, Registers
from .memory import CALLS, INSIDE, OCALL, SdkProbeMemory, SdkSlotRecord

TICK = CALLS
PERIOD_S = 0.005
_ERESUME = 3  # in rax, while a thread that an interrupt took out waits to go back
_PARTS = 30  # of the time, for which samples may stop a thread
_UPKEEP_S = 0.25
# The trusted runtime, which is linked into the enclave, and the code that is made from the EDL.
_RUNTIME_FUNCTIONS = (
    "sgx_",
    "do_ecall",
    "do_ocall",
    "do_egetkey",
    "trts_",
    "enter_enclave",
    "enclave_entry",
    "__morestack",
    "sl_",
    "random_stack_",
)
_RUNTIME_FILES, _RUNTIME_MODULES = ("_t.c", "_u.c"), ("libsgx_urts", "libsgxprof", "_sdk_probe")

Note = Callable[
    [int, int, int, int, int], None
]  # the lane, the stack, its event, weight and nanoseconds


class SdkStackSampler:
    def __init__(self, memory: SdkProbeMemory, note: Note) -> None:
        self.peaks: dict[bytes, int] = defaultdict(int)  # of the heap, by the enclave's file
        self.indexes: dict[int, int] = {}  # of the unwinder's stacks, in the profiles
        self.ticks_asked = 0  # the weights of the ticks that found a thread inside
        self._memory, self._note = memory, note
        self._unwinder = _native.Unwinder((), Languages())
        self._debuggers: dict[int, Debugger] = {}
        self._enclaves: dict[int, list[LoadedEnclave]] = {}
        self._created = 0
        self._stop = threading.Event()
        self._server = threading.Thread(target=self._serve, daemon=True)

    def start(self) -> None:
        self._server.start()

    def stop(self) -> None:
        self._stop.set()
        if self._server.is_alive():
            self._server.join()

    def set_in_load(self, in_load: bool) -> None:
        self._unwinder.set_in_load(in_load)

    def _serve(self) -> None:
        try:
            self._answer_until_stopped()
        finally:
            self._memory.dismiss()

    def _answer_until_stopped(self) -> None:
        sampled = upkeep = time.monotonic()
        due = sampled + PERIOD_S
        while not self._stop.is_set():
            rung = self._memory.shared.doorbell
            self._memory.shared.unanswered = False
            for number, lane in enumerate(self._memory.lanes):
                if lane.asking:
                    with contextlib.suppress(*GARBAGE):
                        self._answer(number, lane)
                    self._memory.release(lane)
            if (now := time.monotonic()) >= due:
                weight = max(round((now - sampled) / PERIOD_S), 1)
                sampled += weight * PERIOD_S
                for number, lane in enumerate(self._memory.lanes):
                    with contextlib.suppress(*GARBAGE):
                        self._sample(number, lane, weight)
                # At random, or it could keep step with the program.
                due = now + max(PERIOD_S, _PARTS * (time.monotonic() - now)) * random.uniform(
                    0.7, 1.3
                )
            if now > upkeep + _UPKEEP_S:
                upkeep = now
                self._forget_ended_processes()
                for pid in list(self._debuggers):
                    with contextlib.suppress(*GARBAGE):
                        self._read_peaks(pid)
            self._memory.wait(rung, due - time.monotonic())

    def _forget_ended_processes(self) -> None:
        """Each has open descriptors here, and a program may start processes without end."""
        for pid in self._debuggers.keys() - usage.read(self._debuggers).keys():
            del self._debuggers[pid]
            self._enclaves.pop(pid, None)
            self._unwinder.forget_process(pid)

    def _look(self, pid: int) -> None:
        """At the process's files and its debug enclaves."""
        if pid not in self._debuggers:
            self._forget_ended_processes()
            self._debuggers[pid] = Debugger(pid, self._memory.enclaves[0].runtime)
        self._unwinder.find_code(pid)
        known, debug = (
            self._enclaves.get(pid, []),
            {e.path for e in self._memory.enclaves if e.is_debug},
        )
        self._enclaves[pid] = [one for one in self._debuggers[pid].enclaves() if one.path in debug]
        for one in self._enclaves[pid]:
            if (one.base, one.path) not in {(old.base, old.path) for old in known}:
                self._unwinder.find_code(pid, one.path, one.base)
        self._created = sum(one.created for one in self._memory.enclaves)

    def _current(self, pid: int) -> list[LoadedEnclave]:
        if pid not in self._enclaves or self._created != sum(
            e.created for e in self._memory.enclaves
        ):
            self._look(pid)
        return self._enclaves[pid]

    def _read_peaks(self, pid: int) -> None:
        self._look(pid)
        for one in self._enclaves[pid]:
            if (peak_bytes := self._debuggers[pid].peak_heap_bytes(one)) is not None:
                self.peaks[one.path] = max(self.peaks[one.path], peak_bytes)

    def _walk(self, lane: SdkSlotRecord, inner: Registers | None) -> bytes:
        """Reads the stack of a thread that is held, in the enclave and outside it."""
        pid, (pc, sp, fp) = lane.pid, lane.site
        ids = self._unwinder.walk(pid, *inner, True) if inner else b""
        if pc:
            outer = self._unwinder.walk(pid, pc - 1, sp, fp, False)
            if not outer:  # in a file that was loaded since
                self._unwinder.find_code(pid)
            ids += outer or self._unwinder.walk(pid, pc - 1, sp, fp, False)
        return ids

    def _count(
        self, number: int, pid: int, ids: bytes, *, event: int, weight: int, self_ns: int
    ) -> None:
        if ids:
            stack = self._unwinder.count(pid, ids, event, weight, self_ns)
            self._note(number, stack, event, weight, self_ns)

    def _answer(self, number: int, lane: SdkSlotRecord) -> None:
        if not lane.weight:
            self._read_peaks(lane.pid)
            return
        call, enclaves, inner = self._memory.calls[lane.call], self._current(lane.pid), None
        path = self._memory.enclaves[call.enclave].path
        for one in enclaves if call.kind == OCALL else ():
            if one.path == path and not inner:
                inner = self._debuggers[lane.pid].in_ocall(one, lane.tid)
        ids = self._walk(lane, inner)
        pid, event, weight, self_ns = lane.pid, lane.call, lane.weight, lane.self_ns
        # A thread that has given up waiting has gone on, so what was read may be no stack of its.
        if lane.asking:
            self._count(number, pid, ids, event=event, weight=weight, self_ns=self_ns)

    def _sample(self, number: int, lane: SdkSlotRecord, weight: int) -> None:
        if not (lane.tid and lane.place == INSIDE and usage.is_running(lane.pid, lane.tid)):
            return
        if not (enclaves := self._current(lane.pid)):
            return
        pid, ids = lane.pid, b""
        pc, sp, fp, leaf, tcs, _ = self._unwinder.stop_thread(pid, lane.tid)
        try:
            if lane.place == INSIDE:
                self.ticks_asked += weight
                inner = self._within(pid, enclaves, (pc, sp, fp), tcs if leaf == _ERESUME else 0)
                ids = self._walk(lane, inner)
        finally:
            was_held_throughout = self._unwinder.resume_thread()
        if was_held_throughout:
            self._count(number, pid, ids, event=TICK, weight=weight, self_ns=0)

    def _within(
        self, pid: int, enclaves: list[LoadedEnclave], own: Registers, tcs: int
    ) -> Registers | None:
        """Hardware shows only the TCS. In simulation mode the registers are the enclave's own."""
        is_simulated = b"_sim" in self._memory.enclaves[0].runtime.rpartition(b"/")[2]
        below = [one for one in enclaves if one.base <= (own[0] if is_simulated else tcs)]
        if not below:
            return None
        enclave = max(below, key=lambda one: one.base)
        if not is_simulated:
            return self._debuggers[pid].after_aex(enclave, tcs)
        return own if own[0] - enclave.base < files.opened(enclave.path).image_bytes else None

    def profiles(
        self, keys: list[str], *, exact: Mapping[int, int], asked: Mapping[int, int], in_load: bool
    ) -> dict[EvidenceKind, Profile]:
        """`keys` has each call's kind and name, `exact` its count, and `asked` the weights of the
        stacks that were due. Those that were lost are added as unknown."""
        namer = Namer(self._unwinder, with_lines=True)
        named = list(namer.every_stack())
        groups = defaultdict(list)
        for stack, _, event, _ in named:
            if (stack.phase == "load") == in_load:
                groups[event].append(stack)
        # Where no stack could be read at all, as in a production enclave, there is no profile.
        for event in sorted(groups.keys() | asked.keys()) if named else ():
            if lost := lost_weight(groups[event], asked=asked.get(event, 0)):
                unknown = Stack(
                    frames=(namer.builder.frame(Frame(NOT_JOINED, "", "unknown")),),
                    samples=lost,
                    pid=named[0].stack.pid,
                    phase="load" if in_load else "run",
                )
                named.append(NamedStack(unknown, 1, event, 0))
                groups[event].append(unknown)
            top_up(groups[event], exact.get(event, 0))
        frames = namer.builder.build().frames
        proxies = {key.rpartition(" ")[2].rpartition(":")[2] for key in keys}
        enclaves = {files.base_name(one.path) for one in self._memory.enclaves}
        builders: dict[EvidenceKind, ProfileBuilder] = defaultdict(ProfileBuilder)
        for number, (stack, _, event, _) in enumerate(named):
            own = _marked([frames[index] for index in stack.frames], proxies, enclaves)
            if event != TICK:
                own.append(Frame(keys[event], "", "pal"))
            elif own[-1].module not in enclaves and own[-1].function != NOT_JOINED:
                own.append(Frame("[transition]", "", "pal"))
            builder = builders["time" if event == TICK else "calls"]
            moved: Stack = replace(stack, frames=tuple(map(builder.frame, own)), cut=False)
            self.indexes[number] = builder.add(moved)
        found = {kind: namer.described(builder.build()) for kind, builder in builders.items()}
        for kind, profile in found.items():
            profile.live = True
            if kind == "time":
                profile.period_s, profile.sample_s = PERIOD_S, Estimate.exact(PERIOD_S)
        return found


def _marked(frames: list[Frame], proxies: set[str], enclaves: set[str]) -> list[Frame]:
    """A call has a proxy of its own name on the side that makes it, which is not the user's code.
    Nor is what runs in an enclave outside an ECALL's own function."""
    marked, is_within = [], False
    for frame, before in zip(frames, [None, *frames], strict=False):
        is_implementation = before is not None and before.function == f"sgx_{frame.function}"
        is_trusted = frame.module in enclaves
        is_within = is_trusted and (is_within or is_implementation)
        is_proxy = frame.function in proxies and not frame.file and not is_implementation
        if (
            is_proxy
            or (is_trusted and frame.named and not (is_within or frame.file))
            or frame.file.endswith(_RUNTIME_FILES)
            or frame.function.startswith(_RUNTIME_FUNCTIONS)
            or frame.module.startswith(_RUNTIME_MODULES)
        ):
            marked.append(replace(frame, owner="library", package=STANDARD))
        else:
            marked.append(replace(frame, owner="application") if is_trusted else frame)
    return [frame for frame in marked if not frame.module.startswith(_RUNTIME_MODULES[1:])]
