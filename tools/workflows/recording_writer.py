"""Writes a recording as `record` makes its runs, and tells the user what goes into it.

A recording is a folder. It is saved after every run, so whatever ends sgxprof, the runs that had
finished can still be explained. A *pass* is one way of running the program, and can have many runs.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ...analyzers.observations import busy
from ...analyzers.runtimes.gramine.forecast import template
from ...collectors.host import machine, ssbd
from ...collectors.imports import safe_text
from ...collectors.running.execution import RunResult
from ...collectors.running.passes import Plan
from ...core import fingerprints, storage, validation
from ...core.errors import RunError, remedy_for
from ...core.facts import FORMAT, Facts, Run, Skipped, Source
from ...core.notes import Note
from ...core.recording import Recording, claim_folder
from ...core.secrets import public_command
from ...core.trace import Trace
from ...core.units import printable
from . import calibrations
from .progress import say
from .recorded_options import public_options
from .run_checks import NO_SPACE

_LONGEST_LABEL = 40  # in characters, of the program's name as part of a file's name
_SHOWN_LINES = 6  # from the end of a failed run's output


class RecordingWriter:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.has_said_busy = False
        options = plan.options
        facts = Facts(
            format=FORMAT,
            created=storage.timestamp(),
            runtime=plan.target.runtime,
            window="load" if options.serving else "whole",
            command=public_command(plan.target.command, keep_arguments=options.keep_arguments),
            options=public_options(options),
            machine=machine.describe(options.epc_bytes),
            emulated=options.emulate,
            forecast=options.emulate,
            always_ssbd=ssbd.is_disabled_already(),
            skipped=list(plan.skipped),
            expected_status=options.expected_status,
            is_unfinished=True,
        )
        self.recording = Recording(facts)
        self._describe_target()

    def go_on_with(self, earlier: Recording) -> None:
        """Has further runs added to an unfinished recording of the same command."""
        earlier.facts.skipped = list(self._plan.skipped)
        self.recording = earlier

    def _describe_target(self) -> None:
        plan, facts = self._plan, self.recording.facts
        facts.runtime = plan.target.runtime
        facts.native_command = public_command(
            plan.native, keep_arguments=plan.options.keep_arguments
        )
        facts.manifest = plan.assumed_manifest[1] if plan.assumed_manifest else None
        plan.target.describe(facts)
        facts.calibration = calibrations.for_recording(facts)

    def begin(self, first: RunResult, *, output: Path | None) -> Path:
        """Makes the folder, once the first run has shown that there is something to record."""
        plan, facts, run = self._plan, self.recording.facts, first.run
        self._describe_target()  # The first run may have shown another runtime than was thought.
        fingerprints.add_to_facts(facts, "command", plan.target.command, stored=facts.command)
        facts.enclave_bytes = first.enclave_bytes
        # Whether a host program needs SGX shows only when it runs.
        has_hardware_enclave = any(each.created and not each.simulated for each in run.enclaves)
        if facts.forecast:
            self.recording.warn(Note(kind="emulator"))
        elif (plan.target.needs_sgx or has_hardware_enclave) and not facts.machine.sgx_device:
            facts.emulated = True
            self.recording.warn(Note(kind="emulated_hardware"))
        self.recording.path = self.recording.path or claim_folder(output, plan.target.label)
        if plan.target.sealed and plan.options.scratch_mounts:
            self.recording.warn(
                "All but the program's own enclave ran with empty sealed mounts, so they may have "
                "done other work than the timed runs."
            )
        if run.stopped == "timeout":
            say("The program had not finished in time, and was stopped.")
        return self.recording.path

    def add_run(self, result: RunResult) -> None:
        """Saves a run with its stacks and timeline. If that fails, it raises and adds nothing."""
        run, recording, facts = result.run, self.recording, self.recording.facts
        earlier_runs = recording.runs_of(run.pass_name)
        earlier = dict(facts.profiles), facts.trace, facts.memory
        index = len(facts.runs)
        if run.probe and earlier_runs:
            run.probe = run.probe.condensed()
        for name in validation.drop_impossible_figures(run):
            self.warn(f"A run of {run.pass_name} had an impossible {name}, which is left out.")
        facts.runs.append(run)
        if self._plan.offered[run.pass_name].is_timed:
            self.say_if_busy([*earlier_runs, run])
        for warning in result.warnings:
            self.warn(warning)
        try:
            self._add_evidence(result, run_index=index)
            recording.save()  # This comes last, so that it never lists a file that is not there.
        except OSError as error:
            facts.runs.pop()
            facts.profiles, facts.trace, facts.memory = earlier
            facts.timelines = [other for other in facts.timelines if other != index]
            raise RunError(
                reason=f"its results could not be saved ({error.strerror})",
                remedy=remedy_for(error, otherwise=NO_SPACE),
            ) from None
        self.add_tool_output(result, stem=f"{run.pass_name}-{len(earlier_runs) + 1}")

    def _add_evidence(self, result: RunResult, *, run_index: int) -> None:
        pass_ = self._plan.offered[result.run.pass_name]
        for kind, profile in result.profiles.items():
            name = pass_.name if pass_.gives == (kind,) else f"{pass_.name}-{kind}"
            self.recording.add_profile(name, profile, Source(kind=kind, run=run_index))
        if result.timeline:
            self.recording.add_timeline(result.timeline, run_index)
        if result.memory:
            self.recording.add_memory_profile(result.memory, run_index)
        if result.trace:
            self.recording.add_trace(result.trace, run_index)
        if (result.trace or result.memory) and (trace := self.recording.trace()):
            self._write_manifest_template(trace)

    def _write_manifest_template(self, trace: Trace) -> None:
        """The trace of a native run shows the files that a Gramine manifest would have to list."""
        folder, facts, target = self.recording.path, self.recording.facts, self._plan.target
        assert folder
        program = shutil.which(target.command[0]) or target.command[0]
        program = os.path.abspath(program)  # noqa: PTH100  A symbolic link must stay one.
        # With a manifest, the memory profile has that manifest's stacks and not the template's.
        memory = None if facts.manifest else self.recording.memory_profile()
        text = template.render(
            trace,
            program,
            facts.command,
            self._plan.options.serving is not None,
            native_memory=memory,
        )
        name = printable(f"{target.label[:_LONGEST_LABEL]}.manifest.template")
        storage.write_whole(folder / name, text.encode())
        facts.template = name

    def add_tool_output(self, result: RunResult, *, stem: str) -> None:
        """Saves the safe lines of the tools' own text. A recording can be explained without them."""
        texts = dict(result.raw)
        if result.in_enclave and self._plan.target.keeps_log:
            texts.setdefault("log", result.log_text)
        try:
            for name, text in texts.items():
                self.recording.add_raw(f"{stem}.{name}", safe_text.keep(text))
        except OSError as error:
            self.warn(f"Some of the tools' output could not be saved in raw/ ({error.strerror}).")

    def skip(self, skip: Skipped, *, last_output: str = "") -> None:
        """Notes that a pass, or a repeat of one, is left out. Its last output is only shown."""
        if self.recording.runs_of(skip.pass_name):
            self.warn(f"A repeat of {skip.pass_name} is left out: {skip.reason}. {skip.remedy}")
        else:
            self.recording.facts.skipped.append(skip)
            say(f"Without {skip.pass_name}: {skip.reason}. {skip.remedy}")
        lines = [line for line in last_output.splitlines() if line.strip()]
        if lines:
            quoted = [f"  | {line}" for line in lines[-_SHOWN_LINES:]]
            say("  Its last words, which are not stored:", *quoted)

    def warn(self, text: Note | str) -> None:
        """Stores a warning, and shows it unless it has been shown."""
        if text not in self.recording.facts.warnings:
            say(f"Note: {text}")
        self.recording.warn(text)

    def say_if_busy(self, runs: list[Run]) -> None:
        """Tells the user, once, that other programs on the machine slowed these runs."""
        if not self.has_said_busy and (text := busy.warning(runs)):
            self.has_said_busy = True
            say(text)
