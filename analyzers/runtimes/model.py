"""The analysing half of a runtime. As it stands here, it reads the host's evidence of any."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from ...core import notes
from ...core.costs import SDK, Costs
from ...core.errors import UsageError
from ...core.facts import EvidenceKind, Facts, Machine, Role, Run
from ...core.probed import FileUse, summed
from ...core.recording import Recording
from ...core.statistics import ZERO, Estimate, poisson
from ...core.units import format_time
from ..advice import fewer_calls, hardware
from ..advice.context import AdviceContext
from ..budget import culprits
from ..causes import CAUSES, startup, transitions
from ..observations import busy, evidence, measured_costs, same_work, samples
from ..observations.observed import (
    CpuUse,
    EnclaveFacts,
    ModelFindings,
    Observations,
    ProgramFacts,
    RunSets,
    SampledStacks,
    Tally,
)
from ..observations.runs import mean_of, settled
from ..observations.samples import Samples
from ..observations.tags import Symbols
from ..observations.uses import Use, by_count
from ..result import Advice, Call, Check, Counts, Forecast, Runtime, Unjudged
from . import host, next_step
from .course import AlignedTimeline
from .span import Span
from .split import Split


class RuntimeModel:
    """Reads one span of one recording. A runtime that shows more overrides what it knows."""

    causes, symbols = CAUSES, Symbols()
    is_forecast, is_gramine = False, False

    def __init__(self, recording: Recording, costs: Costs) -> None:
        self.recording, self.facts, self.costs = recording, recording.facts, costs
        if not self.is_gramine:
            self.costs = costs.of_sdk()
        elif costs.calibration and costs.calibration.runtime == SDK:
            raise UsageError(
                "That calibration is for Intel's SDK, and this recording is Gramine's. Make one "
                "with `sgxprof calibrate`."
            )

    @staticmethod
    def recognises(facts: Facts) -> bool:
        return True

    @property
    def name(self) -> Runtime:
        return "sgx-sdk" if self.facts.runtime == SDK else "other"

    @cached_property
    def span(self) -> Span:
        return Span(self.recording)

    @cached_property
    def course(self) -> AlignedTimeline | None:
        return AlignedTimeline.of(self.recording)

    def logged(self, *messages: str) -> int:
        return sum(
            max((r.log.messages.get(m, 0) for r in self.span.runs), default=0) for m in messages
        )

    @cached_property
    def timed_runs(self) -> list[Run]:
        """Of the recorded command, wherever it runs."""
        runs = self.span.runs_as("timed")
        return settled(runs) if evidence.runs_were_watched(self.facts) else runs

    @property
    def sgx_runs(self) -> list[Run]:
        return self.timed_runs

    @property
    def native_runs(self) -> list[Run]:
        return self._comparable_runs("native")

    @property
    def direct_runs(self) -> list[Run]:
        return self._comparable_runs("direct")

    def _comparable_runs(self, role: Role) -> list[Run]:
        """Return the runs of a baseline, or none if they may have done more work."""
        return [] if self._may_be_other_work(role) else settled(self.span.runs_as(role))

    def _may_be_other_work(self, role: Role) -> bool:
        in_enclave = self.recording.runs_as("emulated") or self.recording.runs_as("timed")
        return same_work.may_differ(self.facts, in_enclave, self.recording.runs_as(role))

    @cached_property
    def unequal_work(self) -> Check | None:
        """The failed check that says why the native runs are no baseline, if they are none."""
        if not self._may_be_other_work("native"):
            return None
        native = mean_of(self.recording.runs_as("native"), "wall_s") or ZERO
        text = (
            f"The load took about as long natively ({format_time(native.value)}), and its requests "
            "are unknown. If it runs for a fixed time, it made fewer of them in the enclave. "
            f"{same_work.REMEDY}"
        )
        return Check(same_work.CHECK_ID, passed=False, text=text)

    @property
    def enclave_runs(self) -> list[Run]:
        """Undisturbed runs of the enclave, on SGX or on the emulator."""
        return self.sgx_runs or self.span.runs_as("emulated")

    @cached_property
    def disturbance(self) -> str | None:
        """From the runs as they ran, before a server's were scaled."""
        roles: list[Role] = ["native", "direct"] if self.facts.forecast else ["timed", "native"]
        runs = map(self.recording.runs_as, roles)
        return next(filter(None, map(busy.warning, map(settled, runs))), None)

    @property
    def failure(self) -> str | None:
        runs = self.recording.runs_as("timed") or self.recording.runs_as("emulated")
        status = next((run.status for run in runs if not run.stopped), None)
        return notes.failed_run(status) if status else None

    @property
    def machine(self) -> Machine:
        return self.facts.machine

    @cached_property
    def enclave(self) -> EnclaveFacts:
        return EnclaveFacts(self.facts.enclave_bytes)

    @cached_property
    def time_rows(self) -> list[Samples]:
        return self.span.rows("time", self.symbols)

    @cached_property
    def call_rows(self) -> list[Samples]:
        return self.span.rows("calls", self.symbols)

    @cached_property
    def trap_rows(self) -> list[Samples]:
        return self.span.rows("traps", self.symbols)

    @cached_property
    def own_costs(self) -> tuple[Costs, list[Check]]:
        """With those that the timed runs' ticks show, and how a calibration compares."""
        probes = [run.probe for run in self.sgx_runs if run.probe]
        timed = summed(probe.whole for probe in probes)
        if self.costs.is_fixed or not timed.ocalls or self.enclave.exitless_workers:
            return self.costs, []
        period_s, sampled = probes[0].period_s, self.span.run_of("time")
        rows = self.time_rows if sampled and sampled.probe else []
        ocalls = sampled.probe.whole.ocalls if sampled and sampled.probe else 0
        found = [
            measured_costs.of_ocall(timed, rows, ocalls, period_s),
            *measured_costs.of_traps(timed, rows, self.tally.traps_by_kind, period_s),
        ]
        return measured_costs.apply(self.costs, found)

    @property
    def host_cpu(self) -> Estimate | None:
        probes = [run.probe for run in self.sgx_runs if run.probe]
        ticks = sum(probe.whole.ticks.host for probe in probes)
        return poisson(ticks) * (probes[0].period_s / len(probes)) if probes else None

    @cached_property
    def tally(self) -> Tally:
        calls = next((run.syscalls for run in self.span.runs if run.syscalls), None)
        return self.count_host_calls(calls) if calls else Tally()

    def count_host_calls(self, calls: dict[str, int]) -> Tally:
        # An imported table covers the whole run, even where the imported time leaves the start out.
        has_start = not evidence.runs_were_watched(self.facts) or not self.span.in_load
        return host.count_for_other_runtime(calls, self.enclave.size_bytes, has_start)

    def counts(self) -> Counts:
        tally = self.tally
        ocalls = round(tally.ocalls.value) if tally.ocalls else None
        return Counts(ocalls, tally.aex, tally.traps, tally.processes)

    def calls(self) -> list[Call]:
        """The host's side of each kind of OCALL, which includes its waiting."""
        run, rows = self.tally.run, defaultdict(list)
        for row in self.call_rows:
            rows[row.ocall].append(row)
        kinds = run.probe.whole.calls if run and run.probe else {}
        found = [
            Call(
                *("ocall", kind, one.count, one.host_s if one.bins else None),
                *(one.quantile_s(0.5), one.quantile_s(0.99), culprits.among(rows[kind])),
            )
            for kind, one in kinds.items()
            if one.count and kind in self.tally.by_kind
        ]
        return sorted(found, key=lambda call: -call.count)

    @property
    def debug_kinds(self) -> frozenset[str]:
        return frozenset(filter(self.symbols.is_debug_only, self.tally.by_kind))

    @property
    def threads(self) -> int | None:
        return self.facts.threads

    @property
    def children(self) -> int:
        return (self.tally.processes or 1) - 1

    def uses(self) -> Sequence[Use]:
        return list(self.ocalls_without_stacks(ZERO))

    def ocalls_without_stacks(self, others: Estimate) -> Iterator[Use]:
        """With stacks, each is charged to the cause that claims it. `others` are paid elsewhere."""
        if self.tally.ocalls and not self.call_rows:
            queries = Estimate.exact(self.tally.by_kind.get("gettime", 0))
            # Samples of time that found a thread in an OCALL are all there is to name its caller.
            rows = by_count([row for row in self.time_rows if row.ocall])
            count = (self.tally.ocalls - queries - others).clipped()
            yield Use(transitions.OCALLS, "ocall", count, rows)
            if queries.value:
                yield Use(transitions.TIME_QUERIES, "ocall", queries, noun="gettime OCALL")

    def hashed_bytes(self, use: FileUse) -> int | None:
        return None

    def verdicts(self) -> Mapping[str, Unjudged | None]:
        return {}

    def signs(self) -> Mapping[str, str]:
        return {}

    def record_command(self, wanted: dict[str, str]) -> str:
        return next_step.from_the_host(self.facts, wanted)

    def observe(self) -> Observations:
        span, sampled = self.span, self.span.profile("time")
        lost = busy.lost_share(settled(self.recording.runs_as("timed")))
        # A sampled run's usage misses some of a child's, so it compares only where there is none.
        sampled_run = span.run_of("time")
        if self.tally.processes != 1 and not (sampled_run and sampled_run.probe):
            sampled_run = None
        costs, checks = self.own_costs
        rows: list[tuple[EvidenceKind, Sequence[Samples]]] = [
            ("time", self.time_rows),
            ("calls", self.call_rows),
            ("traps", self.trap_rows),
        ]
        native_profile = span.profile("native_time")
        if self.unequal_work:
            checks, native_profile = [*checks, self.unequal_work], None
        tally = dataclasses.replace(
            self.tally, checks=[*self.tally.checks, *checks], debug_kinds=self.debug_kinds
        )
        return Observations(
            costs=costs,
            machine=self.machine,
            enclave=self.enclave,
            tally=tally,
            program=ProgramFacts(
                threads=self.threads,
                children=self.children,
                in_load=span.in_load,
                unfinished=any(run.stopped for run in (*self.timed_runs, *self.enclave_runs)),
                is_gramine=self.is_gramine,
            ),
            runs=RunSets(
                all=span.runs,
                sgx=self.sgx_runs,
                native=self.native_runs,
                faulting=self.enclave_runs,
                sampled=[sampled_run] if sampled_run else [],
                undisturbed_share=1 - lost if self.disturbance and self.sgx_runs else 1,
            ),
            stacks=SampledStacks(
                time=self.time_rows,
                calls=self.call_rows,
                traps=self.trap_rows,
                native=samples.read(native_profile, self.symbols),
                period_s=(sampled.period_s or 0) if sampled else 0,
                sample_s=sampled.sample_s if sampled else None,
                mean_running_threads=self.course.note_parallelism(rows) if self.course else None,
            ),
            cpu_use=CpuUse(
                interruptible=mean_of(self.sgx_runs, "cpu_s"),
                in_host_calls=self.host_cpu,
                serial_causes=frozenset({startup.ID}),
            ),
            files=next((r.probe.files for r in span.runs if r.probe and r.probe.files), []),
            findings=ModelFindings(uses=self.uses(), verdicts=self.verdicts(), signs=self.signs()),
            record_command=self.record_command,
        )

    def advise(self, case: AdviceContext) -> Iterator[Advice]:
        for rule in (hardware.working_set, fewer_calls.ocalls):
            yield from rule(case)

    def about_costs(self, published: bool) -> Iterator[str]:
        """`published` tells whether such a cost was used, and nothing has yet been said of that."""
        yield (
            "The unit costs are those of the hardware and of Intel's SDK, without this runtime's own "
            "work. The counts hold, but the seconds are a guide only."
        )

    def settings(self) -> dict[str, Any] | None:
        """The runtime's configuration by dotted keys, for a comparison."""
        return None

    def remarks(self) -> Iterator[str]:
        yield from ()

    def forecast(self, split: Split) -> Forecast | None:
        return None
