"""The work of `sgxprof import`: makes a recording from logs, profiles and pasted terminal output.

Nothing is run. The files may show the run under SGX and its two baselines, which are the native
run and the run under gramine-direct. Each of those three is called a "side".
"""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from ...collectors.imports import (
    emmt_peaks,
    pasted_runs,
    pastes,
    readers,
    runtime_signs,
    safe_text,
    sides,
)
from ...collectors.imports.pasted_runs import PastedRun
from ...collectors.imports.runtime_choice import RuntimeEvidence
from ...collectors.imports.side_labels import Side, side_named
from ...collectors.running.lines import LONGEST_LINE, note
from ...collectors.runtimes.gramine import profile_file
from ...core import fingerprints, storage
from ...core.costs import SDK
from ...core.errors import SgxprofError, UsageError
from ...core.facts import FORMAT, Facts, Role, Run, Source
from ...core.recording import Recording, claim_folder, require_unused
from ...core.secrets import public_title
from ...core.stacks import GRAMINE_OWNERS, Profile
from ...core.text_files import read_chunks
from ...core.units import MIB, counted, printable
from ...manifests import line_filter, other_runtimes, template
from ...manifests.settings_file import EXCERPT
from .progress import say

MAX_TEXT_BYTES = 256 * MIB
_LONGEST_RAW_FILE_NAME = 100
_MOST_RUNS_LISTED = 40
_SUPPORTED_FORMATS = (
    "Gramine's logs, profiles and manifests, other runtimes' settings, what hyperfine and "
    "sgx_emmt print, and these: " + ", ".join(reader.name for reader in readers.READERS)
)
# An imported run is stored with the pass name and the role that `sgxprof record` would give it.
_PASS_BY_SIDE: dict[Side, str] = {"sgx": "timing", "native": "native", "direct": "direct"}
_ROLE_BY_SIDE: dict[Side, Role] = {"sgx": "timed", "native": "native", "direct": "direct"}


@dataclass(frozen=True, kw_only=True)
class ImportOverrides:
    """The figures and choices that the user gave as options. They override the files."""

    seconds_by_side: dict[Side, float]
    threads: int | None
    epc_bytes: int | None
    ram_bytes: int | None
    after_start: bool  # True if the times leave out the building of the enclave.
    trust_binaries: bool  # True to take function names even from binaries that seem changed.


class _Importer:
    """Builds a recording in memory, so that nothing is written if the import is refused."""

    def __init__(self) -> None:
        self._facts = Facts(
            format=FORMAT, created=storage.timestamp(), runtime=runtime_signs.GRAMINE, imported=True
        )
        self.recording = Recording(self._facts)
        self._profiles: dict[str, tuple[Profile, Source]] = {}
        self._raw_texts: dict[str, str] = {}
        self._pasted_runs: list[PastedRun] = []
        self._settings_files: list[other_runtimes.RuntimeSettings] = []
        self._runtime_evidence = RuntimeEvidence()

    def read_text(self, path: Path) -> bool:
        """Reads all kinds of output in a text file, and says whether it recognised any."""
        name = printable(str(path))
        chunks = read_chunks(
            path,
            limit_bytes=MAX_TEXT_BYTES,
            remedy=pastes.TOO_LARGE_REMEDY,
            longest_line=LONGEST_LINE,
        )
        paste = pastes.Paste(name, chunks, line_filter.TomlLineFilter())
        lines = [line for section in paste.sections for line in section.lines]
        text = "\n".join(lines)
        settings_formats = self._read_settings(paste, text, path)
        if paste.overlong_line_count:
            self.recording.warn(
                f"{printable(path.name)} has {counted(paste.overlong_line_count, 'line')} of over "
                f"{LONGEST_LINE:,} characters, which no tool prints. Such lines were not read."
            )

        # A name such as native.txt gives the side, but only if the file has a single timed run.
        default_side = None
        if sum(section.is_timed for section in paste.sections) == 1:
            default_side = side_named(re.sub(r"[\W_]", " ", path.stem))
        runs = list(pasted_runs.read_runs(paste, file_name=name, default_side=default_side))
        self._pasted_runs += runs
        machine_formats = self._read_machine(text)
        peak_formats = self._read_peaks(text, name)
        self._runtime_evidence.add_text(text)
        if runs or machine_formats or peak_formats:
            dropped_lines = paste.line_count - len(lines) - len(paste.manifest_lines)
            self._keep_raw_text(path, text, dropped_lines=dropped_lines)

        # The runs are listed later, once their sides are known.
        other_formats = settings_formats + machine_formats + peak_formats
        if other_formats:
            say(f"{name}: {', '.join(other_formats)}")
        elif not runs:
            say(f"{name}: not recognised")
        return bool(runs or other_formats)

    def _read_settings(self, paste: pastes.Paste, text: str, path: Path) -> list[str]:
        """Reads settings files and Gramine's manifest, and returns the formats that it found."""
        formats = []
        text = "\n".join([text, *paste.other_setting_lines])
        for found in other_runtimes.read_public(text, path, warn=self.recording.warn):
            self._settings_files.append(found)
            runtime = found.file.framework or found.file.runtime
            self._runtime_evidence.configured.append(runtime)
            is_excerpt = EXCERPT in found.settings
            formats.append(f"a part of {found.file.name}" if is_excerpt else found.file.name)
        if not paste.manifest_lines:
            return formats
        if self._facts.manifest is not None:
            name = printable(str(path))
            raise UsageError(f"{name} is a second manifest. Import only the one that ran.")
        template.parse("\n".join(paste.manifest_lines), path).store_in(self._facts)
        return [*formats, "manifest"]

    def _read_peaks(self, text: str, name: str) -> list[str]:
        """Stores the peaks of memory that sgx_emmt printed, and returns its name if it found any."""
        peaks = emmt_peaks.read(text, file_name=name)
        if not peaks:
            return []
        for part, size_bytes in peaks.items():
            self._facts.peak_bytes[part] = max(self._facts.peak_bytes.get(part, 0), size_bytes)
        self._runtime_evidence.configured.append(SDK)
        return ["sgx_emmt"]

    def _read_machine(self, text: str) -> list[str]:
        """Stores what a text says about the machine, and returns the formats that it found."""
        formats = []
        for reader in readers.READERS:
            if isinstance(reader, readers.MachineReader) and reader.read(text, self._facts.machine):
                formats.append(reader.name)
        return formats

    def _keep_raw_text(self, path: Path, text: str, *, dropped_lines: int) -> None:
        """Keeps the lines of a file that cannot hold a secret, for the recording's raw/ folder."""
        if dropped_lines > 0:
            text = note(dropped_lines) + text
        safe_name = re.sub(r"[^\w.-]", "_", path.name, flags=re.ASCII)[:_LONGEST_RAW_FILE_NAME]
        self._raw_texts[f"{len(self._raw_texts) + 1}-{safe_name}"] = safe_text.keep(text)

    def read_profiles(self, paths: list[Path], *, trust_binaries: bool) -> None:
        """Reads binary profiles: those of Gramine's profiler, or an ordinary perf.data."""
        profiles = profile_file.read_any(paths, with_lines=True, trust_binaries=trust_binaries)
        for name, profile in profiles.items():
            say(f"{name} profile: {profile.samples:,} samples")
            self._profiles[name] = (profile, Source(kind=profile_file.KINDS[name]))

    def choose_runs(self, overrides: ImportOverrides) -> None:
        """Decides the side of each pasted run, tells the user, and adds those that are used."""
        for warning in sides.assign(self._pasted_runs, stated_sides=set(overrides.seconds_by_side)):
            self.recording.warn(warning)
        self._list_decisions()
        self._pasted_runs = [pasted for pasted in self._pasted_runs if not pasted.left_out_reason]

        kind_by_name = {
            reader.stored_as: reader.kind
            for reader in readers.READERS
            if isinstance(reader, readers.ProfileReader)
        }
        run_without_figures = Run(pass_name=_PASS_BY_SIDE["sgx"], role=_ROLE_BY_SIDE["sgx"])
        for pasted in self._pasted_runs:
            side = pasted.side or "sgx"
            pasted.run.pass_name = _PASS_BY_SIDE[side]
            pasted.run.role = _ROLE_BY_SIDE[side]
            if pasted.run != run_without_figures:
                self._facts.runs.append(pasted.run)
            if side == "sgx":
                for name, profile in pasted.profiles.items():
                    self._profiles.setdefault(name, (profile, Source(kind=kind_by_name[name])))

    def _list_decisions(self) -> None:
        for pasted in self._pasted_runs[:_MOST_RUNS_LISTED]:
            contents = ", ".join(pasted.formats)
            if pasted.command:
                contents += f" of {pasted.title}"
            say(f"{pasted.location}: {contents} -> {sides.describe_decision(pasted)}")
        unlisted = len(self._pasted_runs) - _MOST_RUNS_LISTED
        if unlisted > 0:
            say(f"and {counted(unlisted, 'more part')}")

    def identify_runtime(self) -> None:
        """Stores the enclave's command and its runtime, such as Gramine or Occlum.

        The runtime matters because it decides which of the host's system calls are OCALLs.
        """
        facts = self._facts
        commands = [pasted.command.text for pasted in self._pasted_runs if pasted.command]
        if sgx_command := next(filter(runtime_signs.in_command, commands), None):
            facts.command = public_title(sgx_command).split()
            fingerprints.add_to_facts(facts, "command", sgx_command.split(), stored=facts.command)

        runtime = self._runtime_evidence.choose(
            self._pasted_runs, shows_gramine=self._shows_gramine()
        )
        if runtime:
            facts.runtime = runtime_signs.recorded_name(runtime)
            facts.framework = runtime if runtime != facts.runtime else None
        elif any(run.syscalls for run in facts.runs):
            self.recording.warn(
                "Nothing names a runtime, so the strace table is read as Gramine's. If it is "
                "another's, put a line such as `$ time occlum run APP` above it."
            )

    def choose_settings(self) -> None:
        """Stores the settings of the recording's runtime. A whole file is preferred to a part."""
        facts = self._facts
        for found in sorted(self._settings_files, key=lambda found: EXCERPT in found.settings):
            if found.file.runtime != facts.runtime:
                self.recording.warn(f"{found.file.name} was left out: another runtime ran.")
            elif facts.settings is None:
                facts.settings = found.settings

    def _shows_gramine(self) -> bool:
        frames = (frame for profile, _ in self._profiles.values() for frame in profile.frames)
        return (
            self._facts.manifest is not None
            or any(pasted.shows_gramine or pasted.side == "direct" for pasted in self._pasted_runs)
            or any(frame.owner in GRAMINE_OWNERS for frame in frames)
        )

    def apply_overrides(self, overrides: ImportOverrides) -> None:
        facts = self._facts
        facts.threads = overrides.threads
        facts.window = "load" if overrides.after_start else "whole"
        facts.machine.epc_bytes = overrides.epc_bytes or facts.machine.epc_bytes
        facts.machine.ram_bytes = overrides.ram_bytes or facts.machine.ram_bytes
        for side, seconds in overrides.seconds_by_side.items():
            pass_name = _PASS_BY_SIDE[side]
            for run in self.recording.runs_of(pass_name):
                run.wall_s = None
            facts.runs.append(Run(pass_name=pass_name, wall_s=seconds, role=_ROLE_BY_SIDE[side]))

    def save(self, folder: Path) -> None:
        self.recording.path = folder
        for name, (profile, source) in self._profiles.items():
            self.recording.add_profile(name, profile, source)
        for name, text in self._raw_texts.items():
            self.recording.add_raw(name, text)
        self.recording.save()


def import_files(paths: list[Path], output: Path | None, overrides: ImportOverrides) -> None:
    """Makes a recording in the folder `output`, or for None in a new folder of sgxprof-runs/."""
    has_stated_time = "sgx" in overrides.seconds_by_side
    if not paths and not has_stated_time:
        raise UsageError(f"Name the files to import: {_SUPPORTED_FORMATS}.")
    require_unused(output)

    importer = _Importer()
    distinct_paths = list(dict.fromkeys(paths))
    profile_paths = []
    unrecognised_names = []
    for path in distinct_paths:
        if profile_file.is_profile(profile_file.read_head(path)):
            profile_paths.append(path)
        elif not importer.read_text(path):
            unrecognised_names.append(printable(path.name))
    if len(unrecognised_names) == len(distinct_paths) and not has_stated_time:
        raise SgxprofError(
            f"Nothing was recognised. `import` reads {_SUPPORTED_FORMATS}; text must be UTF-8."
        )
    if profile_paths:
        importer.read_profiles(profile_paths, trust_binaries=overrides.trust_binaries)

    importer.choose_runs(overrides)
    importer.identify_runtime()
    importer.choose_settings()
    importer.apply_overrides(overrides)
    if unrecognised_names:
        importer.recording.warn(f"Not recognised, and left out: {', '.join(unrecognised_names)}")
    folder = claim_folder(output, "import")
    importer.save(folder)
    shown_folder = printable(str(folder))
    say(f"Imported into {shown_folder}. Next: sgxprof explain {shlex.quote(shown_folder)}")
