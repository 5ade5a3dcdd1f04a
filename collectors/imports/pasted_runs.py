"""Reads the figures of a run from each section of a paste.

A paste is a text that a user imports, and a section is the output of one command in it. Each
section in which something is recognised becomes a `PastedRun`.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ...core.errors import SgxprofError
from ...core.facts import Log, Run
from ...core.secrets import REDACTED, public_title
from ...core.stacks import GRAMINE_OWNERS, Profile
from ..running import shortages
from ..runtimes.gramine import refusals
from ..runtimes.launchers import SHORTAGES, Unknown
from . import endings, occlum_log, readers, runtime_signs, start_failures
from .pastes import Paste, PasteSection
from .prompts import PastedCommand
from .side_labels import Side, side_named

# A heading or a sentence such as "After enabling EDMM:" says that the next run is different.
_ANNOUNCED_CHANGE = re.compile(
    r"^\W{0,8}(?:after|then|now|with|without)\b.{0,200}:\W{0,8}$", re.IGNORECASE | re.MULTILINE
)
_VTUNE_REPORT = re.compile(r"(?:vtune|amplxe-cl) (?:.* )?--?(?:report|R)\b")
_FILE_VIEWERS = {"cat", "tail", "head", "grep", "less"}
_LOG_VIEWERS = {"logs", "journalctl", "dmesg"}
_SHORTAGE_KINDS = shortages.KINDS | {"out_of_memory", "no_thread_slot"}  # The two are Gramine's.


@dataclass(kw_only=True, eq=False)
class PastedRun:
    """The figures in one section of a paste, and what is known of the run that they are from."""

    location: str  # The file's name and the section's lines, for messages.
    command: PastedCommand | None
    run: Run
    formats: list[str]  # The names of the kinds of output that were recognised.
    profiles: dict[str, Profile]  # The key is the name under which the profile is stored.
    shows_gramine: bool  # True if the output has Gramine's log, or Gramine's functions.
    shows_other_runtime: bool = False  # True if it has the messages of another runtime.
    side: Side | None = None  # Whether it is the SGX run or one of its baselines.
    changes_before: int = 0  # The number of builds, edits and announced changes above it.
    left_out_reason: str | None = None  # This is set if the run is not to be imported.
    start_failure: str | None = None  # Why the program did not start, with the remedy.
    outlived_shortage: bool = False  # True if it reported a shortage, and then did its job.

    @property
    def shortage_kinds(self) -> frozenset[str]:
        """The kinds of message in its log that say what it ran out of."""
        return _SHORTAGE_KINDS.intersection(self.run.log.messages)

    @property
    def has_finished(self) -> bool:
        """Whether it has a time, and no sign of a failure."""
        run = self.run
        return bool(run.wall_s) and not (run.status or run.stopped or self.shortage_kinds)

    @property
    def title(self) -> str:
        """The run's name in a message: its command without secrets, or else its location."""
        return f"`{public_title(self.command.text)}`" if self.command else self.location

    @property
    def full_title(self) -> str:
        """The title, with the location if it lacks the words that tell runs apart."""
        return f"{self.title} ({self.location})" if REDACTED in self.title else self.title


def read_runs(paste: Paste, *, file_name: str, default_side: Side | None) -> Iterator[PastedRun]:
    """Yields the runs in a paste. A run that no heading labels gets `default_side`.

    Raises if Gramine refused to start the program, and no later command shows that it ran.
    """
    changes = 0
    profiled_command = None
    refusal_remedy = None
    ran_after_refusal = False
    for section, following in itertools.zip_longest(paste.sections, paste.sections[1:]):
        command = section.command
        if command and _shows_profile(command):
            command = profiled_command  # The report is about the command that was last profiled.
        elif command and ("perf" in command.tools or " -collect " in command.text):
            profiled_command = command
        elif command and _shows_earlier_output(command):
            command = None
        if command and command.is_build_step:
            changes += 1

        text = "\n".join(section.lines)
        location = file_name
        if len(paste.sections) > 1:
            location += f", {_line_range(section)}"
        pasted = _read_section(section, text=text, command=command, location=location)
        _read_outcome(pasted, text=text, echoed_status=_echoed_status(following))
        pasted.changes_before = changes
        pasted.side = section.heading_side or default_side
        if command and command.text.isidentifier():
            # In place of a command, hyperfine prints the name that the user gave it.
            pasted.side = side_named(command.text.replace("_", " ")) or pasted.side

        # In the output of a command that was not timed, such a line may be the program's own.
        if _ANNOUNCED_CHANGE.search(text) and (section.is_timed or not section.command):
            changes += 1
        if remedy := refusals.diagnose(text, status=None):
            refusal_remedy = remedy
            pasted.left_out_reason = "the program did not start"
        elif refusal_remedy and pasted.shows_gramine and section.command:
            ran_after_refusal = True
        if pasted.formats:
            yield pasted
    if refusal_remedy and not ran_after_refusal:
        raise SgxprofError(
            f"{file_name} is the log of a program that did not start. {refusal_remedy}"
        )


def _echoed_status(section: PasteSection | None) -> int | None:
    """Returns the exit status that a section shows, if its command is `echo $?`."""
    if not section or not section.command or not section.command.prints_status:
        return None
    output = "\n".join(section.lines[1:])  # The first line has the command.
    status = re.match(r"\W*(\d{1,3})\b", output)
    return int(status[1]) if status else None


def _read_outcome(pasted: PastedRun, *, text: str, echoed_status: int | None) -> None:
    """Notes a failure to start, and takes back the shortages of a run that then did its job."""
    command = pasted.command
    if command and command.is_piped:
        echoed_status = None  # It is that of the pipeline's last member.
    runtime = runtime_signs.in_command(command.text) if command else None
    if remedy := start_failures.diagnose(text, pasted.run, runtime=runtime):
        # For a start that ran short, `explain` has the better remedy.
        if not pasted.shortage_kinds:
            pasted.start_failure = remedy
            pasted.formats.append("a failure to start")
    elif endings.shows_success(text, pasted.run, echoed_status=echoed_status):
        for kind in pasted.shortage_kinds:
            del pasted.run.log.messages[kind]
            pasted.outlived_shortage = True


def _shows_profile(command: PastedCommand) -> bool:
    """Says whether a command has perf or VTune print a report."""
    words = command.words
    is_perf = words[:2] in (["perf", "report"], ["perf", "top"])
    return is_perf or _VTUNE_REPORT.match(" ".join(words)) is not None


def _shows_earlier_output(command: PastedCommand) -> bool:
    """Says whether a command, such as `cat` or `docker logs`, shows what another one printed."""
    words = command.words
    return bool(_FILE_VIEWERS.intersection(words[:1]) or _LOG_VIEWERS.intersection(words[:3]))


def _line_range(section: PasteSection) -> str:
    if section.last_line <= section.first_line:
        return f"line {section.first_line}"
    return f"lines {section.first_line}-{section.last_line}"


def _is_gramine_log(log: Log) -> bool:
    """Says whether a log has more than any program may print, such as `warning:` or `debug:`."""
    specific_messages = log.messages.keys() - {"warning", "debug", "trace"} - shortages.KINDS
    return bool(
        specific_messages
        or log.counters
        or log.load_times_s
        or log.app_syscalls
        or log.unsupported_syscalls
    )


def _read_section(
    section: PasteSection, *, text: str, command: PastedCommand | None, location: str
) -> PastedRun:
    run = Run(pass_name="timing", role="timed")
    formats = []
    profiles = {}
    has_gramine_log = _is_gramine_log(section.log_reader.log)
    if has_gramine_log:
        run.log = section.log_reader.log
        formats.append("Gramine log")
    for reader in readers.READERS:
        if isinstance(reader, readers.RunReader) and reader.read(text, run):
            formats.append(reader.name)
        elif isinstance(reader, readers.ProfileReader) and (
            profile := reader.read(text, Unknown.modules)
        ):
            profiles[reader.stored_as] = profile
            formats.append(reader.name)
    # Occlum's trace is often cut short, so it counts only if Occlum's tables are not there.
    if section.occlum_calls and not run.app_syscalls:
        run.app_syscalls = occlum_log.with_linux_names(section.occlum_calls)
        formats.append("Occlum log")

    endings.read(text, run, timeout_s=command.timeout_s if command else None)
    if command and command.runs_elsewhere:
        run.cpu_s = None
        run.faults = None
    shortage_kinds = section.shortages.union(SHORTAGES.kinds_in(text))
    if section.trace_end.is_out_of_memory:
        shortage_kinds.add("refused_memory")
    if shortage_kinds:
        run.log.messages |= dict.fromkeys(sorted(shortage_kinds), 1)
        formats.append("an error of the program")
    has_launcher = command is not None and command.application != command.words
    if run.stopped and has_launcher and not formats:
        formats.append("a stopped run")

    frames = (frame for profile in profiles.values() for frame in profile.frames)
    shows_gramine = (
        has_gramine_log
        or any(_is_gramine_log(service.log_reader.log) for service in section.service_sections)
        or any(frame.owner in GRAMINE_OWNERS for frame in frames)
    )
    return PastedRun(
        location=location,
        command=command,
        run=run,
        formats=formats,
        profiles=profiles,
        shows_gramine=shows_gramine,
        shows_other_runtime=runtime_signs.in_output(text) is not None,
    )
