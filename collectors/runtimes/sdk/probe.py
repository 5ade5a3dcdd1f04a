"""Preloads the probe in front of the SDK's untrusted runtime, and reads what it counts."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path

from ....core.probed import Calls, Probed, SdkEnclave, ThreadSlot
from ...running import preloading, shared_memory
from ...running.execution import Instrument, RunResult
from ...running.process import ProcessTree, Workspace
from . import files
from .history import SdkTimelineRecorder
from .memory import ECALL, LIMITS, SWITCHLESS_ECALL, EnclaveRecord, SdkProbeMemory
from .stacks import PERIOD_S, TICK, SdkStackSampler

_KINDS = ("ecall", "ocall", "switchless ecall", "switchless ocall")
_NOTHING = (
    "the probe saw no enclave being created, as when the SDK's runtime is linked statically, or a "
    "wrapper clears LD_PRELOAD"
)


class SdkProbe(Instrument):
    def __init__(self, workspace: Workspace, with_stacks: bool, with_history: bool) -> None:
        self._memory = SdkProbeMemory(with_stacks)
        self._historian = SdkTimelineRecorder(self._memory)
        self._has_history = with_history or with_stacks
        self._taker = SdkStackSampler(self._memory, self._historian.note) if with_stacks else None
        self._link = workspace.folder / f"libsgxprof{next(workspace.numbers)}.so"
        self._window: list[list[dict[int, Calls]]] = []
        self._asked_at_window: list[Counter[int]] = []

    def set_environment(self, variables: dict[str, str]) -> None:
        self._link.symlink_to(preloading.library("_sdk_probe"))
        shared_memory.offer(self._memory.fd, library=self._link, suffix=".shared")
        if self._taker:  # probe/sdk/joining.c says why
            Path(f"{self._link}.tracer").write_text(str(os.getpid()))
        preloading.put(variables, [*preloading.listed(variables), str(self._link)], self._link)
        # Otherwise a program that is built with AddressSanitizer refuses any preloaded library.
        variables["ASAN_OPTIONS"] = (
            f"{variables.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0".lstrip(":")
        )

    def attach(self, process: ProcessTree) -> None:
        if self._has_history:
            self._historian.start()
        if self._taker:
            self._taker.start()

    def window(self, process: ProcessTree, is_open: bool) -> None:
        self._window.append(self._read())
        self._asked_at_window.append(self._read_asked())
        self._historian.load.append(self._historian.clock_s)
        if self._taker:
            self._taker.set_in_load(is_open)

    def _read(self) -> list[dict[int, Calls]]:
        """Each lane's calls, by their ids."""
        used = len(self._memory.calls)
        return [
            {
                call: Calls(
                    count=count,
                    bytes=0,
                    host_s=self_ns / 1e9,
                    bins={n: hits for n, hits in enumerate(lane.bins[call][:]) if hits},
                )
                for call, (count, self_ns) in enumerate(lane.calls[:used])
                if count
            }
            for lane in self._memory.lanes
        ]

    def _read_asked(self) -> Counter[int]:
        """The weights of the stacks that were due so far, by event."""
        used, asked = len(self._memory.calls), Counter[int]()
        for lane in self._memory.lanes:
            asked.update(dict(enumerate(lane.asked[:used])))
        if self._taker:
            asked[TICK] = self._taker.ticks_asked
        return asked

    def _asked(self) -> Counter[int]:
        if len(self._asked_at_window) < 2:
            return self._read_asked() - sum(self._asked_at_window, Counter[int]())
        return self._asked_at_window[1] - self._asked_at_window[0]

    def _counted(self) -> list[dict[int, Calls]]:
        if len(self._window) < 2:
            return self._read()
        before, after = self._window[0] + [{}] * len(self._window[1]), self._window[1]
        return [
            {call: one - early.get(call, Calls()) for call, one in late.items()}
            for early, late in zip(before, after, strict=False)
        ]

    def _keys(self, result: RunResult, made: set[int]) -> list[str]:
        """Such as `ecall add`. One without a name has its index, and namesakes their files."""
        enclaves, keys, stripped = self._memory.enclaves, [], dict[str, None]()
        for number, call in enumerate(self._memory.calls):
            enclave, is_ecall = enclaves[call.enclave], call.kind in (ECALL, SWITCHLESS_ECALL)
            path = enclave.path if is_ecall else enclave.host
            file = files.opened(path)
            name = file.ecall(call.index) if is_ecall else file.ocall(call.bridge)
            stripped |= {} if name or number not in made else {files.base_name(path): None}
            keys.append(
                (_KINDS[call.kind], name or f"#{call.index}", files.base_name(enclave.path))
            )
        if stripped:
            result.warnings.append(
                f"Some calls have only their index in the EDL, since {', '.join(stripped)} "
                "has no symbols. For names, record with the files as they were before `strip`."
            )
        shared = Counter(key[:2] for key in {keys[number] for number in made})
        return [
            f"{kind} {f'{file}:' * (shared[kind, name] > 1)}{name}" for kind, name, file in keys
        ]

    def _stop(self) -> None:
        if self._taker:
            self._taker.stop()
        self._historian.stop()

    def finish(self, result: RunResult) -> None:
        self._stop()
        run, made = result.run, [one for one in self._memory.enclaves if one.created]
        if self._memory.shared.trouble == shared_memory.MEMORY_LIMIT_TROUBLE:
            result.blind = shared_memory.MEMORY_LIMIT
            return
        if not made:
            result.blind = _NOTHING
            return
        if self._memory.shared.overflowed:
            result.warnings.append(
                f"The program has over {LIMITS}, so not all of its calls were counted."
            )
        if self._taker and self._memory.shared.saw_foreign_ids:
            result.warnings.append(
                "A process of the program ran in a PID namespace of its own, so its calls were "
                "counted without stacks. For those, run sgxprof inside that namespace."
            )
        counted, lanes = self._counted(), []
        keys = self._keys(result, {call for calls in counted for call in calls})
        for number, (raw, calls) in enumerate(zip(self._memory.lanes, counted, strict=False), 1):
            lanes.append(
                lane := ThreadSlot(
                    pid=raw.pid, slot=number, threads=raw.threads, held_s=raw.held_ns / 1e9
                )
            )
            for call, one in calls.items():
                lane.calls[keys[call]] = lane.calls.get(keys[call], Calls()) + one
        run.probe, peaks = (
            Probed(period_s=PERIOD_S, thread_slots=lanes),
            self._taker.peaks if self._taker else {},
        )
        run.enclaves = [_described(one, peaks.get(one.path)) for one in made]
        result.in_enclave = not all(one.simulated for one in run.enclaves)
        if self._taker:
            exact = Counter[int]()
            for calls in counted:
                exact.update({call: one.count for call, one in calls.items()})
            result.profiles |= self._taker.profiles(
                keys, exact=exact, asked=self._asked(), in_load=bool(self._window)
            )
        if self._has_history:
            result.timeline = self._historian.timeline(
                keys, self._taker.indexes if self._taker else {}
            )

    def close(self) -> None:
        self._stop()
        self._memory.close()


def _described(one: EnclaveRecord, peak_heap_bytes: int | None) -> SdkEnclave:
    found = SdkEnclave(
        name=files.base_name(one.path),
        simulated=b"_sim" in one.runtime.rpartition(b"/")[2],
        debug=bool(one.is_debug),
        created=one.created,
        creating_s=one.creating_ns / 1e9,
        out_of_tcs=one.out_of_tcs,
        peak_heap_bytes=peak_heap_bytes,
        switchless_ocalls=tuple(one.switchless[0]),
        switchless_ecalls=tuple(one.switchless[1]),
    )
    if layout := files.opened(one.path).layout():
        found.built_bytes, found.heap_bytes, found.stack_bytes, found.slots = layout
    return found
