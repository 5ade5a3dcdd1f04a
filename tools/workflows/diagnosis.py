"""Runs copies of a Gramine program that failed, with Gramine's log on, to find what was refused.

A copy has a changed manifest, is signed with a throwaway key, and writes to throwaway files. Its
runs need the data guard's leave like any others. Only the one that shows what filled the
enclave goes into the recording.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from ...analyzers.observations import outcome
from ...collectors.host import free_memory
from ...collectors.running.execution import Job, RunResult
from ...collectors.running.lines import lines_between
from ...collectors.running.passes import Pass, Plan, RunContext
from ...collectors.runtimes.gramine import mends, refused_calls
from ...collectors.runtimes.gramine.command import GramineCommand, command_of
from ...collectors.runtimes.gramine.mends import SIZE
from ...collectors.runtimes.gramine.probe_passes import MEMORY
from ...collectors.runtimes.gramine.throwaway_files import ThrowawayFiles
from ...core.errors import RunError, SgxprofError
from ...core.facts import Diagnosis
from ...core.units import GIB, MIB
from ...manifests.keys import version_tuple
from ...manifests.manifest import as_lines
from . import memory_search, mend_search
from .engine.parameters import Parameters
from .engine.runner import Runner
from .memory_search import MemoryTrial
from .mend_search import MemoryFinding, MendTrial
from .progress import step

# A copy's log file is always put into sgxprof's temporary folder, whatever its name here.
_LOGGING = {"loader.log_level": "trace", "loader.log_file": "log"}
# The log slows a run. One that takes this many times as long, and so much more, is taken to hang.
_SLOWDOWN = 10
_SPARE_S = 30
# The runs with mends get this long together. Without them, the cause is only called probable.
_TRIALS_S = 60
# The search for the smallest cure of a lack of memory gets this much more.
_SIZING_S = 120
_FIRST_GRAMINE_WITH_MOCKS = (1, 8)
_READ_BYTES = 64 * MIB  # from the end of a log
# A program that fails at one start in four then fails once with a chance of nine in ten.
_MOST_STARTS = 8
# A copy is stopped before it leaves the host less memory than this.
_HOST_RESERVE_BYTES = GIB
# A program that grows in small steps is followed to this many times its enclave, or to that size.
_LEAK_FACTOR = 16
_MIN_LEAK_BYTES = 2 * GIB

_Trial = TypeVar("_Trial", MendTrial, MemoryTrial)


def host_killed_it(*, in_enclave: bool) -> Diagnosis:
    """Describes a run that Linux ended for memory. A copy could bring the host down once more."""
    remedy = "Give the machine or the container more RAM."
    if in_enclave:
        remedy = (
            f"A larger enclave would not help. {remedy} Or run fewer or smaller enclaves: each "
            "process has one of the full size, unless it uses EDMM."
        )
    return Diagnosis(
        cause="the host ran out of memory, and Linux killed the program",
        remedy=f"{remedy} The program was not run again.",
        shortage="host",
    )


@dataclass(frozen=True)
class Findings:
    diagnosis: Diagnosis | None
    # The run of a copy that shows what filled the enclave, if the program failed for memory.
    post_mortem: RunResult | None = None


def find_cause(
    plan: Plan, runner: Runner, *, expected: outcome.Expectation, run_s: float
) -> Findings:
    """Finds why the program failed in a run of `run_s` seconds, if it is one of Gramine's."""
    if not isinstance(plan.target, GramineCommand):
        return Findings(None)
    if plan.options.once:
        return Findings(Diagnosis(remedy="Without --once, sgxprof finds out what Gramine refused."))
    copies = _Copies(plan, runner, expected)
    try:
        unmended = copies.run([], timeout_s=_SPARE_S + _SLOWDOWN * run_s)
    except RunError as error:
        remedy = f"No copy was run to see what Gramine refused: {error.reason}. {error.remedy}"
        return Findings(Diagnosis(remedy=remedy))
    search = _Search(copies, run_s=run_s)
    if unmended.worked:
        unmended = search.unlucky_start() or unmended
    diagnosis = mend_search.diagnose(unmended, search.try_mends, search.refine)
    return Findings(diagnosis, search.post_mortem)


class _Search:
    """Runs the copies that the searches ask for, while there is time."""

    def __init__(self, copies: _Copies, *, run_s: float) -> None:
        self._copies = copies
        self._run_s = run_s
        self._deadline = time.monotonic() + _TRIALS_S
        self.post_mortem: RunResult | None = None

    def _in_time(self, run: Callable[[float], _Trial], *, is_mended: bool) -> _Trial | None:
        left_s = self._deadline - time.monotonic()
        if left_s <= self._run_s or (is_mended and not self._copies.may_be_mended):
            return None
        try:
            trial = run(left_s)
        except (SgxprofError, OSError):  # The signer refused the mend, or its file is gone.
            return None
        # A copy that was cut off might yet have worked, so it shows nothing.
        return trial if trial.worked or time.monotonic() < self._deadline else None

    def try_mends(self, suspects: Sequence[mends.Suspect]) -> MendTrial | None:
        return self._in_time(
            lambda left_s: self._copies.run(suspects, timeout_s=left_s), is_mended=bool(suspects)
        )

    def _try_keys(
        self, others: Sequence[mends.Suspect], keys: Mapping[str, Any]
    ) -> MemoryTrial | None:
        def run(left_s: float) -> MemoryTrial:
            result, worked = self._copies.run_for_memory(others, keys, timeout_s=left_s)
            if result.memory and not keys and not worked:
                self.post_mortem = result
            return MemoryTrial(worked=worked, profile=result.memory)

        return self._in_time(run, is_mended=bool(others or keys))

    def unlucky_start(self) -> MendTrial | None:
        """Starts a program that only just fits again and again, until it is refused memory."""
        if not self._copies.can_read_memory:
            return None
        trial = self._try_keys([], {})
        self.post_mortem = None
        if not trial or not trial.profile:
            return None
        if trial.worked and memory_search.has_room(trial, self._copies.manifest):
            return None
        for _ in range(_MOST_STARTS):
            start = self.try_mends([])
            if not start:
                return None
            if not start.worked:
                is_short = any(
                    each.shortage and not each.is_usually_harmless for each in start.suspects
                )
                return start if is_short else None
        return None

    def refine(self, finding: MemoryFinding) -> mends.Suspect:
        # However long the program runs, there is time to record its memory once.
        self._deadline = time.monotonic() + max(_SIZING_S, _SPARE_S + _SLOWDOWN * self._run_s)
        manifest = self._copies.manifest
        try_keys = functools.partial(self._try_keys, finding.others)
        search = memory_search.MemorySearch(finding.suspect, manifest, try_keys)
        self._deadline = min(self._deadline, time.monotonic() + _SIZING_S)
        if finding.is_confirmed:
            return search.smallest_cure()
        filled = manifest.changed(finding.outgrown.set if finding.outgrown else {})
        return search.without_cure(filled_bytes=filled.enclave_bytes)


class _Copies:
    def __init__(self, plan: Plan, runner: Runner, expected: outcome.Expectation) -> None:
        command = replace(command_of(plan), direct_runs_copies=True)
        # A mended copy gets further than the user's run did, and may then call other programs.
        self.may_be_mended = plan.may_repeat_effects
        version = command.install.version
        has_mocks = bool(version and version_tuple(version) >= _FIRST_GRAMINE_WITH_MOCKS)
        if has_mocks and not self.may_be_mended:
            command = replace(command, manifest=mends.without_connections(command.manifest))
            self.may_be_mended = True
        self.manifest = command.manifest
        self._plan = replace(plan, target=command)
        self._runner = runner
        self._expected = expected
        self._log: Path | None = None
        self._pass = Pass(name="diagnosis", purpose="what Gramine refused", job=self._job)

        free_bytes = free_memory.available_bytes()
        self._reserve_bytes = min(_HOST_RESERVE_BYTES, free_bytes // 2)
        piecemeal_bytes = max(_LEAK_FACTOR * self.manifest.enclave_bytes, _MIN_LEAK_BYTES)
        self._limits = mends.SizeLimits(
            free_bytes=free_bytes - self._reserve_bytes,
            # What has run to its end without an enclave has a bound.
            piecemeal_bytes=None if expected.native_status == 0 else piecemeal_bytes,
            has_edmm=self.manifest.edmm,
            has_enclave=command.needs_sgx,
            sizes_java_heap=command.needs_sgx
            and not mends.has_java_heap_flag(self.manifest, command.arguments),
        )

    @property
    def can_read_memory(self) -> bool:
        memory = self._plan.offered.get(MEMORY.name)
        return memory is not None and not memory.selection.obstacle(self._plan)

    def _job(self, context: RunContext) -> Job:
        job = context.plan.target.job(context, [])
        self._log = job.log_file
        job.keeps_last_output = True
        return job

    def _is_host_short(self) -> bool:
        return free_memory.available_bytes() < self._reserve_bytes

    def _run(
        self, pass_: Pass, keys: Mapping[str, Any], *, title: str, timeout_s: float
    ) -> tuple[RunResult, bool]:
        """Returns a copy's run, and whether it worked. Raises a RunError if no copy may run."""
        options = self._plan.options
        timeout_s = min(timeout_s, options.deadline - time.monotonic())
        if timeout_s <= 0:
            raise RunError(reason="the time was up", remedy="Raise --budget.")
        plan = Parameters(manifest_keys=keys).applied_to(self._plan)
        # A mend can add a mount, so it is the mended manifest that must be safe to run.
        if danger := plan.target.danger(plan, pass_):
            reason, remedy = danger
            raise RunError(reason=reason, remedy=remedy)

        def job(context: RunContext) -> Job:
            return replace(pass_.job(context), must_stop=self._is_host_short)

        with step(title):
            result = self._runner.run_pass(
                plan,
                replace(pass_, job=job, subject="copy"),
                timeout_s=min(timeout_s, options.timeout_s or timeout_s),
            )
        run = result.run
        if run.stopped == "interrupted":
            raise KeyboardInterrupt
        if run.stopped == "killed":
            raise RunError(reason="the host was running out of memory", remedy="Free some.")
        return result, not (run.stopped or result.problem or outcome.of_run(run, self._expected))

    def run(self, mended: Sequence[mends.Suspect], *, timeout_s: float) -> MendTrial:
        """Runs a copy with Gramine's log on."""
        keys = mends.changes(self.manifest, mended) | _LOGGING
        title = "Trying a mend in a copy" if mended else "Running a copy with Gramine's log on"
        result, worked = self._run(self._pass, keys, title=title, timeout_s=timeout_s)
        run, manifest = result.run, self.manifest.changed(keys)
        calls = self._take_refused_calls(start_folder=manifest.get("fs.start_dir", "/"))
        calls = refused_calls.in_output(result.last_output) + calls
        tried_to_connect = any(call.kind == "connection" for call in calls)
        return MendTrial(
            worked=worked,
            ending=(run.stopped, run.status, run.server_failure, tried_to_connect),
            suspects=mends.suspects(
                calls,
                manifest,
                limits=self._limits,
                copies_root=str(ThrowawayFiles.root_in(self._runner.workspace.folder)),
            ),
        )

    def run_for_memory(
        self, mended: Sequence[mends.Suspect], keys: Mapping[str, Any], *, timeout_s: float
    ) -> tuple[RunResult, bool]:
        """Runs a copy with these further keys, and records its memory where that can be done."""
        size_bytes = self.manifest.changed(keys).enclave_bytes
        if SIZE in keys and size_bytes > self._limits.free_bytes and not self.manifest.edmm:
            raise RunError(reason="the enclave would not fit the host", remedy="Free some memory.")
        return self._run(
            self._plan.offered[MEMORY.name] if self.can_read_memory else self._pass,
            mends.changes(self.manifest, mended) | dict(keys),
            title=f"Trying {', '.join(as_lines(keys))}" if keys else "Recording a copy's memory",
            timeout_s=timeout_s,
        )

    def _take_refused_calls(self, *, start_folder: str) -> list[refused_calls.RefusedCall]:
        """Reads the latest run's log and deletes it, since it holds the program's data."""
        if not self._log or not self._log.exists():
            return []
        size_bytes = self._log.stat().st_size
        lines = lines_between(self._log, max(size_bytes - _READ_BYTES, 0), size_bytes)
        calls = refused_calls.read(lines, start_folder=start_folder)
        self._log.unlink()
        return calls
