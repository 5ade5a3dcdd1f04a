"""Reads a recording of a program that ran in Gramine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from statistics import median
from typing import Any

from ....core.costs import Costs, differences
from ....core.facts import Facts
from ....core.probed import FileUse
from ....core.recording import Recording
from ....core.statistics import ZERO, Estimate
from ....core.units import counted
from ....manifests import mounts
from ....manifests.keys import newest_for, version_tuple
from ....manifests.manifest import Manifest
from ...advice.context import AdviceContext
from ...causes import debug_build, edmm, emulation, first_touch, malloc_arena, transitions
from ...observations import evidence
from ...observations.observed import EnclaveFacts, Tally
from ...observations.processes import in_start_order
from ...observations.runs import values
from ...observations.samples import Samples
from ...observations.tags import Tag
from ...observations.uses import Use
from ...result import Advice, Runtime, Unjudged
from .. import next_step
from ..model import RuntimeModel
from . import hints, rules, tally
from .figures import FIRM, boot, generation
from .rules.context import VERBOSE_LEVELS, GramineAdviceContext
from .symbols import SYMBOLS

_OWN_THREADS = 2  # that are there for the whole run


class GramineModel(RuntimeModel):
    symbols, is_gramine = SYMBOLS, True

    def __init__(self, recording: Recording, costs: Costs, *, beyond_load: bool = False) -> None:
        super().__init__(recording, costs, beyond_load=beyond_load)
        self.manifest = Manifest(self.facts.manifest or {})

    @staticmethod
    def recognises(facts: Facts) -> bool:
        """Also behind a script that starts it."""
        return facts.runtime == "gramine-sgx" or any(
            "starting" in run.log.messages for run in facts.runs
        )

    @property
    def name(self) -> Runtime:
        return "gramine"

    def _building(self, children: bool) -> Estimate | None:
        """The first enclave, or all the others. Each pass measures it."""
        times = [run.log.load_times_s for run in self.span.runs if run.log.load_times_s]
        if not times or self.is_forecast:
            return None
        most = max(map(len, times))
        seconds = [sum(one[1:]) if children else one[0] for one in times if len(one) == most]
        return Estimate.spanning(median(seconds), *seconds)

    @cached_property
    def peaks(self) -> list[int]:
        found = (run.peak_bytes for run in self.span.runs)
        most = max(found, key=lambda peaks: sum(peaks.values()), default={})
        return [most[pid] for pid in in_start_order(most)]

    @property
    def size_bytes(self) -> int | None:
        manifest = self.manifest
        logged = next(filter(None, (run.log.enclave_bytes for run in self.span.runs)), None)
        if self.facts.manifest is None or (logged and not evidence.manifest_has_run(self.facts)):
            return logged or self.facts.enclave_bytes
        # An excerpt that leaves the size out says nothing about it.
        if (
            manifest.find("sgx.enclave_size") is None
            and manifest.find("libos.entrypoint") is not None
        ):
            return manifest.enclave_bytes
        return manifest.size("sgx.enclave_size")

    @cached_property
    def enclave(self) -> EnclaveFacts:
        return EnclaveFacts(
            *(self.size_bytes, self.peaks, self.manifest.edmm),
            preheated=self.manifest.get("sgx.preheat_enclave", False),
            logs=self.manifest.log_level in VERBOSE_LEVELS,
            exitless_workers=self.manifest.rpc_threads,
            building=self._building(children=False),
            building_children=self._building(children=True),
            may_be_untimed=not evidence.runs_were_watched(self.facts)
            and any(run.wall_s and not run.cpu_s for run in self.sgx_runs),
        )

    @cached_property
    def time_rows(self) -> list[Samples]:
        rows = self.span.rows("time", self.symbols)
        for row in rows if self.enclave.preheated else ():
            row.tags |= (Tag.PREHEATING | Tag.ZEROING) * row.innermost_is(Tag.PAL_MAIN)
        return rows

    @cached_property
    def _copys_calls(self) -> list[Samples]:
        return self.span.rows("calls", self.symbols)

    @cached_property
    def call_rows(self) -> list[Samples]:
        is_release = self.facts.gramine.build == "release"
        return [row for row in self._copys_calls if not (is_release and row.has(Tag.DEBUG_ONLY))]

    @cached_property
    def tally(self) -> Tally:
        probed = [run for run in self.enclave_runs if run.probe]
        sampled = self.span.run_of("calls")
        # On the emulator, the run with the stacks is the one that had the platform's clock.
        if sampled and sampled.probe and (self.is_forecast or not probed):
            probed = [sampled]
        if probed:
            counted = tally.from_probe(probed, sampled, self.trap_rows or self.time_rows)
            if self.facts.gramine.build == "release":
                return tally.without_debug_ocalls(counted)
            return counted
        taken = tally.without_probe(self.span, self.time_rows, self._copys_calls)
        if self._is_excerpt and taken.source == "application":
            return Tally(processes=taken.processes if (taken.processes or 0) > 1 else None)
        return taken

    @cached_property
    def _is_excerpt(self) -> bool:
        logs = (run.log for run in self.span.runs)
        return not evidence.runs_were_watched(self.facts) and any(map(hints.is_excerpt, logs))

    @property
    def threads(self) -> int | None:
        """As stated, or the most that one enclave had."""
        seen = max(values(self.span.runs, "threads"), default=0) - self.manifest.rpc_threads
        return self.facts.threads or (max(round(seen) - _OWN_THREADS, 1) if seen > 0 else None)

    @property
    def children(self) -> int:
        if self.span.in_load and self.tally.source == "runtime":
            return max(max(len(run.log.load_times_s) for run in self.span.runs) - 1, 0)
        return super().children

    def _in_start_and_forks(self) -> Estimate:
        """The OCALLs that the calibrated costs of a start and of a fork already contain."""
        gramine, calibration = self.facts.gramine, self.costs.calibration
        if "start" not in self.costs or self.time_rows or self.tally.source == "application":
            return ZERO
        if calibration and not gramine.version:
            gramine = calibration.gramine
        start = boot("start", gramine).ocalls * (not self.span.in_load)
        return FIRM * (start + generation(gramine).empty_fork * self.children)

    def uses(self) -> Sequence[Use]:
        if self.call_rows:
            return []
        debug = Estimate.exact(sum(self.tally.by_kind[kind] for kind in self.debug_kinds))
        lines = self.logged("warning", "debug", "trace")
        if not self.is_forecast and not any(run.wall_s for run in self.sgx_runs):
            lines *= not self._is_excerpt and self.tally.source is not None  # or they seem large
        own = [
            Use(debug_build.DEBUG_OCALLS, "ocall", debug, noun="debug-only OCALL"),
            # A long line takes two.
            Use(debug_build.LOGGING, "ocall", Estimate(lines, lines, 2 * lines), noun="log line"),
        ]
        others = self.ocalls_without_stacks(debug + self._in_start_and_forks())
        return [*(use for use in own if use.count.value), *others]

    def hashed_bytes(self, use: FileUse) -> int | None:
        """Since 1.8 a trusted file is read in order to be hashed. Before that it was mapped."""
        if use.path.startswith("[") or use.written_bytes:
            return 0
        if version_tuple(self.facts.gramine.version) < (1, 8) or not self.call_rows:
            return None
        uris = self.manifest.get("sgx.allowed_files", list[str]())
        allowed = [uri.removeprefix("file:") for uri in uris if isinstance(uri, str)]
        unhashed = (*allowed, *mounts.encrypted_paths(self.manifest))
        path = PurePosixPath(use.path)
        if use.path in self._hashed or not any(map(path.is_relative_to, unhashed)):
            return use.read_bytes
        return 0

    @cached_property
    def _hashed(self) -> set[str]:
        tags = Tag.FIRST_HASHING | Tag.TRUSTED_READ
        return {row.stack.file for row in self.call_rows if row.has(tags)}

    def verdicts(self) -> Mapping[str, Unjudged | None]:
        if self.tally.source != "application":
            return {}
        # From a trace of the application's calls, its OCALLs can only be guessed.
        hint = self.signs().get(transitions.ID)
        return {transitions.ID: Unjudged(transitions.ID, self.record_command({}), hint)}

    def signs(self) -> Mapping[str, str]:
        found = (
            (debug_build, self.logged("trace", "debug"), "the log has debug or trace lines"),
            (first_touch, self.enclave.preheated, "the manifest preheats the whole enclave"),
            (edmm, self.manifest.edmm, "the manifest sets sgx.edmm_enable"),
            (
                emulation,
                self.logged("raw_syscall", "raw_syscall_direct"),
                "Gramine warned of a raw SYSCALL, which it does once however many there are",
            ),
            (malloc_arena, self.logged("arena_refused"), "the trace has mmaps of 128 MiB"),
            (
                transitions,
                self.logged("no_tsc"),
                "without a usable TSC, each time query is an OCALL",
            ),
            (transitions, self.manifest.rpc_threads, "Gramine does not count exitless OCALLs"),
        )
        signs = {cause.ID: text for cause, seen, text in found if seen}
        profile, faults = self.span.profile("hotspots"), values(self.sgx_runs, "faults")
        if not self.size_bytes:
            signs |= hints.fault_sign(max(faults, default=0), self.machine.epc_bytes)
        return signs | (hints.hotspot_signs(profile) if profile else {})

    def advise(self, case: AdviceContext) -> Iterator[Advice]:
        version = version_tuple(self.facts.gramine.version)
        if not self.is_forecast and self.facts.runs and not self.facts.gramine.version:
            version = newest_for(key for key, _ in self.manifest.items())  # since it ran
        return rules.apply(
            GramineAdviceContext(
                case.observations,
                case.budget,
                case.causes,
                self.facts,
                self.manifest,
                version,
                self.logged,
            )
        )

    def record_command(self, wanted: dict[str, str]) -> str:
        return next_step.fuller(self.facts, wanted)

    def about_costs(self, published: bool) -> Iterator[str]:
        calibration, facts = self.costs.calibration, self.facts
        if calibration:
            if stale := "; ".join(differences(calibration, facts.machine, facts.gramine)):
                yield f"The calibration is stale ({stale}). Run `sgxprof calibrate` again."
        elif published:
            yield (
                f"Unit costs are published ones ({self.costs.platform_name}), not this machine's. "
                "On a machine with SGX, `sgxprof calibrate` measures them in about a minute."
            )

    def settings(self) -> dict[str, Any] | None:
        return None if self.facts.manifest is None else dict(self.manifest.items())

    def remarks(self) -> Iterator[str]:
        if served := max((r.probe.workers.ocalls for r in self.span.runs if r.probe), default=0):
            yield (
                f"Exitless workers served {counted(served, 'further OCALL')}. Their cost shows as "
                "time spent waiting for them."
            )
        elif self.manifest.rpc_threads:
            yield "Exitless OCALLs are in no count. Their cost shows as time spent waiting for them."
        if self._is_excerpt:
            yield (
                "The trace is an excerpt: it lacks the start or the end of the run. It shows what "
                "the program was doing, but not how often."
            )
        size, processes, ram = self.size_bytes, self.children + 1, self.machine.ram_bytes
        is_news = not evidence.machine_was_inspected(self.facts) or (
            ram and (size or 0) > ram + (self.machine.epc_bytes or 0)
        )
        if size and is_news and not (self.manifest.edmm or self.is_forecast):
            yield from hints.fit(size, processes, self.machine)
        if self.logged("wrong_key"):
            yield "Gramine could not decrypt a file (pf_open failed): it was sealed under another key."
