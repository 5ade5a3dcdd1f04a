"""The base class of the models, each of which reads the recordings of one runtime.

A runtime, such as Gramine or Intel's SDK, runs a program in an SGX enclave. Its model turns a
recording into `Observations`: the times, counts and stacks from which the overhead is priced. It also
gives the advice and the warnings that are particular to the runtime.

The base class reads only what the host can see of any enclave, and so serves for an unknown runtime.
A subclass overrides what it knows better. The probe, which supplies most counts, is a library that
sgxprof preloads into the runtime's host process. An OCALL is a call from the enclave to the host.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from ...core import notes
from ...core.costs import SDK, Costs
from ...core.errors import UsageError
from ...core.facts import Facts, Machine, Role, Run
from ...core.memory import MemoryProfile, RegionKind
from ...core.probed import FileUse, summed
from ...core.recording import Recording
from ...core.runtimes import RUNTIMES
from ...core.statistics import ZERO, Estimate, poisson
from ...core.units import format_time
from ..advice import batching, fewer_calls, hardware
from ..advice.context import AdviceContext
from ..budget import culprits
from ..causes import CAUSES, startup, teardown, transitions
from ..memory import summary
from ..observations import busy, evidence, measured_costs, outcome, same_work, samples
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
from ..result import Advice, Call, Check, Counts, Forecast, Memory, Runtime, Unjudged
from . import host, next_step, ssbd_runs
from .aligned_timeline import AlignedTimeline
from .shortage_remedies import OF_ANY_RUNTIME, ShortageRemedies
from .span import Span
from .split import Split


class RuntimeModel:
    """Reads one recording. Each property is worked out when it is first asked for."""

    # The causes of overhead that this runtime can have.
    causes = CAUSES
    # What the runtime's own functions mean when they appear in a stack.
    symbols = Symbols()
    # A forecast is made without SGX, so its time under SGX is worked out and not measured.
    is_forecast = False
    # The timed runs were in the runtime's simulation mode, which needs no SGX.
    is_simulated = False
    is_gramine = False

    def __init__(self, recording: Recording, costs: Costs, *, beyond_load: bool = False) -> None:
        """Of a server only the load is read, unless `beyond_load` asks for all of its run."""
        self.recording = recording
        self.facts = recording.facts
        self.costs = costs
        self._beyond_load = beyond_load
        if not self.is_gramine:
            self.costs = costs.of_sdk()
        elif costs.calibration and costs.calibration.runtime == SDK:
            raise UsageError(
                "That calibration is for Intel's SDK, and this recording is Gramine's. Make one "
                "with `sgxprof calibrate`."
            )

    @staticmethod
    def recognises(facts: Facts) -> bool:
        """Tell whether this model can read a recording with these facts."""
        return True

    @property
    def name(self) -> Runtime:
        known = RUNTIMES.get(self.facts.runtime)
        return known.name if known else "other"

    @cached_property
    def span(self) -> Span:
        """The runs and the profiles, cut down to the part of the run that is explained."""
        if self._beyond_load:
            return Span.beyond_load(AlignedTimeline.required(self.recording))
        return Span(self.recording)

    @cached_property
    def timeline(self) -> AlignedTimeline | None:
        return AlignedTimeline.of(self.recording)

    @property
    def memory_flags(self) -> Mapping[RegionKind, str]:
        """The settings that size each kind of memory, where they are not Gramine's."""
        return {}

    def memory_profile(self) -> MemoryProfile | None:
        """Return what filled the enclave's memory, if that was recorded."""
        return self.recording.memory_profile()

    @cached_property
    def memory(self) -> Memory:
        """What filled the enclave. It has no figures if memory was not recorded."""
        profile = self.memory_profile()
        return summary.of_profile(profile, flags=self.memory_flags) if profile else Memory()

    def logged(self, *messages: str) -> int:
        """Count the log's messages of these kinds, each in the run that has most of them."""
        return sum(
            max((run.log.messages.get(message, 0) for run in self.span.runs), default=0)
            for message in messages
        )

    @cached_property
    def timed_runs(self) -> list[Run]:
        """The timed runs of the recorded command, whether or not that runs in an enclave."""
        runs = self.span.runs_as("timed")
        if evidence.runs_were_watched(self.facts):
            # The first run has cold caches, so it is left out if there are enough others.
            return settled(runs)
        return runs

    @property
    def sgx_runs(self) -> list[Run]:
        """The timed runs on SGX. A forecast has none."""
        return [] if self.is_simulated else self.timed_runs

    @property
    def native_runs(self) -> list[Run]:
        """The runs without the runtime, which are the baseline."""
        return self._comparable_runs("native")

    @property
    def direct_runs(self) -> list[Run]:
        """The runs in the runtime, but without SGX."""
        return self.timed_runs if self.is_simulated else self._comparable_runs("direct")

    @property
    def enclave_runs(self) -> list[Run]:
        """The runs of the enclave that no sampling slowed down, on SGX or on the emulator."""
        return self.sgx_runs or self.span.runs_as("emulated")

    def _comparable_runs(self, role: Role) -> list[Run]:
        """Return the runs of a baseline, or none if they may have done more work."""
        if self._may_be_other_work(role):
            return []
        return settled(self.span.runs_as(role))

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
        return Check(id=same_work.CHECK_ID, passed=False, text=text)

    @cached_property
    def disturbance(self) -> str | None:
        """A warning if the machine was too busy for the times to be trusted."""
        roles: list[Role] = ["native", "direct"] if self.facts.forecast else ["timed", "native"]
        for role in roles:
            # The span scales a server's runs, so the recording's own are used.
            if warning := busy.warning(settled(self.recording.runs_as(role))):
                return warning
        return None

    @property
    def failure(self) -> str | None:
        """A warning if the program exited with an error."""
        runs = self.recording.runs_as("timed") or self.recording.runs_as("emulated")
        status = next((run.status for run in runs if not run.stopped), None)
        if not status or outcome.Expectation.of(self.recording.facts).allows(status):
            return None
        return str(notes.failed_run(status))

    @property
    def machine(self) -> Machine:
        return self.facts.machine

    @property
    def counts_hardware_inside(self) -> bool:
        """Whether the CPU's own counters are known to have run on inside the timed enclave."""
        return False

    @cached_property
    def enclave(self) -> EnclaveFacts:
        return EnclaveFacts(size_bytes=self.facts.enclave_bytes)

    @cached_property
    def time_rows(self) -> list[Samples]:
        """A row for each stack that was sampled at a timer tick inside the enclave."""
        return self.span.rows("time", self.symbols)

    @cached_property
    def call_rows(self) -> list[Samples]:
        """A row for each stack that was sampled at an OCALL."""
        return self.span.rows("calls", self.symbols)

    @cached_property
    def trap_rows(self) -> list[Samples]:
        """A row for each stack that was sampled at an instruction that an enclave may not run."""
        return self.span.rows("traps", self.symbols)

    @cached_property
    def own_costs(self) -> tuple[Costs, list[Check]]:
        """The unit costs, with those of OCALLs and traps as the timed runs' own ticks measured them.

        The checks compare each measured cost with the calibrated one.
        """
        probes = [run.probe for run in self.sgx_runs if run.probe]
        timed = summed(probe.whole for probe in probes)
        if self.costs.is_fixed or not timed.ocalls or self.enclave.exitless_workers:
            return self.costs, []
        period_s = probes[0].period_s
        rows = []
        sampled_ocalls = 0
        sampled_run = self.span.run_of("time")
        if sampled_run and sampled_run.probe:
            rows = self.time_rows
            sampled_ocalls = sampled_run.probe.whole.ocalls
        measured = [
            measured_costs.of_ocall(timed, rows, sampled_ocalls, period_s),
            *measured_costs.of_traps(timed, rows, self.tally.traps_by_kind, period_s),
        ]
        return measured_costs.apply(self.costs, measured)

    @property
    def host_cpu(self) -> Estimate | None:
        """The CPU seconds of a timed run that were spent on the host's side of OCALLs."""
        probes = [run.probe for run in self.sgx_runs if run.probe]
        if not probes:
            return None
        ticks = sum(probe.whole.ticks.host for probe in probes)
        return poisson(ticks) * (probes[0].period_s / len(probes))

    @cached_property
    def tally(self) -> Tally:
        """The numbers of OCALLs, traps and processes."""
        for run in self.span.runs:
            if run.syscalls:
                return self.count_host_calls(run.syscalls)
        return Tally()

    def count_host_calls(self, calls: dict[str, int]) -> Tally:
        """Estimate those numbers from the system calls that the host saw."""
        # An imported table covers the whole run, even where the imported time leaves the start out.
        has_start = not evidence.runs_were_watched(self.facts) or not self.span.in_load
        return host.count_for_other_runtime(calls, self.enclave.size_bytes, has_start=has_start)

    def counts(self) -> Counts:
        tally = self.tally
        return Counts(
            ocalls=round(tally.ocalls.value) if tally.ocalls else None,
            aex=tally.aex,
            traps=tally.traps,
            processes=tally.processes,
        )

    def calls(self) -> list[Call]:
        """Return each kind of OCALL with its time on the host, which includes its waiting."""
        run = self.tally.run
        if not run or not run.probe:
            return []
        rows_by_kind = defaultdict(list)
        for row in self.call_rows:
            rows_by_kind[row.ocall].append(row)
        table = [
            Call(
                kind="ocall",
                name=kind,
                count=calls.count,
                self_s=calls.host_s if calls.bins else None,
                p50_s=calls.quantile_s(0.5),
                p99_s=calls.quantile_s(0.99),
                culprits=culprits.among(rows_by_kind[kind]),
            )
            for kind, calls in run.probe.whole.calls.items()
            if calls.count and kind in self.tally.by_kind
        ]
        return sorted(table, key=lambda call: -call.count)

    @property
    def debug_kinds(self) -> frozenset[str]:
        """The kinds of OCALL among those counted that only a debug build of the runtime makes."""
        return frozenset(filter(self.symbols.is_debug_only, self.tally.by_kind))

    @property
    def threads(self) -> int | None:
        """The number of the application's own threads."""
        return self.facts.threads

    @property
    def children(self) -> int:
        """The number of enclaves that were forked."""
        return (self.tally.processes or 1) - 1

    def uses(self) -> Sequence[Use]:
        """Return the events to price, beside those that the causes count by themselves."""
        return list(self.ocalls_without_stacks(ZERO))

    def ocalls_without_stacks(self, others: Estimate) -> Iterator[Use]:
        """Yield the OCALLs as events to price, unless stacks let each cause claim its own.

        `others` is the number of OCALLs that are already priced in another way.
        """
        if not self.tally.ocalls or self.call_rows:
            return
        time_queries = Estimate.exact(self.tally.by_kind.get("gettime", 0))
        yield Use(
            account=transitions.OCALLS,
            cost="ocall",
            count=(self.tally.ocalls - time_queries - others).clipped(),
            # Samples of time that found a thread in an OCALL are all there is to name its caller.
            rows=by_count([row for row in self.time_rows if row.ocall]),
        )
        if time_queries.value:
            yield Use(
                account=transitions.TIME_QUERIES,
                cost="ocall",
                count=time_queries,
                noun="gettime OCALL",
            )

    def hashed_bytes(self, use: FileUse) -> int | None:
        """Return how many bytes of a file the runtime hashed to check it, if that is known."""
        return None

    def verdicts(self) -> Mapping[str, Unjudged | None]:
        """Return, by a cause's id, why it cannot be sized, or None if it can.

        For a cause that is not among the keys, the cause's own module decides.
        """
        return {}

    def signs(self) -> Mapping[str, str]:
        """Return, by a cause's id, a hint that it matters, for where it cannot be sized."""
        return {}

    def record_command(self, wanted: dict[str, str]) -> str:
        """Return the command for a fuller recording that also has these options."""
        return next_step.from_the_host(self.facts, wanted)

    def observe(self) -> Observations:
        """Gather all the evidence from which the overhead is priced."""
        costs, cost_checks = self.own_costs
        checks = [*self.tally.checks, *cost_checks]
        if self.unequal_work:
            checks.append(self.unequal_work)
        files = (run.probe.files for run in self.span.runs if run.probe and run.probe.files)
        return Observations(
            costs=costs,
            machine=self.machine,
            enclave=self.enclave,
            tally=dataclasses.replace(self.tally, checks=checks, debug_kinds=self.debug_kinds),
            program=ProgramFacts(
                threads=self.threads,
                children=self.children,
                in_load=self.span.in_load,
                unfinished=any(run.stopped for run in (*self.timed_runs, *self.enclave_runs)),
                is_gramine=self.is_gramine,
            ),
            runs=self._run_sets(),
            stacks=self._sampled_stacks(),
            cpu_use=CpuUse(
                interruptible=mean_of(self.sgx_runs, "cpu_s"),
                in_host_calls=self.host_cpu,
                serial_causes=frozenset({startup.ID, teardown.ID}),
            ),
            files=next(files, []),
            findings=ModelFindings(uses=self.uses(), verdicts=self.verdicts(), signs=self.signs()),
            ssbd=ssbd_runs.read(self.span, self.symbols, self.record_command),
            record_command=self.record_command,
        )

    def _run_sets(self) -> RunSets:
        sampled_runs = []
        sampled_run = self.span.run_of("time")
        # Without the probe, a sampled run's CPU time misses some of its children's.
        if sampled_run and (sampled_run.probe or self.tally.processes == 1):
            sampled_runs = [sampled_run]
        undisturbed_share = 1.0
        if self.disturbance and self.sgx_runs:
            undisturbed_share -= busy.lost_share(settled(self.recording.runs_as("timed")))
        return RunSets(
            all=self.span.runs,
            sgx=self.sgx_runs,
            native=self.native_runs,
            faulting=self.enclave_runs,
            sampled=sampled_runs,
            undisturbed_share=undisturbed_share,
        )

    def _sampled_stacks(self) -> SampledStacks:
        time_profile = self.span.profile("time")
        native_profile = None if self.unequal_work else self.span.profile("native_time")
        mean_running_threads = None
        if self.timeline:
            mean_running_threads = self.timeline.note_parallelism(
                {"time": self.time_rows, "calls": self.call_rows, "traps": self.trap_rows}
            )
        return SampledStacks(
            time=self.time_rows,
            calls=self.call_rows,
            traps=self.trap_rows,
            native=samples.read(native_profile, self.symbols),
            period_s=(time_profile.period_s or 0) if time_profile else 0,
            sample_s=time_profile.sample_s if time_profile else None,
            mean_running_threads=mean_running_threads,
        )

    def advise(self, context: AdviceContext) -> Iterator[Advice]:
        """Yield the advice of every rule that applies to this runtime, in any order."""
        yield from hardware.working_set(context)
        yield from batching.loads_before_stores(context)
        yield from fewer_calls.ocalls(context)

    def advise_on_period(
        self, context: AdviceContext, share_of_call: Callable[[str, str], float]
    ) -> Iterator[Advice]:
        """Yield the advice for a period of the run, whose stacks and causes `context` holds.

        Given "ecall" or "ocall" and a name, `share_of_call` returns the period's share of those calls.
        """
        return self.advise(context)

    def about_costs(self, published: bool) -> Iterator[str]:
        """Yield warnings on the unit costs.

        `published` tells whether a published cost was used, and no other warning has said so.
        """
        yield (
            "The unit costs are those of the hardware and of Intel's SDK, without this runtime's own "
            "work. The counts hold, but the seconds are a guide only."
        )

    def settings(self) -> dict[str, Any] | None:
        """Return the runtime's configuration by dotted keys, so that two can be compared."""
        return None

    def shortage_remedies(self) -> ShortageRemedies:
        """Return the settings to raise for a program that ran out of memory or of threads."""
        return OF_ANY_RUNTIME

    def failed_calls(self) -> Iterator[str]:
        """Yield a warning on calls that failed, whatever the program's exit status was."""
        yield from ()

    def remarks(self) -> Iterator[str]:
        """Yield any further warnings that are particular to the runtime."""
        yield from ()

    def forecast(self, split: Split) -> Forecast | None:
        """Return what a forecast assumed. `split` describes a hand port to compare it with."""
        return None
