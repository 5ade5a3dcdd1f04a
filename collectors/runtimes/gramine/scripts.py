"""Follows a start script, such as the apploader.sh of a GSC image, to the Gramine that it runs.

The user's own enclave is always started by the script. A copy, which is the same program under a
manifest that sgxprof has signed, is started directly, with the script's arguments and variables.
"""

from __future__ import annotations

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path

import psutil

from ....manifests import mounts
from ....manifests.manifest import Manifest
from ...running.execution import FAST_POLL_S, POLL_S, Instrument, RunResult
from ...running.process import ProcessTree
from ...running.rehearsal import Rehearsal, StartScript
from .copies import UNSET
from .loader import is_loader

_LAUNCHERS = ("gramine-sgx", "gramine-direct")


@dataclass(frozen=True, kw_only=True)
class GramineScript:
    """A script that ends in `exec gramine-sgx APP ARGS`, or in the same with gramine-direct."""

    rehearsal: Rehearsal
    direct_command: list[str]  # This does what the `exec` does, from sgxprof's own folder.
    app: str  # This is the name of the application as the script gives it.

    @classmethod
    def follow(cls, command: list[str]) -> GramineScript | str | None:
        """Returns None unless the command is a script that names Gramine's launcher.

        A text says why such a script cannot be followed.
        """
        script = StartScript.recognise(command)
        if not script or not any(name in script.text for name in _LAUNCHERS):
            return None
        rehearsal = script.rehearse()
        if isinstance(rehearsal, str):
            return rehearsal
        words = rehearsal.command
        position = next((i for i, word in enumerate(words) if Path(word).name in _LAUNCHERS), None)
        if position is None or position + 1 == len(words):
            return "its `exec` is not one of `gramine-sgx APP`"
        launcher, app, *arguments = words[position:]
        is_elsewhere = rehearsal.folder.resolve() != Path.cwd()
        if "/" in launcher:
            launcher = str(rehearsal.folder / launcher)
        else:
            launcher = shutil.which(launcher, path=rehearsal.variables.get("PATH")) or launcher
        prefix = str(rehearsal.folder / app) if is_elsewhere else app
        direct_command = [*script.wrapper, *words[:position], launcher, prefix, *arguments]
        return cls(rehearsal=rehearsal, direct_command=direct_command, app=app)

    def problem_with(self, manifest: Manifest) -> str | None:
        """sgxprof takes a manifest's relative paths to start at its own folder."""
        if self.rehearsal.folder.resolve() == Path.cwd():
            return None
        uris = [mount["uri"] for mount in mounts.mounts(manifest) if "uri" in mount]
        paths = map(mounts.host_path, [*uris, *manifest.trusted_files])
        log_file = manifest.get("loader.log_file", "/")
        everything = [*paths, *mounts.writable_paths(manifest), log_file]
        if all(path.startswith(("/", "dev:")) for path in everything):
            return None
        return "it changes to another folder than sgxprof's, and the manifest has relative paths"

    @property
    def note_on_copies(self) -> str | None:
        if not self.rehearsal.skipped_lines:
            return None
        lines = ", ".join(map(str, self.rehearsal.skipped_lines))
        return (
            f"The script does more than set variables (line {lines}). Copies of the enclave are "
            "started without that, so give --prepare what they need of it."
        )


class ScriptsVariables(Instrument):
    """Gives a copy the environment that the script would. It must be a run's first instrument."""

    def __init__(self, script: GramineScript) -> None:
        self._variables = script.rehearsal.variables

    def set_environment(self, variables: dict[str, str]) -> None:
        for name, value in self._variables.items():
            if value is None or name in UNSET:
                variables.pop(name, None)
            else:
                variables[name] = value


class ScriptWatcher(Instrument):
    """Holds a run of the script itself to its rehearsal. It must come after the probe."""

    poll_s = FAST_POLL_S

    def __init__(self, script: GramineScript, *, arguments: list[str], manifest: Path) -> None:
        self._script = script
        self._expected = [script.app, *arguments]
        self._seen: list[str] | None = None
        self._manifest = manifest
        self._manifest_stamp = self._stamp()

    def _stamp(self) -> int | None:
        with contextlib.suppress(OSError):
            return self._manifest.stat().st_mtime_ns
        return None

    def poll(self, process: ProcessTree) -> None:
        for member in () if self._seen else process.members():
            with contextlib.suppress(psutil.Error):
                words = member.cmdline()
                if is_loader(words) and words[2] == "init":
                    self._seen, self.poll_s = words[3:], POLL_S

    def finish(self, result: RunResult) -> None:
        if self._script.rehearsal.skipped_lines:
            result.effects = None
        remedy = "Run the script's other commands first, and record `gramine-sgx APP ARGS` itself."
        if self._stamp() != self._manifest_stamp:
            result.problem = "the script wrote the manifest again after sgxprof had read it", remedy
        elif self._seen not in (None, self._expected):
            result.problem = "the script gave Gramine other arguments than sgxprof foresaw", remedy
