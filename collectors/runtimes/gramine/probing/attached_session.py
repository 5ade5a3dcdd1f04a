"""Counts and stacks of loaders that run without the probe, read through /proc/PID/mem."""

from __future__ import annotations

import contextlib
import functools
import os
import random
import struct
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import psutil

from .....core.facts import Counters, EvidenceKind
from .....core.stacks import Profile
from .....core.statistics import Estimate
from .....core.timeline import Ending, ThreadEnd
from .....manifests.install import Install
from .....manifests.manifest import Manifest
from .... import _native
from ....running import namespaces, usage
from ..layout import INFO_ADDRESS, INFO_THREADS, Layout
from ..loader import origin
from .memory import TICK
from .profiles import Profiles
from .thread_states import state_of

_AT_ENTRY = 9
_COUNTERS, _EEXITS = struct.Struct("5Q"), 1
_SHORTEST_PAUSE_S = 0.005
# A thread is stopped while its stack is read, which may take one part in so many of the time.
_PARTS = 20


class HostThread(NamedTuple):
    tid: int  # in sgxprof's PID namespace
    tcs: int
    own_tid: int  # in the loader's


class Loader:
    """Raises OSError if the process may not be read, or is not laid out as its version says."""

    def __init__(self, pid: int, layout: Layout, stopper: _native.Unwinder) -> None:
        self._stopper = stopper
        self.pid, self._layout, self._at = pid, layout, layout.offsets
        vector = dict(struct.iter_unpack("2Q", Path(f"/proc/{pid}/auxv").read_bytes()))
        self._bias = vector.get(_AT_ENTRY, 0) - layout.entry
        self._memory = Path(f"/proc/{pid}/mem").open("rb", buffering=0)  # noqa: SIM115
        self._tcbs: dict[HostThread, int] = {}
        self._thread_ids = namespaces.ThreadIds(pid)
        try:
            if self._word(INFO_ADDRESS + self._at["info_aep"]) != self._symbol(
                "async_exit_pointer"
            ):
                raise OSError("it is not laid out as its version says")
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        self._memory.close()

    def _read(self, address: int, size: int) -> bytes:
        if len(data := os.pread(self._memory.fileno(), size, address % (1 << 63))) < size:
            raise OSError("it has ended")
        return data

    def _word(self, address: int) -> int:
        return int.from_bytes(self._read(address, 8), "little")

    def _symbol(self, name: str) -> int:
        return int(self._bias) + self._layout.symbols[name][0]

    def _taken_slots(self) -> dict[int, int]:
        """Return the loader's own id for the thread in each slot that has one."""
        tids = memoryview(self._read(INFO_ADDRESS + self._at["info_tids"], 4 * INFO_THREADS))
        return {index: tid for index, tid in enumerate(tids.cast("i").tolist()) if tid}

    def threads(self) -> list[HostThread]:
        listed, living = self._taken_slots(), self._thread_ids.current()
        size = 8 * (max(listed, default=0) + 1)
        slots = memoryview(self._read(INFO_ADDRESS + self._at["info_tcs"], size)).cast("Q")
        found = [
            HostThread(tid=living[own_tid], tcs=slots[index], own_tid=own_tid)
            for index, own_tid in listed.items()
            if own_tid in living
        ]
        self._tcbs = {thread: self._tcbs[thread] for thread in found if thread in self._tcbs}
        return found

    def has_free_slot(self) -> bool:
        slots = self._read(INFO_ADDRESS + self._at["info_tcs"], 8 * INFO_THREADS)
        return sum(map(bool, memoryview(slots).cast("Q"))) > len(self._taken_slots())

    def _find_tcb(self, thread: HostThread) -> int:
        """Before 1.8 only the thread's own register has it."""
        if (offset := self._at.get("thread_map_tcb")) is None:
            *_, gs_base = self._stopper.stop_thread(self.pid, thread.tid)
            self._stopper.resume_thread()
            return gs_base
        count = min(self._word(self._symbol("g_enclave_thread_num")), INFO_THREADS)
        entries = self._read(self._word(self._symbol("g_enclave_thread_map")), count * (offset + 8))
        tcbs = dict(struct.iter_unpack(f"I{offset - 4}xQ", entries))
        return int(tcbs.get(thread.own_tid, 0))

    def counters(self, thread: HostThread) -> tuple[int, ...] | None:
        """None for a thread that is just coming or going."""
        with contextlib.suppress(OSError):
            tcb = self._tcbs.get(thread) or self._find_tcb(thread)
            block = self._read(tcb, self._at["tcb_counters"] + _COUNTERS.size)
            words = memoryview(block).cast("Q")
            if (words[0], words[self._at["tcb_tcs"] // 8]) == (tcb, thread.tcs):
                self._tcbs[thread] = tcb
                return _COUNTERS.unpack_from(block, self._at["tcb_counters"])
        return None


class AttachedSampler:
    """With the manifest of a debug enclave, it takes stacks too. Its first look starts the counts."""

    def __init__(self, layout: Layout, debug: Manifest | None, pid: int) -> None:
        self.ended_threads = 0  # whose last moments are in no count
        self._layout = layout
        self._unwinder = layout.unwinder(debug, attached_pid=pid) if debug else None
        self._stopper = self._unwinder or _native.Unwinder()
        self._loaders: dict[int, Loader] = {}
        self._latest: dict[tuple[int, HostThread], tuple[int, ...]] = {}
        self._sums: dict[int, list[int]] = defaultdict(lambda: [0] * 5)
        self._looks, self._generation, self._started = 0, 0, time.monotonic()
        self._called: dict[
            tuple[int, HostThread], float
        ] = {}  # when each was last seen to have made an OCALL
        self._ran_ns: dict[tuple[int, HostThread], int] = {}  # before it was first seen
        self._asked = Counter[tuple[int, int]]()  # stacks, by pid and event
        self._last_stacks: dict[tuple[int, HostThread], int | None] = {}
        self._stuck: tuple[list[int], list[int]] = [], []
        if self._unwinder:
            self._unwinder.set_in_load(True)

    def join(self, pid: int) -> None:
        """Raises OSError as `Loader` does."""
        if pid not in self._loaders:
            self._loaders[pid] = Loader(pid, self._layout, self._stopper)

    def find(self, pids: Iterable[int]) -> None:
        """A child that is still being built is joined at a later call."""
        self._generation += 1
        for pid in pids:
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/exe").samefile(self._layout.loader):
                    self.join(pid)

    def look(self) -> float:
        """Returns how long to pause. That varies, or it could keep step with the program."""
        before, self._latest, held_s = self._latest, {}, 0.0
        for pid, loader in list(self._loaders.items()):
            try:
                threads = loader.threads()
            except OSError:
                self._loaders.pop(pid).close()
                continue
            for thread in threads:
                if not (now := loader.counters(thread)):
                    continue
                self._latest[pid, thread] = now
                then = before.get((pid, thread), (0,) * len(now) if self._looks else now)
                sums = zip(self._sums[pid], now, then, strict=True)
                self._sums[pid] = [so_far + late - early for so_far, late, early in sums]
                started, is_running = time.monotonic(), usage.is_running(pid, thread.tid)
                if (pid, thread) not in before:
                    self._ran_ns[pid, thread] = usage.scheduled_ns(pid, thread.tid)[0]
                if now[_EEXITS] != then[_EEXITS]:
                    self._called[pid, thread] = started
                if self._unwinder and is_running:
                    taken = self._unwinder.take(
                        pid, thread.tid, thread.tcs, True, TICK, 1, self._generation
                    )
                    self._last_stacks[pid, thread] = taken
                    self._asked[pid, TICK] += 1
                    held_s = max(time.monotonic() - started, held_s)
        self._looks += 1
        self.ended_threads += len(before.keys() - self._latest.keys())
        pause_s = min(_PARTS * held_s, _PARTS * _SHORTEST_PAUSE_S)
        return max(pause_s, _SHORTEST_PAUSE_S) * random.uniform(0.5, 1.5)

    def ending(self) -> Ending:
        now = time.monotonic()
        found = Ending(age_s=now - self._started, has_free_slot=False)
        for pid, thread in self._latest:
            state, quiet_s = (
                state_of(pid, thread.tid),
                now - self._called.get((pid, thread), self._started),
            )
            unmoved_s = self._unwinder.unmoved_s(thread.tid) if self._unwinder else None
            ran_ns = usage.scheduled_ns(pid, thread.tid)[0] - self._ran_ns[pid, thread]
            share = ran_ns / 1e9 / (now - self._started)
            found.threads.append(
                ThreadEnd(
                    pid=pid, state=state, quiet_s=quiet_s, cpu_share=share, unmoved_s=unmoved_s
                )
            )
            stack = self._last_stacks.get((pid, thread))
            if self._unwinder and state != "running":
                stack = self._unwinder.take(
                    pid, thread.tid, thread.tcs, False, 0, 0, self._generation
                )
            self._stuck[state != "running"].extend([] if stack is None else [stack])
        with contextlib.suppress(OSError):
            found.has_free_slot = all(loader.has_free_slot() for loader in self._loaders.values())
        return found

    @property
    def counters(self) -> list[Counters]:
        return [
            Counters(
                pid=pid,
                eenter=eenter,
                eexit=eexit,
                aex=aex,
                sync_signals=sync_signals,
                async_signals=async_signals,
            )
            for pid, (eenter, eexit, aex, sync_signals, async_signals) in self._sums.items()
        ]

    @property
    def peaks(self) -> dict[int, int]:
        found = self._unwinder.peaks() if self._unwinder else []
        return {pid: peak for pid, peak, _ in found if peak}

    def profiles(self, cpu_s: float) -> dict[EvidenceKind, Profile]:
        """Only running threads were sampled, so the samples share the CPU time out."""
        if not (self._unwinder and (profiles := Profiles(self._unwinder, {}))):
            return {}
        profiles.complete(exact={}, asked=self._asked, kinds=[], in_load=True)
        found = profiles.build(*self._stuck)
        if (sampled := found.get("time")) and sampled.samples:
            sampled.period_s = max(cpu_s, _SHORTEST_PAUSE_S) / sampled.samples
            sampled.sample_s = Estimate.exact(sampled.period_s)
        return found

    def close(self) -> None:
        for loader in self._loaders.values():
            loader.close()


def watch(process: psutil.Process) -> AttachedSampler | str:
    """Of one of Gramine's loaders. Or why there is none."""
    pid, manifest = process.pid, origin(process)[1]
    locate = functools.partial(namespaces.locate_file, pid)
    if not (install := Install.of_loader(Path(process.cmdline()[0]), locate)):
        return "its loader is no part of an installed Gramine"
    layout = Layout.of(install, locate)
    if isinstance(layout, str):
        return layout
    debug = manifest if manifest and manifest.get("sgx.debug", False) else None
    onlooker = AttachedSampler(layout, debug, pid)
    try:
        onlooker.join(pid)
    except PermissionError:
        return "its memory may not be read (that takes root, or kernel.yama.ptrace_scope = 0)"
    except OSError:
        return "it is still being built, or is not laid out as its version says"
    return onlooker
