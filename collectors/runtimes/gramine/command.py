"""A `gramine-sgx` or `gramine-direct` command line, and the jobs that run it or a copy of it.

A copy is the same program under a changed manifest, which sgxprof signs with a throwaway key. It has
other seal keys than the user's enclave, and would take the user's sealed files for corrupt. So every
job of a copy is made here, and is confined to throwaway copies of the files that it may write.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ....core.delays import Delay
from ....core.errors import RunError, SgxprofError, UsageError
from ....core.facts import Facts
from ....manifests import mounts
from ....manifests.install import BUILD_GUIDE, Install
from ....manifests.keys import version_tuple
from ....manifests.manifest import Manifest
from ...host.enclaves import EnclaveDetector
from ...host.epc import Reclaimer
from ...running.command_line import only_wraps, require_program
from ...running.confinement import Confinement, landlock_version
from ...running.execution import Instrument, Job, Prepare, RunResult
from ...running.options import Options
from ...running.passes import Launcher, Pass, Plan, Problem, RunContext
from . import emulator, languages
from .copies import Copy, RealPaths, WrittenCopies
from .fault_counter import FaultCounter
from .layout import Layout
from .probing.effects import EffectsBesideTheEnclave
from .probing.instrument import GramineProbe
from .probing.memory import OTHER_LAYOUT, limit_problem
from .scripts import GramineScript, ScriptsVariables, ScriptWatcher
from .throwaway_files import ThrowawayFiles

_ENDINGS = {"gramine-sgx": ".manifest.sgx", "gramine-direct": ".manifest"}
_FIRST_DIRECT_THAT_CHECKS_FILES = (1, 8)
_SIGTERM = "sys.enable_sigterm_injection"


@dataclass(frozen=True, kw_only=True)
class GramineCommand(Launcher):
    install: Install  # the installation of Gramine that the command runs
    app: str  # the manifest's path without its ending
    manifest: Manifest
    arguments: list[str] = field(default_factory=list)
    script: GramineScript | None = None  # is set if `command` is a script that starts Gramine
    # `configured` sets the next three. The first is a debug build of the same version, if any.
    debug: Install | None = None
    # The offsets that the probe needs in this build's structures, or else why they are not known.
    layout: Layout | str = "it runs no enclave"
    # The offsets of the build in --debug-gramine. They are set only if `layout` is not known.
    debug_layout: Layout | None = None
    files: ThrowawayFiles | None = None
    # A gramine-direct command has changed files in its first run, so later runs must be of copies.
    direct_runs_copies: bool = False
    # The commands that are derived from this one share it, so that no manifest is signed twice.
    copies: WrittenCopies = field(default_factory=WrittenCopies)

    @classmethod
    def recognise(cls, command: list[str]) -> GramineCommand | None:
        names = [Path(word).name for word in command]
        position = next((index for index, name in enumerate(names) if name in _ENDINGS), None)
        if position is None:
            return None
        if position:
            require_program(command[0])
        runtime, ending = names[position], _ENDINGS[names[position]]
        # After a program that we do not know, the word may be an argument like any other.
        manifest = "".join(command[position + 1 : position + 2]) + ending
        if not (only_wraps(command[:position]) or os.path.isfile(manifest)):  # noqa: PTH113  any length
            return None
        wrapper, launcher, rest = command[:position], command[position], command[position + 1 :]
        if not rest:
            raise UsageError(f"Name the application after {launcher}: {launcher} APP ARGS")
        if "sudo" in names[:position]:
            raise UsageError("Put sudo in front of sgxprof, which cannot watch another user's run.")
        search = next((word[5:] for word in reversed(wrapper) if word.startswith("PATH=")), None)
        install = Install.on_path(launcher, search)
        if not install:
            raise SgxprofError(
                f"{launcher} is not installed, or is not Gramine's launcher. Install Gramine and "
                "put it on PATH. Without it, `sgxprof record -- PROGRAM` gives a forecast."
            )
        path = Path(rest[0] + ending)
        if not path.exists():
            maker = "gramine-sgx-sign" if runtime == "gramine-sgx" else "gramine-manifest"
            raise SgxprofError(
                f"There is no manifest {path}. Run from the manifest's folder, and name it without "
                f"its {ending} ending; {maker} makes that file."
            )
        return cls(
            command,
            runtime,
            wrapper,
            install=install,
            app=rest[0],
            arguments=rest[1:],
            manifest=Manifest.load(path),
        )

    @classmethod
    def behind_script(cls, command: list[str]) -> GramineCommand | str | None:
        """Recognises a script that starts Gramine. A text says why one cannot be followed."""
        script = GramineScript.follow(command)
        if not isinstance(script, GramineScript):
            return script
        try:
            direct = cls.recognise(script.direct_command)
        except SgxprofError:
            direct = None
        if not direct:
            return "its Gramine or its manifest cannot be read before it runs"
        return script.problem_with(direct.manifest) or replace(
            direct, command=command, script=script
        )

    @property
    def label(self) -> str:
        return Path(self.app).name

    @property
    def needs_sgx(self) -> bool:
        return self.runtime == "gramine-sgx"

    @property
    def sealed(self) -> list[str]:
        return mounts.sealed_paths(self.manifest)

    @property
    def writable(self) -> list[str]:
        return mounts.writable_paths(self.manifest)

    @property
    def failure_hint(self) -> str:
        silent = 'loader.log_level = "none" hides whether it ever started.'
        return silent if self.manifest.log_level == "none" else ""

    def describe(self, facts: Facts) -> None:
        facts.gramine = self.install.summary
        self.manifest.store_in(facts)

    def configured(self, options: Options) -> GramineCommand:
        own = self.install
        layout = Layout.of(own) if self.needs_sgx else self.layout
        files = ThrowawayFiles(self.manifest, install=own, limit_bytes=options.copy_limit_bytes)
        if not options.debug_gramine:
            debug_build = own if own.build == "debug" else None
            return replace(self, debug=debug_build, layout=layout, files=files)
        debug = Install.debug_at(options.debug_gramine)
        # A build from between two releases, such as "1.9post~UNRELEASED", goes with the earlier.
        is_known = own.version and debug.version
        if is_known and version_tuple(own.version) != version_tuple(debug.version):
            raise SgxprofError(
                f"--debug-gramine is Gramine {debug.version}, but the command runs {own.version}, "
                f"so their counts would not be comparable. Build {own.version} with "
                f"--buildtype=debugoptimized: {BUILD_GUIDE}"
            )
        return replace(self, debug=debug, layout=layout, files=files)._with_debug_layout()

    def _with_debug_layout(self) -> GramineCommand:
        """Lets the build in --debug-gramine stand in for one on which the probe does not work."""
        if (
            self.needs_sgx
            and isinstance(self.layout, str)
            and self.debug not in (None, self.install)
        ):
            assert self.debug
            debug_layout = Layout.of(self.debug)
            if isinstance(debug_layout, Layout):
                return replace(self, debug_layout=debug_layout)
        return self

    def on_debug_build(self) -> GramineCommand:
        """Returns the same command for the build in --debug-gramine, which can run only copies."""
        assert self.debug
        assert self.debug_layout
        manifest = self.debug.adopt(self.manifest)
        return replace(self, install=self.debug, layout=self.debug_layout, manifest=manifest)

    def check(self, plan: Plan) -> None:
        options = plan.options
        if self.sealed and "gramine-direct" in (options.native or ""):
            raise UsageError(
                f"gramine-direct could destroy the sealed files in {', '.join(self.sealed)}. Give "
                "--native a command without Gramine."
            )
        if options.memory and not self.needs_sgx:
            raise UsageError(
                "gramine-direct has no enclave for --memory to look into. Record `gramine-sgx APP`, "
                "with --emulate if this machine has no SGX, or the program without Gramine."
            )
        if options.emulate and self.needs_sgx and (problem := emulator.problem()):
            raise SgxprofError(f"Cannot emulate: {problem}. Record the native program instead.")
        plan.probe_problem = self.layout if isinstance(self.layout, str) else limit_problem()

    def adjust_plan(self, plan: Plan, first: RunResult) -> list[str]:
        plan.probe_problem = plan.probe_problem or first.blind
        if first.blind == OTHER_LAYOUT:
            plan.target = replace(self, layout=OTHER_LAYOUT)._with_debug_layout()
            plan.offered = {pass_.name: pass_ for pass_ in plan.target.passes(plan.options)}
        if not self.needs_sgx and not plan.may_repeat_effects:
            changed_files = first.effects is not None and first.effects.changed_files
            plan.target = replace(self, direct_runs_copies=changed_files)
        note = self.script.note_on_copies if self.script else None
        return [note] if note else []

    @property
    def is_debug_enclave(self) -> bool:
        return self.manifest.get("sgx.debug", False)

    def danger(self, plan: Plan, pass_: Pass) -> Problem | None:
        if pass_.subject == "native":
            return self._sealed_in_reach(plan.options.native or "")
        if self.sealed:
            places = ", ".join(self.sealed)
            reason = f"a copy has another key, so it cannot read the sealed files in {places}"
            if not mounts.can_use_scratch(self.manifest):
                return reason, "Declare them as encrypted mounts, and add --scratch-mounts."
            if not plan.options.scratch_mounts:
                return reason, "Add --scratch-mounts to run with empty folders in their place."
        return None

    def runs_copy(self, plan: Plan, pass_: Pass) -> bool:
        if pass_.subject != "copy":
            return False
        return self.needs_sgx or bool(self.sealed) or self.direct_runs_copies

    def arrange_first_run(self, plan: Plan) -> None:
        """The first run of a debug enclave takes the stacks itself, where no later pass does."""
        if self.is_debug_enclave and not plan.options.emulate:
            plan.passes = [
                pass_.name
                for pass_ in plan.chosen
                if not (pass_.subject == "original" and pass_.gives)
            ]

    def set_up_files(self, context: RunContext, job: Job, prepare: Prepare) -> None:
        files, plan, folder = self.files, context.plan, context.workspace.folder
        assert files
        if not job.copy:
            prepare(None)
            may_come = not (self.needs_sgx or plan.may_repeat_effects or plan.options.once)
            is_planned = any(self.runs_copy(plan, pass_) for pass_ in plan.chosen)
            if (is_planned or may_come) and not files.is_saved:
                files.save(folder)
            return
        # By absolute paths --prepare reaches the user's files, which this run will not write again.
        # So it runs only before the snapshot, which then holds what it has prepared.
        prepares_real_files = files.are_reached_by(plan.options.prepare or "")
        if not files.is_saved:
            if prepares_real_files:
                prepare(None)
            files.save(folder)
        if problem := files.problem(plan.first_effects):
            raise RunError(reason=problem[0], remedy=problem[1])
        job.copy.reset()
        if not prepares_real_files:
            prepare(job.cwd)

    def _sealed_in_reach(self, native: str) -> Problem | None:
        named = [Path(word).resolve() for word in re.split(r"""[\s='",;]+""", native) if word]
        for sealed in self.sealed:
            if any(path.is_relative_to(Path(sealed).resolve()) for path in named):
                return (
                    f"--native names {sealed}, whose sealed files it could not read and might replace",
                    "Give it files of its own.",
                )
        return None

    def running(self, launcher: Path, prefix: Path) -> list[str]:
        """Returns the same command with another launcher, and the manifest at `prefix`."""
        return [*self.wrapper, str(launcher), str(prefix), *self.arguments]

    def job(self, context: RunContext, instruments: list[Instrument], **cpu: Any) -> Job:
        """`cpu` holds the properties of the CPU that the emulator is to play, under --emulate."""
        if not self.needs_sgx:
            if self.runs_copy(context.plan, context.pass_):
                return self.direct_job(context, instruments)
            return self._job(context, self.command, instruments, None)
        if context.pass_.subject == "original":
            return self._sgx_job(context, instruments, None, self.install, **cpu)
        return self._sgx_job(
            context, instruments, self._copy(context, self.install), self.install, **cpu
        )

    def direct_job(self, context: RunContext, instruments: list[Instrument]) -> Job:
        version = self.install.version
        checks_files = bool(version and version_tuple(version) >= _FIRST_DIRECT_THAT_CHECKS_FILES)
        if not (checks_files or landlock_version()):
            raise RunError(
                reason="this gramine-direct lets a program write anywhere, and this kernel has no "
                "Landlock to keep a copy from your files",
                remedy="Use Gramine 1.8 or later, or Linux 5.13 or later.",
            )
        copy = self._copy(context, None)
        argv = self.running(self.install.tool("gramine-direct"), copy.prefix)
        return self._job(context, argv, instruments, copy, checks_files=checks_files)

    def probe(
        self, context: RunContext, with_stacks: bool, delay: Delay | None = None
    ) -> GramineProbe:
        assert isinstance(self.layout, Layout)
        # A repeat adds only its times.
        history = (
            self.manifest
            if context.is_first or (with_stacks and not context.pass_.is_timed)
            else None
        )
        return GramineProbe(
            context.workspace,
            self.layout,
            self.manifest if with_stacks else None,
            history,
            is_confined=self.runs_copy(context.plan, context.pass_),
            delay=delay,
        )

    def debug_enclave_job(
        self, context: RunContext, instruments: list[Instrument], **cpu: Any
    ) -> Job:
        """Runs the program in a debug enclave, whose memory can be read, on the user's build."""
        if self.is_debug_enclave:
            return self.job(context, instruments, **cpu)
        flags = languages.flags(self.manifest)
        manifest = self._for_copies(context.plan.options).changed({"sgx.debug": True, **flags.keys})
        copy = self.copies.get(context.workspace, manifest, self.install, files=self.files)
        flagged = replace(self, arguments=[*flags.arguments, *self.arguments])
        if flags.words:
            instruments = [*instruments, flags]
        return flagged._sgx_job(context, instruments, copy, self.install, **cpu)

    def debug_job(
        self,
        context: RunContext,
        instruments: list[Instrument],
        changes: dict[str, Any],
        **cpu: Any,
    ) -> Job:
        """Runs a copy with these changes to its manifest, on the debug build of Gramine."""
        assert self.debug
        manifest = self._for_copies(context.plan.options)
        if self.debug != self.install:
            manifest = self.debug.adopt(manifest)
        copy = self.copies.get(
            context.workspace, manifest.changed(changes), self.debug, files=self.files
        )
        return self._sgx_job(context, instruments, copy, self.debug, **cpu)

    def _for_copies(self, options: Options) -> Manifest:
        # A copy of a server can be asked to stop, whatever the user's own manifest says.
        manifest = self.manifest.changed({_SIGTERM: True} if options.serving else {})
        if options.emulate and manifest.attests:  # the emulator makes no quotes
            manifest = manifest.changed({"sgx.remote_attestation": None})
        return manifest

    def _copy(self, context: RunContext, signer: Install | None) -> Copy:
        manifest = self._for_copies(context.plan.options)
        return self.copies.get(context.workspace, manifest, signer, files=self.files)

    def _sgx_job(
        self,
        context: RunContext,
        instruments: list[Instrument],
        copy: Copy | None,
        install: Install,
        **cpu: Any,
    ) -> Job:
        # Only a run can show that an unknown program in front starts Gramine at all.
        in_doubt = context.is_first and not only_wraps(self.wrapper)
        counts_faults = any(not isinstance(instrument, Reclaimer) for instrument in instruments)
        instruments = list(instruments)
        if not counts_faults:
            instruments.insert(0, FaultCounter())
        if in_doubt:
            instruments.append(EnclaveDetector(self.inspect))
        instruments.append(EffectsBesideTheEnclave(wrapper=self.wrapper, manifest=self.manifest))
        if context.plan.options.emulate:
            # A tool in front would count the ticks as traps.
            instruments.append(
                emulator.Emulator(context.workspace, ticks=not context.pass_.on_failure.tool, **cpu)
            )
        argv = self.running(install.launcher, copy.prefix) if copy else self.command
        return self._job(context, argv, instruments, copy, in_enclave=not in_doubt)

    def _job(
        self,
        context: RunContext,
        argv: list[str],
        instruments: list[Instrument],
        copy: Copy | None,
        in_enclave: bool = True,
        *,
        checks_files: bool = True,
    ) -> Job:
        """`checks_files` says whether Gramine itself keeps the program to its allowed files."""
        manifest = copy.manifest if copy else self.manifest
        if self.script and copy:
            instruments = [ScriptsVariables(self.script), *instruments]
        elif self.script and context.is_first:
            path = Path(self.app + _ENDINGS[self.runtime])
            watcher = ScriptWatcher(self.script, arguments=self.arguments, manifest=path)
            instruments = [*instruments, watcher]
        job = context.job(argv, instruments, in_enclave=in_enclave)
        # Inside Gramine, the standard output is the same device wherever the host sends it.
        serving = context.plan.options.serving
        job.may_relay_output = bool(serving and serving.load)
        if log_file := manifest.get("loader.log_file", ""):
            job.log_file = Path(log_file)
        if copy:
            job.copy, job.cwd = copy, self.folder_of_copies(context)
            job.instruments = [*instruments, *self._confining(context, checks_files=checks_files)]
        return job

    @staticmethod
    def folder_of_copies(context: RunContext) -> Path:
        """Returns the folder in which copies run: the throwaway mirror of the current one."""
        return ThrowawayFiles.root_in(context.workspace.folder) / Path.cwd().relative_to("/")

    def _confining(self, context: RunContext, *, checks_files: bool) -> list[Instrument]:
        files, folder = self.files, context.workspace.folder
        assert files
        # Under another key, a program may call for help that the user's own run did not need.
        is_unasked = not (context.is_first or context.plan.may_repeat_effects)
        confinement = Confinement(
            folder,
            refuses_writes=lambda: files.links_to_writable_files or not checks_files,
            refuses_connections=is_unasked,
        )
        return [confinement, RealPaths(files.root_in(folder))]


def command_of(plan: Plan) -> GramineCommand:
    """Returns the target of a plan that is known to be for Gramine."""
    assert isinstance(plan.target, GramineCommand)
    return plan.target
