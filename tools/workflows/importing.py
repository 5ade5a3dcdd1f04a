"""Makes a recording from files that people already have."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from ...collectors import (
    gramine_log,
    pastes,
    perf_report,
    perf_stat,
    profile_file,
    refusals,
    sgx_available,
    strace,
    time_output,
    vtune,
)
from ...core import storage
from ...core.errors import SgxprofError, UsageError
from ...core.facts import FORMAT, Facts, Log, Run
from ...core.recording import Recording, claim_folder, require_unused
from ...core.stacks import Profile
from ...core.units import MIB
from ...manifests import template
from ...manifests.manifest import mentions_secret
from .progress import say

MAX_TEXT_BYTES = 256 * MIB
# Each fills in what it finds of a run, and says whether it found anything.
_RUN_READERS = {"perf stat": perf_stat.read, "time": time_output.read, "strace -c": strace.read}
_REPORT_READERS = {
    "perf report": ("host_profile", perf_report.parse),
    "VTune report": ("vtune", vtune.parse),
}
# Of a text this long, only the two ends can be other tools' output.
_LONG_LOG = 8 * MIB
_SAME_COMMAND = 1.25  # repeats of one command differ by less than this factor
_UNDER_SGX = re.compile(r"gramine-sgx|graphene-sgx|pal_loader|occlum|SGX=1")
_KINDS = (
    "Gramine logs, profiles, manifests, and the output of perf stat, perf report, strace -c, time "
    "and is-sgx-available, and VTune's CSV reports"
)


@dataclass(frozen=True)
class Stated:
    """What the user says, which overrides the files."""

    seconds: dict[str, float | None]  # by pass
    threads: int | None
    epc_bytes: int | None
    trust_binaries: bool = False


class _Importer:
    def __init__(self) -> None:
        self.recording = Recording(Facts(FORMAT, storage.timestamp(), "gramine-sgx", imported=True))
        self.profiles: dict[str, Profile] = {}
        self.raw: dict[str, str] = {}
        self._commands: list[tuple[Run, str]] = []

    def read_text(self, path: Path) -> list[str]:
        """Returns the kinds of output that the file has; one file may have several."""
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise SgxprofError(f"{path} is over 256 MiB. Import its first and last lines instead.")
        facts, kinds = self.recording.facts, []
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        if template.looks_like_manifest(text):
            if facts.manifest is not None:
                raise UsageError(f"{path} is a second manifest. Import only the one that ran.")
            manifest_text, text = template.separate(text)
            facts.manifest = template.parse(manifest_text, path).redacted()
            kinds.append("manifest")

        kept = []
        for command, piece in pastes.split_runs(text):
            found, lines = self._read_run(path, command, piece)
            kinds += found
            kept += [line for line in lines.splitlines(keepends=True) if not mentions_secret(line)]
        text = "".join(kept) if len(text) > _LONG_LOG else text
        if sgx_available.read(text, facts.machine):
            kinds.append("is-sgx-available")
        for kind, (name, parse) in _REPORT_READERS.items():
            if report := parse(text):
                self.profiles[name] = report
                kinds.append(kind)
        if set(kinds) - {"manifest"}:
            self.raw[f"{len(self.raw) + 1}-{path.name}"] = "".join(kept)
        return list(dict.fromkeys(kinds))

    def _read_run(self, path: Path, command: str | None, text: str) -> tuple[list[str], str]:
        """Returns what was found, and the text without debug and trace lines."""
        reader = gramine_log.LogReader()
        reader.read_lines(text.splitlines(keepends=True))
        if remedy := refusals.diagnose(reader.text, status=None):
            raise SgxprofError(f"{path} is the log of a program that did not start. {remedy}")
        kinds = ["Gramine log"] if _is_gramines(reader.log) else []
        run = Run("timing", log=reader.log if kinds else Log())
        text = reader.text if len(text) > _LONG_LOG else text
        kinds += [kind for kind, read in _RUN_READERS.items() if read(text, run)]
        if kinds:
            self.recording.facts.runs.append(run)
            self._commands += [(run, command)] if command else []
        return kinds, reader.text

    def sort_runs(self) -> None:
        """A run is taken to be the SGX one, unless its command says otherwise."""
        facts = self.recording.facts
        under_sgx = [command for _, command in self._commands if _UNDER_SGX.search(command)]
        facts.command = under_sgx[0].split() if under_sgx else []
        for run, command in self._commands:
            if "gramine-direct" in command:
                run.pass_name = "direct"
            elif command not in under_sgx and under_sgx and not _is_gramines(run.log):
                run.pass_name = "native"
            elif command not in under_sgx:
                self.recording.warn(f"`{command}` was taken to be the run under SGX.")
        timing = self.recording.runs_of("timing")
        walls = [run.wall_s for run in timing if run.wall_s]
        if walls and max(walls) > _SAME_COMMAND * min(walls):
            raise SgxprofError(
                f"The files have times of {min(walls):g} s and {max(walls):g} s, and do not say which "
                "is the SGX run's. Import only that one, and give the other with --native-seconds."
            )
        if sum(bool(run.wall_s or run.faults) for run in timing) > 1:
            self.recording.warn(
                "The SGX run is timed several times. They were averaged as repeats."
            )
        for name, what in (("counters", "statistics"), ("syscalls", "an strace table")):
            if (
                sum(
                    bool(run.log.counters if name == "counters" else run.syscalls) for run in timing
                )
                > 1
            ):
                self.recording.warn(
                    f"Several files have {what}. Only the first was used: import each run by itself."
                )

    def apply(self, stated: Stated) -> None:
        facts = self.recording.facts
        facts.threads = stated.threads
        facts.machine.epc_bytes = stated.epc_bytes or facts.machine.epc_bytes
        for pass_name, seconds in stated.seconds.items():
            if seconds:
                for run in self.recording.runs_of(pass_name):
                    run.wall_s = None
                facts.runs.append(Run(pass_name, wall_s=seconds))


def _is_gramines(log: Log) -> bool:
    """Any program may print `warning:` or `debug:`."""
    specific = log.messages.keys() - {"warning", "debug", "trace"}
    return bool(
        specific or log.counters or log.load_times_s or log.app_syscalls or log.unsupported_syscalls
    )


def import_files(paths: list[Path], output: Path | None, stated: Stated) -> None:
    if not paths and not stated.seconds["timing"]:
        raise UsageError(f"Name the files to import: {_KINDS}.")
    if output:
        require_unused(output)
    importer, binary, unknown = _Importer(), [], []
    for path in dict.fromkeys(paths):
        if profile_file.is_profile(profile_file.read_head(path)):
            binary.append(path)
            continue
        kinds = importer.read_text(path)
        say(f"{path}: {', '.join(kinds) or 'not recognised'}")
        unknown += [] if kinds else [path.name]
    if len(unknown) == len(set(paths)) and not stated.seconds["timing"]:
        raise SgxprofError(f"Nothing was recognised. `import` reads {_KINDS}; text must be UTF-8.")
    if binary:
        profiles = profile_file.read_any(
            binary, with_lines=True, trust_binaries=stated.trust_binaries
        )
        say(*(f"{name} profile: {profile.samples:,} samples" for name, profile in profiles.items()))
        importer.profiles |= profiles
    importer.sort_runs()
    importer.apply(stated)

    recording = importer.recording
    if unknown:
        recording.warn(f"Not recognised, and left out: {', '.join(unknown)}")
    recording.path = claim_folder(output, "import")
    for name, profile in importer.profiles.items():
        recording.add_profile(name, profile)
    for name, text in importer.raw.items():
        recording.add_raw(name, text)
    recording.save()
    say(f"Imported into {recording.path}. Next: sgxprof explain {shlex.quote(str(recording.path))}")
