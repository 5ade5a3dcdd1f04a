"""The session for a host program that is launched with the probe for its runtime.

The probe is sgxprof's library between the program and that runtime. It counts each ECALL and
OCALL into shared memory, under an id for the function and in a slot for the calling thread. This
module ties together the parts that read those counts, the stacks and the timeline.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from ....core.probed import Calls, CountedEnclave, HardwareEvents, Probed, ThreadSlot
from ...running import shared_memory
from ...running.execution import RunResult
from ..session import LaunchedSession
from ..snapshot import LiveCounts
from .call_names import CallNames, name_calls
from .elf_files import base_name
from .memory import ECALL, LIMITS, OCALL, CallMemory, EnclaveRecord
from .profiles import build_profiles
from .runtime import ProbedRuntime
from .sampler import PERIOD_S, TICK, CallStackSampler
from .timeline import CallTimelineRecorder

NOT_CREATED = "the program tried to create a simulated enclave, and did not succeed"
NOT_CREATED_ON_HARDWARE = "the program tried to create an enclave, and did not succeed"


@dataclass(frozen=True, kw_only=True)
class _Totals:
    """A copy of the probe's counts."""

    # For each thread slot, this has the calls by their id.
    calls_by_slot: list[dict[int, Calls]]
    # This sums the weights of the stacks that were due, by the call's id or TICK.
    asked_weights: Counter[int]
    events_by_path: dict[bytes, HardwareEvents]

    def since(self, earlier: _Totals) -> _Totals:
        earlier_by_slot = dict(enumerate(earlier.calls_by_slot))
        gained = []
        for index, calls_by_id in enumerate(self.calls_by_slot):
            before = earlier_by_slot.get(index, {})
            gained.append(
                {call: calls - before.get(call, Calls()) for call, calls in calls_by_id.items()}
            )
        return _Totals(
            calls_by_slot=gained,
            asked_weights=self.asked_weights - earlier.asked_weights,
            events_by_path={
                path: events.since(earlier.events_by_path.get(path, HardwareEvents()))
                for path, events in self.events_by_path.items()
            },
        )

    def over_all_slots(self) -> dict[int, Calls]:
        sums: dict[int, Calls] = defaultdict(Calls)
        for calls_by_id in self.calls_by_slot:
            for call, calls in calls_by_id.items():
                sums[call] += calls
        return dict(sums)


class CallSession(LaunchedSession):
    """Follows all the processes of one command that create an enclave."""

    def __init__(
        self,
        runtime: ProbedRuntime,
        *,
        link: Path,
        takes_stacks: bool = False,
        keeps_timeline: bool = False,
        finds_stack_peaks: bool = False,
    ) -> None:
        super().__init__(library_name=runtime.library_name, link=link)
        self._runtime = runtime
        self._memory = CallMemory(takes_stacks=takes_stacks)
        self._timeline = CallTimelineRecorder(self._memory) if keeps_timeline else None
        self._sampler: CallStackSampler | None = None
        if takes_stacks:
            on_stack = self._timeline.note_stack if self._timeline else None
            self._sampler = CallStackSampler(
                self._memory, runtime, on_stack=on_stack, finds_stack_peaks=finds_stack_peaks
            )
        self._at_load_start: _Totals | None = None
        self._at_load_end: _Totals | None = None
        self._at_detach: _Totals | None = None

    def prepare_environment(self, variables: dict[str, str]) -> None:
        super().prepare_environment(variables)
        shared_memory.offer(self._memory.fd, library=self._link, suffix=".shared")
        if self._sampler:
            # The probe lets this process stop its threads, as probe/calls/joining.c explains.
            Path(f"{self._link}.tracer").write_text(str(os.getpid()))
        # Otherwise a program that is built with AddressSanitizer refuses any preloaded library.
        options = variables.get("ASAN_OPTIONS", "")
        variables["ASAN_OPTIONS"] = f"{options}:verify_asan_link_order=0".lstrip(":")

    def _start(self) -> None:
        if self._timeline:
            self._timeline.start()
        if self._sampler:
            self._sampler.start()

    def _read_totals(self) -> _Totals:
        """Return the counts so far, or after detaching the final ones."""
        if self._at_detach:
            return self._at_detach
        asked_weights = self._memory.read_asked_weights()
        if self._sampler:
            asked_weights[TICK] = self._sampler.ticks_asked
        return _Totals(
            calls_by_slot=self._memory.read_calls(),
            asked_weights=asked_weights,
            events_by_path=self._memory.read_events(),
        )

    def _read_counts(self) -> tuple[LiveCounts, dict[int, LiveCounts]]:
        calls_by_id = self._read_totals().over_all_slots()
        records = self._memory.calls
        counts_by_kind = Counter[int]()
        for call, calls in calls_by_id.items():
            counts_by_kind[records[call].kind] += calls.count
        total = LiveCounts(
            ocalls=counts_by_kind[OCALL],
            ecalls=counts_by_kind[ECALL],
            calls=name_calls(self._memory, self._runtime, made=calls_by_id.keys()).by_name(
                calls_by_id
            ),
        )
        return total, {}

    def _problem(self) -> str | None:
        if self._memory.shared.trouble == shared_memory.MEMORY_LIMIT_TROUBLE:
            return shared_memory.MEMORY_LIMIT
        if self._memory.shared.overflowed:
            return f"the program has over {LIMITS}"
        return None

    def mark_load(self, *, is_beginning: bool) -> None:
        if is_beginning:
            self._at_load_start = self._read_totals()
        else:
            self._at_load_end = self._read_totals()
        if self._timeline:
            self._timeline.mark_load()
        if self._sampler:
            self._sampler.set_in_load(is_beginning)

    def _detach(self) -> None:
        if self._sampler:
            self._sampler.stop()
        if self._timeline:
            self._timeline.stop()
        self._at_detach = self._read_totals()

    def _totals_to_store(self) -> _Totals:
        """Return the counts of the load on a server if there was one, and otherwise all."""
        totals = self._read_totals()
        if not self._at_load_start:
            return totals
        if self._at_load_end:
            return self._at_load_end.since(self._at_load_start)
        # The load was cut short. All calls are kept, and the stacks are those since it began.
        return _Totals(
            calls_by_slot=totals.calls_by_slot,
            asked_weights=totals.since(self._at_load_start).asked_weights,
            events_by_path=totals.events_by_path,
        )

    def store_results(self, result: RunResult) -> None:
        if self._memory.shared.trouble == shared_memory.MEMORY_LIMIT_TROUBLE:
            result.blind = shared_memory.MEMORY_LIMIT
            return
        enclaves = [record for record in self._memory.enclaves if record.created]
        if not enclaves:
            result.blind = self._why_no_enclave()
            return
        totals = self._totals_to_store()
        calls_by_id = totals.over_all_slots()
        names = name_calls(self._memory, self._runtime, made=calls_by_id.keys())
        result.warnings += self._warnings(names)
        run = result.run
        run.probe = Probed(period_s=PERIOD_S, thread_slots=self._thread_slots(totals, names))
        run.enclaves = [self._describe_enclave(record, totals) for record in enclaves]
        result.in_enclave = not all(enclave.simulated for enclave in run.enclaves)
        stack_indexes: dict[int, int] = {}
        if self._sampler:
            profiles, stack_indexes = build_profiles(
                self._sampler.unwinder,
                code=self._runtime.code,
                call_names=names.by_id,
                enclave_files={base_name(record.path) for record in self._memory.enclaves},
                exact={call: calls.count for call, calls in calls_by_id.items()},
                asked=totals.asked_weights,
                traps=sum(events.traps for events in totals.events_by_path.values()),
                in_load=self._at_load_start is not None,
            )
            result.profiles |= profiles
        if self._timeline:
            result.timeline = self._timeline.build(
                call_names=names.by_id, stack_indexes=stack_indexes
            )

    def _why_no_enclave(self) -> str:
        # The probe makes an enclave's record before the runtime tries to create it.
        attempts = self._memory.enclaves
        trouble = self._memory.shared.trouble
        if trouble or not attempts:
            return self._runtime.why_no_enclave(trouble=trouble)
        if any(record.is_simulated for record in attempts):
            return NOT_CREATED
        return NOT_CREATED_ON_HARDWARE

    def _warnings(self, names: CallNames) -> list[str]:
        warnings = []
        if trouble := self._memory.shared.trouble:
            reason = self._runtime.why_no_enclave(trouble=trouble)
            warnings.append(f"The calls of some enclaves were not counted: {reason}.")
        if self._memory.shared.overflowed:
            warnings.append(f"The program has over {LIMITS}, so not all of its calls were counted.")
        if self._sampler and self._memory.shared.saw_foreign_ids:
            warnings.append(
                "A process of the program ran in a PID namespace of its own, so its calls were "
                "counted without stacks. For those, run sgxprof inside that namespace."
            )
        if names.stripped_files:
            warnings.append(
                "Some calls have only their index in the EDL, since "
                f"{', '.join(names.stripped_files)} has no symbols. For names, record with the "
                "files as they were before `strip`."
            )
        return warnings

    def _thread_slots(self, totals: _Totals, names: CallNames) -> list[ThreadSlot]:
        # Slots that were first used after the load had ended are left out.
        pairs = zip(self._memory.slots, totals.calls_by_slot, strict=False)
        return [
            ThreadSlot(
                pid=record.pid,
                slot=number,
                threads=record.base.threads,
                calls=names.by_name(calls_by_id),
                held_s=record.base.held_ns / 1e9,
            )
            for number, (record, calls_by_id) in enumerate(pairs, start=1)
        ]

    def _describe_enclave(self, record: EnclaveRecord, totals: _Totals) -> CountedEnclave:
        errors = zip(record.error_codes, record.error_counts, strict=True)
        enclave = CountedEnclave(
            name=base_name(record.path),
            simulated=bool(record.is_simulated),
            debug=bool(record.is_debug),
            created=record.created,
            creating_s=record.creating_ns / 1e9,
            out_of_tcs=record.out_of_tcs,
            failed_ecalls={code: count for code, count in errors if count},
            switchless_ocalls=tuple(record.switchless[0]),
            switchless_ecalls=tuple(record.switchless[1]),
            events=totals.events_by_path.get(record.path),
            uses_edmm=bool(record.uses_edmm),
        )
        if self._sampler:
            enclave.peak_heap_bytes = self._sampler.peak_heap_bytes.get(record.path)
            peaks_by_tcs = self._sampler.stack_peaks.get(record.path, {})
            enclave.stack_peaks = [peaks_by_tcs[tcs] for tcs in sorted(peaks_by_tcs)]
        self._runtime.add_sizes(enclave, record)
        return enclave

    def _close(self) -> None:
        self._memory.close()
