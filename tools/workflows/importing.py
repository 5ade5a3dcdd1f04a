"""Makes a recording from files that people already have."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from ...collectors.imports import figures, pastes, readers, safe_text, sides
from ...collectors.running.lines import LONGEST_LINE, note
from ...collectors.runtimes.gramine import profile_file
from ...collectors.runtimes.launchers import mentioned_in
from ...core import fingerprints, format1, storage
from ...core.errors import SgxprofError, UsageError
from ...core.facts import FORMAT, Facts, Log, Run, Source
from ...core.recording import Recording, claim_folder, require_unused
from ...core.secrets import public_title
from ...core.stacks import GRAMINE_OWNERS, Profile
from ...core.text_files import read_chunks
from ...core.units import MIB, counted, printable
from ...manifests import line_filter, occlum_json, other_runtimes, template
from .progress import say

MAX_TEXT_BYTES = 256 * MIB
_LONGEST_NAME = 100  # of a file in raw/
_MOST_LISTED = 40  # parts
_GRAMINE = "gramine-sgx"
_KINDS = "Gramine's logs, profiles and manifests, what hyperfine prints, and these: " + ", ".join(
    reader.name for reader in readers.READERS
)


@dataclass(frozen=True)
class ImportOverrides:
    """What the user says, which overrides the files."""

    seconds: dict[str, float | None]  # by pass
    threads: int | None
    epc_bytes: int | None
    trust_binaries: bool = False
    ram_bytes: int | None = None
    after_start: bool = False


class _Importer:
    def __init__(self) -> None:
        self.recording = Recording(
            Facts(format=FORMAT, created=storage.timestamp(), runtime=_GRAMINE, imported=True)
        )
        self.profiles: dict[str, tuple[Profile, Source]] = {}
        self.raw: dict[str, str] = {}
        self.found: list[sides.Found] = []
        self._mentioned: str | None = None  # a runtime, anywhere in the texts

    def read_text(self, path: Path) -> bool:
        """Whether anything in it was recognised. One file may have several kinds of output."""
        facts, name = self.recording.facts, printable(str(path))
        pieces = read_chunks(
            path, limit_bytes=MAX_TEXT_BYTES, remedy=pastes.TOO_MUCH, longest_line=LONGEST_LINE
        )
        paste = pastes.Paste(name, pieces, line_filter.TomlLineFilter())
        lines = [line for part in paste.parts for line in part.lines]
        text = "\n".join(lines)
        settings = self._read_settings(paste, text, path)
        if paste.too_long:
            self.recording.warn(
                f"{printable(path.name)} has {counted(paste.too_long, 'line')} of over "
                f"{LONGEST_LINE:,} characters, which no tool prints. Such lines were not read."
            )
        label = pastes.side_named(re.sub(r"[\W_]", " ", path.stem))
        is_one_run = sum(part.is_timed for part in paste.parts) == 1
        found = list(figures.of(paste, name, label if is_one_run else None))
        of_machine = [
            reader.name
            for reader in readers.READERS
            if isinstance(reader, readers.OfMachine) and reader.read(text, facts.machine)
        ]
        self.found += found
        self._mentioned = self._mentioned or mentioned_in(text)
        if found or of_machine:
            stem = re.sub(r"[^\w.-]", "_", path.name, flags=re.ASCII)[:_LONGEST_NAME]
            unread = paste.lines - len(lines) - len(paste.manifest)
            kept = safe_text.keep(note(unread) * (unread > 0) + text)
            self.raw[f"{len(self.raw) + 1}-{stem}"] = kept
        if others := [*settings, *of_machine] or ["not recognised"] * (not found):
            say(f"{name}: {', '.join(others)}")
        return bool(found or settings or of_machine)

    def _read_settings(self, paste: pastes.Paste, text: str, path: Path) -> list[str]:
        facts = self.recording.facts
        if occlum_json.is_recognised(text) and (other := other_runtimes.read(text, path)):
            facts.settings = occlum_json.public(other.settings)
            return [occlum_json.NAME]
        if not paste.manifest:
            return []
        if facts.manifest is not None:
            name = printable(str(path))
            raise UsageError(f"{name} is a second manifest. Import only the one that ran.")
        template.parse("\n".join(paste.manifest), path).store_in(facts)
        return ["manifest"]

    def sort_runs(self, stated: ImportOverrides) -> None:
        facts = self.recording.facts
        given = {"sgx" if name == "timing" else name for name, s in stated.seconds.items() if s}
        for warning in sides.settle(self.found, given):
            self.recording.warn(warning)
        for one in self.found[:_MOST_LISTED]:
            of = f" of {one.title}" if one.command else ""
            say(f"{one.where}: {', '.join(one.kinds)}{of} -> {one.taken_for}")
        if len(self.found) > _MOST_LISTED:
            say(f"and {counted(len(self.found) - _MOST_LISTED, 'more part')}")
        self.found = [one for one in self.found if not one.left_out]
        stored = {r.stored_as: r.kind for r in readers.READERS if isinstance(r, readers.OfProfile)}
        for one in self.found:
            if one.side in ("native", "direct"):
                one.run.pass_name = one.run.role = "native" if one.side == "native" else "direct"
            else:
                for name, profile in one.profiles.items():
                    self.profiles.setdefault(name, (profile, Source(kind=stored[name])))
            if one.run != Run(pass_name="timing", role="timed", log=Log()):
                facts.runs.append(one.run)

    def name_runtime(self) -> None:
        """Runtimes differ in which of the host's calls are OCALLs."""
        facts = self.recording.facts
        commands = [one.command.text for one in self.found if one.command]
        under_sgx = list(filter(mentioned_in, commands))
        if under_sgx:
            facts.command = public_title(under_sgx[0]).split()
            fingerprints.add_to_facts(facts, "command", under_sgx[0].split(), stored=facts.command)
        shows_occlum = facts.settings is not None or any(run.app_syscalls for run in facts.runs)
        named = sorted({*filter(None, map(mentioned_in, commands)), *["occlum"] * shows_occlum})
        if len(named) > 1:
            raise SgxprofError(f"There are runs of {' and '.join(named)}. Import each by itself.")
        frames = (frame for profile, _ in self.profiles.values() for frame in profile.frames)
        shows_gramine = (
            facts.manifest is not None
            or any(one.shows_gramine or one.side == "direct" for one in self.found)
            or any(frame.owner in GRAMINE_OWNERS for frame in frames)
        )
        if named or shows_gramine:
            facts.runtime = named[0] if named else _GRAMINE
        elif self._mentioned or commands:
            facts.runtime = self._mentioned or "sgx"
        elif any(run.syscalls for run in facts.runs):
            self.recording.warn(
                "Nothing names a runtime, so the strace table is read as Gramine's. If it is "
                "another's, put a line such as `$ time occlum run APP` above it."
            )

    def apply(self, stated: ImportOverrides) -> None:
        facts = self.recording.facts
        facts.threads = stated.threads
        facts.window = "load" if stated.after_start else "whole"
        facts.machine.epc_bytes = stated.epc_bytes or facts.machine.epc_bytes
        facts.machine.ram_bytes = stated.ram_bytes or facts.machine.ram_bytes
        for pass_name, seconds in stated.seconds.items():
            if seconds:
                for run in self.recording.runs_of(pass_name):
                    run.wall_s = None
                facts.runs.append(
                    Run(pass_name=pass_name, wall_s=seconds, role=format1.ROLES[pass_name])
                )


def import_files(paths: list[Path], output: Path | None, stated: ImportOverrides) -> None:
    if not paths and not stated.seconds["timing"]:
        raise UsageError(f"Name the files to import: {_KINDS}.")
    require_unused(output)
    importer, binary, unknown = _Importer(), [], []
    for path in dict.fromkeys(paths):
        if profile_file.is_profile(profile_file.read_head(path)):
            binary.append(path)
            continue
        unknown += [] if importer.read_text(path) else [printable(path.name)]
    if len(unknown) == len(set(paths)) and not stated.seconds["timing"]:
        raise SgxprofError(f"Nothing was recognised. `import` reads {_KINDS}; text must be UTF-8.")
    if binary:
        profiles = profile_file.read_any(
            binary, with_lines=True, trust_binaries=stated.trust_binaries
        )
        say(*(f"{name} profile: {profile.samples:,} samples" for name, profile in profiles.items()))
        for name, profile in profiles.items():
            importer.profiles[name] = profile, Source(kind=profile_file.KINDS[name])
    importer.sort_runs(stated)
    importer.name_runtime()
    importer.apply(stated)

    recording = importer.recording
    if unknown:
        recording.warn(f"Not recognised, and left out: {', '.join(unknown)}")
    recording.path = claim_folder(output, "import")
    for name, (profile, source) in importer.profiles.items():
        recording.add_profile(name, profile, source)
    for name, text in importer.raw.items():
        recording.add_raw(name, text)
    recording.save()
    folder = printable(str(recording.path))
    say(f"Imported into {folder}. Next: sgxprof explain {shlex.quote(folder)}")
