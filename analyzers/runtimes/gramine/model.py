"""Reads a recording of a program that ran in Gramine, a library operating system for SGX enclaves.

`RuntimeModel` turns a recording into the observations that are priced, and says what each method is
for. This subclass adds what Gramine's manifest (its configuration), its log and its call stacks show.
An OCALL is a call out of the enclave. The probe is sgxprof's library that counts them, and a row is
one call stack with its number of samples.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from statistics import median
from typing import Any

from msgspec.structs import replace

from ....core.costs import Costs, differences
from ....core.facts import Facts, UnreadWork
from ....core.probed import FileUse
from ....core.recording import Recording
from ....core.statistics import ZERO, Estimate
from ....core.units import counted
from ....manifests import mounts
from ....manifests.keys import newest_for, version_tuple
from ....manifests.manifest import Manifest
from ...advice.context import AdviceContext
from ...causes import debug_build, edmm, emulation, first_touch, malloc_arena, teardown, transitions
from ...observations import evidence
from ...observations.observed import EnclaveFacts, Tally
from ...observations.processes import in_start_order
from ...observations.runs import values
from ...observations.samples import Samples
from ...observations.tags import Tag
from ...observations.uses import Use
from ...result import Advice, Counts, Runtime, Unjudged
from .. import next_step
from ..model import RuntimeModel
from . import hints, rules, tally, unread_threads
from .figures import FIRM, boot, generation
from .rules.context import VERBOSE_LEVELS, GramineAdviceContext
from .symbols import SYMBOLS

# The threads of Gramine's own that a process has throughout its run.
_GRAMINE_THREADS = 2
_KEYS_THAT_OPT_IN = ("sgx.enable_stats", "sgx.vtune_profile")


def _of_largest_run(bytes_by_run: Iterable[dict[int, int]]) -> list[int]:
    """Return the bytes of each process of the run with the most, in the order of their start."""
    by_pid = max(bytes_by_run, key=lambda peaks: sum(peaks.values()), default={})
    return [by_pid[pid] for pid in in_start_order(by_pid)]


class GramineModel(RuntimeModel):
    """The model of a Gramine enclave that ran on SGX. The forecasts derive from it."""

    symbols = SYMBOLS
    is_gramine = True

    def __init__(self, recording: Recording, costs: Costs, *, beyond_load: bool = False) -> None:
        super().__init__(recording, costs, beyond_load=beyond_load)
        self.manifest = Manifest(self.facts.manifest or {})

    @staticmethod
    def recognises(facts: Facts) -> bool:
        """Tell whether Gramine ran, which its log shows even if a script started it."""
        return facts.runtime == "gramine-sgx" or any(
            "starting" in run.log.messages for run in facts.runs
        )

    @property
    def name(self) -> Runtime:
        return "gramine"

    def _building_time(self, *, of_children: bool) -> Estimate | None:
        """Return the time that Gramine logged for building the first enclave, or all the others."""
        times_by_run = [run.log.load_times_s for run in self.span.runs if run.log.load_times_s]
        if not times_by_run or self.is_forecast:
            return None
        # A run that built fewer enclaves than another did less work, and is left out.
        most_enclaves = max(len(times) for times in times_by_run)
        whole_runs = [times for times in times_by_run if len(times) == most_enclaves]
        seconds = [sum(times[1:]) if of_children else times[0] for times in whole_runs]
        return Estimate(min(seconds), median(seconds), max(seconds))

    @cached_property
    def peaks(self) -> list[int]:
        """Each process's peak bytes of enclave memory, in the run that used the most."""
        return _of_largest_run(run.peak_bytes for run in self.span.runs) or self._profiled_peaks()

    @cached_property
    def needs(self) -> list[int]:
        """The same without the buffer that Gramine maps for a fork."""
        needs = _of_largest_run(run.peak_bytes | run.needed_bytes for run in self.span.runs)
        return needs or self._profiled_peaks()

    def _most_after_fork_bytes(self) -> int:
        """The most memory that a process which has forked can have needed, or 0 if none has.

        The buffer for a fork raises the LibOS's high-water mark, which then hides any lower peak.
        Only a memory profile follows every mapping, and so knows the peak without that buffer.
        """
        marks = [run.peak_bytes[pid] for run in self.span.runs for pid in run.needed_bytes]
        profile = self.recording.memory_profile()
        if marks and profile and all(process.peak for process in profile.processes):
            exact = [process.peak.total_bytes for process in profile.processes if process.peak]
            marks = exact or marks
        return max(marks, default=0)

    def _profiled_peaks(self) -> list[int]:
        """The peaks in an enclave's memory profile, for a recording without the stacks pass."""
        profile = self.recording.memory_profile()
        if not profile or not profile.enclave_bytes:
            return []
        return [
            process.momentary_peak_bytes or process.peak.total_bytes
            for process in profile.processes
            if process.peak
        ]

    @cached_property
    def commands(self) -> list[str]:
        """The name of each process's command, in the order of their start."""
        run = max(self.span.runs, key=lambda run: len(run.commands), default=None)
        if not run or not run.commands:
            return []
        pids = in_start_order(block.pid for block in run.log.counters)
        return [run.commands.get(pid, "") for pid in pids]

    @property
    def size_bytes(self) -> int | None:
        """The enclave's size. The log overrules a manifest that may not be the one that ran."""
        manifest = self.manifest
        logged = next(filter(None, (run.log.enclave_bytes for run in self.span.runs)), None)
        if self.facts.manifest is None or (logged and not evidence.manifest_has_run(self.facts)):
            return logged or self.facts.enclave_bytes
        # Gramine's default size applies to a whole manifest, but not to an excerpt without the key.
        is_whole = manifest.find("libos.entrypoint") is not None
        if is_whole and manifest.find("sgx.enclave_size") is None:
            return manifest.enclave_bytes
        return manifest.size("sgx.enclave_size")

    @cached_property
    def enclave(self) -> EnclaveFacts:
        # A time without a CPU time may be the program's own figure, which leaves the start out.
        has_bare_time = any(run.wall_s and not run.cpu_s for run in self.sgx_runs)
        return EnclaveFacts(
            size_bytes=self.size_bytes,
            peaks=self.peaks,
            needs=self.needs,
            most_after_fork_bytes=self._most_after_fork_bytes(),
            commands=self.commands,
            edmm=self.manifest.edmm,
            preheated=self.manifest.get("sgx.preheat_enclave", False),
            logs=self.manifest.log_level in VERBOSE_LEVELS,
            exitless_workers=self.manifest.rpc_threads,
            building=self._building_time(of_children=False),
            building_children=self._building_time(of_children=True),
            may_be_untimed=has_bare_time and not evidence.runs_were_watched(self.facts),
        )

    @property
    def counts_hardware_inside(self) -> bool:
        """Either of two settings makes a debug enclave opt in to the CPU's counters."""
        opts_in = any(self.manifest.get(key, False) for key in _KEYS_THAT_OPT_IN)
        return opts_in and self.manifest.get("sgx.debug", False)

    @cached_property
    def time_rows(self) -> list[Samples]:
        rows = self.span.rows("time", self.symbols)
        if self.enclave.preheated:
            # The loop that touches every page may show only as Gramine's main function.
            for row in rows:
                if row.innermost_is(Tag.PAL_MAIN):
                    row.tags |= Tag.PREHEATING | Tag.ZEROING
        return rows

    @cached_property
    def _sampled_call_rows(self) -> list[Samples]:
        """The stacks of all the OCALLs of the sampled build, which may be a debug build."""
        return self.span.rows("calls", self.symbols)

    @cached_property
    def call_rows(self) -> list[Samples]:
        """The stacks of the OCALLs that the timed build makes too."""
        if self.facts.gramine.build != "release":
            return self._sampled_call_rows
        return [row for row in self._sampled_call_rows if not row.has(Tag.DEBUG_ONLY)]

    @cached_property
    def tally(self) -> Tally:
        """The numbers of OCALLs, traps and processes, by the probe if it counted them."""
        probed_runs = [run for run in self.enclave_runs if run.probe]
        sampled_run = self.span.run_of("calls")
        # On the emulator, the run with the stacks is the one that had the platform's clock.
        if sampled_run and sampled_run.probe and (self.is_forecast or not probed_runs):
            probed_runs = [sampled_run]
        if probed_runs:
            counts = tally.from_probe(probed_runs, sampled_run, self.trap_rows or self.time_rows)
            if self.facts.gramine.build == "release":
                return tally.without_debug_ocalls(counts)
            return counts
        counts = tally.without_probe(self.span, self.time_rows, self._sampled_call_rows)
        if self._is_excerpt and counts.source == "application":
            # A piece of a trace gives no totals. It can show only that the program forks.
            has_forked = (counts.processes or 0) > 1
            return Tally(processes=counts.processes if has_forked else None)
        syscalls = next((run.syscalls for run in self.span.runs if run.syscalls), None)
        # The system calls of exitless workers are no exits from the enclave.
        if self._unread and self._unread.is_much and syscalls and not self.manifest.rpc_threads:
            return unread_threads.with_ocalls_from_host(counts, syscalls)
        return counts

    @property
    def _unread(self) -> UnreadWork | None:
        return next((run.unread for run in self.span.runs if run.unread), None)

    def counts(self) -> Counts:
        if not self._unread:
            return super().counts()
        bound = unread_threads.lower_bound(
            self._unread, self.tally, command=self.record_command({})
        )
        return replace(super().counts(), lower_bound=bound)

    @cached_property
    def _is_excerpt(self) -> bool:
        """Whether the log is only a piece of Gramine's trace of the program's system calls."""
        if evidence.runs_were_watched(self.facts):
            return False
        return any(hints.is_excerpt(run.log) for run in self.span.runs)

    @property
    def threads(self) -> int | None:
        """The application's threads, as the user stated them or else the most that one enclave had."""
        if self.facts.threads:
            return self.facts.threads
        host_threads = max(values(self.span.runs, "threads"), default=0)
        enclave_threads = host_threads - self.manifest.rpc_threads
        if enclave_threads <= 0:
            return None
        return max(round(enclave_threads) - _GRAMINE_THREADS, 1)

    @property
    def children(self) -> int:
        if self.span.in_load and self.tally.source == "runtime":
            # A server's workers are in the tally even if they were forked before the load began.
            enclaves_built = max(len(run.log.load_times_s) for run in self.span.runs)
            return max(enclaves_built - 1, 0)
        return super().children

    def _ocalls_in_start_and_forks(self) -> Estimate:
        """Return the OCALLs that the calibrated costs of a start and of a fork already contain."""
        if "start" not in self.costs or self.time_rows or self.tally.source == "application":
            return ZERO
        gramine = self.facts.gramine
        if self.costs.calibration and not gramine.version:
            gramine = self.costs.calibration.gramine
        start = ZERO if self.span.in_load else boot("start", gramine).ocalls
        return FIRM * (start + generation(gramine).empty_fork * self.children)

    def _log_lines_to_price(self) -> int:
        has_time = self.is_forecast or any(run.wall_s for run in self.sgx_runs)
        if not has_time and (self._is_excerpt or self.tally.source is None):
            # With no time and no count to set beside them, a few lines would seem the main cause.
            return 0
        return self.logged("warning", "debug", "trace")

    def uses(self) -> Sequence[Use]:
        """Return the OCALLs to price, unless their stacks let each cause claim its own."""
        if self.call_rows:
            return []
        uses = []
        debug = Estimate.exact(sum(self.tally.by_kind[kind] for kind in self.debug_kinds))
        if debug.value:
            account = debug_build.DEBUG_OCALLS
            uses.append(Use(account=account, cost="ocall", count=debug, noun="debug-only OCALL"))
        if lines := self._log_lines_to_price():
            # A long line takes two OCALLs.
            count = Estimate(lines, lines, 2 * lines)
            uses.append(
                Use(account=debug_build.LOGGING, cost="ocall", count=count, noun="log line")
            )
        uses.extend(self.ocalls_without_stacks(debug + self._ocalls_in_start_and_forks()))
        return uses

    def hashed_bytes(self, use: FileUse) -> int | None:
        """Return how many bytes of a file Gramine hashed, or None if that is unknown.

        Since 1.8 a trusted file is read in order to be hashed. Before that it was mapped.
        """
        # Words in brackets stand for a socket or a pipe, and a trusted file cannot be written.
        if use.path.startswith("[") or use.written_bytes:
            return 0
        if version_tuple(self.facts.gramine.version) < (1, 8) or not self.call_rows:
            return None
        uris = self.manifest.get("sgx.allowed_files", list[str]())
        allowed = [uri.removeprefix("file:") for uri in uris if isinstance(uri, str)]
        unhashed = (*allowed, *mounts.encrypted_paths(self.manifest))
        path = PurePosixPath(use.path)
        if use.path in self._hashed_paths or not any(map(path.is_relative_to, unhashed)):
            return use.read_bytes
        return 0

    @cached_property
    def _hashed_paths(self) -> set[str]:
        """The files that the stacks show being hashed, whatever the manifest says of them."""
        tags = Tag.FIRST_HASHING | Tag.TRUSTED_READ
        return {row.stack.file for row in self.call_rows if row.has(tags)}

    @property
    def _lacks_only_teardown(self) -> bool:
        """Whether the probe saw whole runs but not their ends, as that of earlier releases did."""
        whole_runs = [run for run in self.sgx_runs if run.probe and not run.stopped]
        if self.span.in_load or not whole_runs:
            return False
        return not any(run.teardown for run in whole_runs)

    def verdicts(self) -> Mapping[str, Unjudged | None]:
        """Return the causes that cannot be sized although they have a count."""
        bound = self.counts().lower_bound
        if bound and bound.is_far_off:
            return unread_threads.unjudged(bound)
        if self._lacks_only_teardown:
            command = next_step.again(self.facts, {})
            return {teardown.ID: Unjudged(id=teardown.ID, command=command)}
        if self.tally.source != "application":
            return {}
        # From a trace of the application's calls, its OCALLs can only be guessed.
        command = self.record_command({})
        hint = self.signs().get(transitions.ID)
        return {transitions.ID: Unjudged(id=transitions.ID, command=command, hint=hint)}

    def signs(self) -> Mapping[str, str]:
        """Return, by a cause's id, what the log, the manifest or a profile hints about it."""
        signs = {}
        if self.logged("trace", "debug"):
            signs[debug_build.ID] = "the log has debug or trace lines"
        if self.enclave.preheated:
            signs[first_touch.ID] = "the manifest preheats the whole enclave"
        if self.manifest.edmm:
            signs[edmm.ID] = "the manifest sets sgx.edmm_enable"
        if self.logged("raw_syscall", "raw_syscall_direct"):
            signs[emulation.ID] = (
                "Gramine warned of a raw SYSCALL, which it does once however many there are"
            )
        if self.logged("arena_refused"):
            signs[malloc_arena.ID] = "the trace has mmaps of 128 MiB"
        if self.manifest.rpc_threads:
            signs[transitions.ID] = "Gramine does not count exitless OCALLs"
        elif self.logged("no_tsc"):
            signs[transitions.ID] = "without a usable TSC, each time query is an OCALL"
        if not self.size_bytes:
            most_faults = max(values(self.sgx_runs, "faults"), default=0)
            signs |= hints.fault_sign(most_faults, self.machine.epc_bytes)
        if profile := self.span.profile("hotspots"):
            signs |= hints.hotspot_signs(profile)
        return signs

    def advise(self, context: AdviceContext) -> Iterator[Advice]:
        version = version_tuple(self.facts.gramine.version)
        if not self.is_forecast and self.facts.runs and not self.facts.gramine.version:
            # The manifest has run, so the version is one that accepts all of its keys.
            version = newest_for(key for key, _ in self.manifest.items())
        return rules.apply(
            GramineAdviceContext(
                observations=context.observations,
                budget=context.budget,
                causes=context.causes,
                facts=self.facts,
                manifest=self.manifest,
                version=version,
                logged=self.logged,
                memory=self.memory,
            )
        )

    def record_command(self, wanted: dict[str, str]) -> str:
        return next_step.fuller(self.facts, wanted)

    def about_costs(self, published: bool) -> Iterator[str]:
        """Yield a warning if the unit costs were not measured on this machine as it is now."""
        calibration = self.costs.calibration
        facts = self.facts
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

    def _remark_on_size(self) -> Iterator[str]:
        """Say whether the enclave fits the machine, if it does not or if nobody has looked."""
        size_bytes = self.size_bytes
        if not size_bytes or self.manifest.edmm or self.is_forecast:
            return
        machine = self.machine
        is_too_large = machine.ram_bytes and size_bytes > machine.ram_bytes + (
            machine.epc_bytes or 0
        )
        if is_too_large or not evidence.machine_was_inspected(self.facts):
            yield from hints.fit(size_bytes, self.children + 1, machine)

    def remarks(self) -> Iterator[str]:
        """Yield the warnings that are particular to Gramine."""
        # An exitless OCALL is served by a worker thread on the host, while its caller stays inside.
        probes = [run.probe for run in self.span.runs if run.probe]
        if served := max((probe.workers.ocalls for probe in probes), default=0):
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
        yield from self._remark_on_size()
        if self.logged("wrong_key"):
            yield "Gramine could not decrypt a file (pf_open failed): it was sealed under another key."
