"""Splits a "paste" into the output of each command, and the lines of a Gramine manifest.

A paste is a text file that a user gives to `sgxprof import`: a terminal session, a bug report or a
log. It is split into sections. A new section begins at a command, at a heading such as "Native:",
or where a tool reports on a second run. The figures in the sections are read later.

In a log of Docker Compose, Kubernetes or a journal, each line begins with the name of the service
that printed it. Each service gets sections of its own.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Protocol

from ...core.errors import SgxprofError
from ...core.units import MIB, format_size
from ..host import strace, vtune_report
from ..running.lines import LONGEST_LINE
from ..runtimes.gramine import gramine_log
from ..runtimes.launchers import SHORTAGES
from . import hyperfine_table, marks, occlum_log, paste_lines, prompts
from .prompts import PastedCommand
from .side_labels import Side, side_named
from .trace_end import TraceEnd

# These limits bound the time and the memory that one file can take.
MAX_LINES = 5_000_000  # A Gramine trace of 256 MiB has about half as many lines.
MAX_RUNS = 1_000
_MAX_SECTIONS = 10 * MAX_RUNS
_MAX_KEPT_CHARACTERS = 16 * MIB
TOO_LARGE_REMEDY = "Leave out Gramine's debug and trace lines, or import only the end of the file."

# A "milestone" is a line that is printed once in a run, so that a second one shows another run.
# There are two besides the timers' results: Gramine's first message, and the titles of `strace -c`.
_GRAMINE_START = "start"
_STRACE_TABLE = "strace"
# The name of the group that matches is the name of the milestone.
_TIMER_RESULT = re.compile(
    r"^\W{0,40}(?:(?P<shell>real\s+\d)|(?P<fish>Executed in\s)|(?P<hyperfine>Time \((?:mean|abs)))"
    r"|(?P<gnu>\delapsed |Elapsed \(wall clock\))|(?P<perf>seconds time elapsed)|(?P<zsh>% cpu \d)"
)
# A heading is one of Markdown's, a line in bold, or a short line that ends with a colon.
_HEADING = re.compile(
    r"\s*(?:#{1,6} +(?!of )(\w.{0,60})|[*_]{2}(.{1,60})[*_]{2}:?|(\w.{0,60}):)\s*"
)
# These lines of Gramine's statistics and of `perf report` look like a manifest's comments.
_TOOL_LINE_WITH_HASH = re.compile(r"\s*#\s*(?:of |Overhead|Children|Samples)")
_NO_SERVICE = ""


class ManifestLineFilter(Protocol):
    """Is shown each line of a paste in turn, and recognises those of a manifest."""

    has_setting: bool  # True once a line has set one of Gramine's keys.
    is_open: bool  # True while the next line may continue the manifest.

    def takes(self, line: str) -> bool:
        """Says whether the line belongs to the manifest."""


@dataclass(kw_only=True)
class PasteSection:
    """The output of one command, or a part of a paste that names no command."""

    first_line: int
    last_line: int = 0
    command: PastedCommand | None = None
    heading_side: Side | None = None  # The side of the comparison that a heading names.
    lines: list[str] = field(default_factory=list)  # Debug and trace lines are not kept.
    milestones: set[str] = field(default_factory=set)
    # These are the sections of the services that printed something while this command ran.
    service_sections: list[PasteSection] = field(default_factory=list)
    # The last four fields also cover the lines that are not kept.
    log_reader: gramine_log.LogReader = field(default_factory=gramine_log.LogReader)
    occlum_calls: Counter[str] = field(default_factory=Counter)
    shortages: set[str] = field(default_factory=set)
    trace_end: TraceEnd = field(default_factory=TraceEnd)

    def count_log_lines(self, text: str) -> None:
        """Adds a text's lines of Gramine's and Occlum's logs to the counts."""
        self.log_reader.read_text(text)
        self.trace_end.add(text)
        self.occlum_calls += occlum_log.count_traced_calls(text)

    @property
    def is_timed(self) -> bool:
        """Whether a timer, such as `time` or `perf stat`, has printed its result."""
        return bool(self.milestones - {_GRAMINE_START, _STRACE_TABLE})

    @property
    def awaits_time(self) -> bool:
        """Whether the command runs under a timer that has not yet printed its result."""
        return bool(self.command and self.command.tools - {"strace"} and not self.is_timed)


class Paste:
    """Reads a paste when it is constructed. The results are its public attributes."""

    def __init__(
        self, name: str, chunks: Iterable[str], manifest_filter: ManifestLineFilter
    ) -> None:
        """`name` is the file's name for messages, and `chunks` its text, in whole lines."""
        self.sections: list[PasteSection] = []
        self.manifest_lines: list[str] = []
        # These look like a manifest's lines but set no key of Gramine's, so may be another runtime's.
        self.other_setting_lines: list[str] = []
        self.line_count = 0
        self.overlong_line_count = 0

        self._name = name
        self._manifest_filter = manifest_filter
        self._hyperfine_table = hyperfine_table.HyperfineTable()
        self._kept_characters = 0
        self._run_count = 0
        self._vtune_table: vtune_report.ReportTable | None = None
        self._service = _NO_SERVICE  # The service that printed the current line.
        self._section_by_service: dict[str, PasteSection] = {}
        # Log lines are counted in batches, which is much faster than one at a time.
        self._uncounted: list[tuple[PasteSection, list[str]]] = []

        for text, may_have_figures in marks.classify_chunks(chunks):
            in_manifest = manifest_filter.is_open and manifest_filter.has_setting
            if may_have_figures or self._vtune_table or in_manifest:
                self._read_lines(text.splitlines())
            else:
                self._skim(text)
            if self.line_count > MAX_LINES:
                raise SgxprofError(f"{name} has over {MAX_LINES:,} lines. {TOO_LARGE_REMEDY}")
        if not manifest_filter.has_setting:
            self.other_setting_lines = self.manifest_lines
            self.manifest_lines = []

    def _current_section(self) -> PasteSection:
        return self._section_by_service.get(self._service) or self._begin_section(None)

    def _skim(self, text: str) -> None:
        """Counts the log lines in a chunk that has no commands or figures, and keeps none."""
        section = self._current_section()
        section.count_log_lines(text)
        section.shortages.update(SHORTAGES.kinds_in(text))
        self.line_count += text.count("\n")
        if len(text) > LONGEST_LINE:
            self.overlong_line_count += 1
        section.last_line = self.line_count

    def _read_lines(self, lines: list[str]) -> None:
        for line in lines:
            self.line_count += 1
            if len(line) > LONGEST_LINE:
                self.overlong_line_count += 1
                continue
            self._service, bare_line = paste_lines.split_prefix(line)
            for printed_line in self._hyperfine_table.as_printed(bare_line):
                self._read_line(printed_line)
        for section, batch in self._uncounted:
            section.count_log_lines("\n".join(batch) + "\n")
        self._uncounted = []
        if self._kept_characters > _MAX_KEPT_CHARACTERS:
            raise SgxprofError(
                f"{self._name} has over {format_size(_MAX_KEPT_CHARACTERS)} of text among its "
                "commands and figures. Import only the run in question."
            )

    def _read_line(self, line: str) -> None:
        if self._manifest_filter.takes(line):
            self.manifest_lines.append(line)
            if not _only_looks_like_comment(line):
                return
        section = self._current_section()
        is_blank = not line.strip()
        if not gramine_log.is_verbose(line):
            if not is_blank:
                section = self._section_for(line, section)
            section.lines.append(line)
            self._kept_characters += len(line) + 1
        if not is_blank:
            section.last_line = self.line_count
        if not self._uncounted or self._uncounted[-1][0] is not section:
            self._uncounted.append((section, []))
        self._uncounted[-1][1].append(line)

    def _section_for(self, line: str, section: PasteSection) -> PasteSection:
        """Returns the section that a line belongs to: the current `section`, or a new one."""
        # A row of VTune's, such as `func@0x10  5.0%  app`, can look like a prompt and a command.
        if self._vtune_table and self._vtune_table.row_of(line):
            return section
        milestone = _milestone_in(line, section)
        # A script that is being timed may start Gramine several times.
        is_timed_start = milestone == _GRAMINE_START and section.awaits_time
        if command := prompts.command_in_title(line):
            section = self._section_for_title(command, section, milestone)
        elif command := prompts.command_at_prompt(line):
            # A program that is being timed may have a prompt of its own.
            is_plain = not command.tools and command.application == command.words
            if not (section.awaits_time and is_plain):
                self._vtune_table = None
                return self._begin_section(command)
        elif milestone in section.milestones and not is_timed_start:
            is_loop = section.command is not None and section.command.is_repeated
            section = self._begin_section(section.command if is_loop else None)
        elif milestone == _GRAMINE_START and section.is_timed:
            section = self._begin_section(None)
        elif not section.awaits_time and (side := _side_in_heading(line)):
            if section.milestones - {_GRAMINE_START}:
                section = self._begin_section(None)
            section.heading_side = side

        self._vtune_table = vtune_report.ReportTable.beginning_at(line) or self._vtune_table
        if milestone:
            section.milestones.add(milestone)
            if milestone != _GRAMINE_START:
                self._run_count += 1
        if self._run_count > MAX_RUNS:
            raise SgxprofError(f"{self._name} has over {MAX_RUNS:,} timed runs. Import fewer.")
        return section

    def _section_for_title(
        self, command: PastedCommand, section: PasteSection, milestone: str | None
    ) -> PasteSection:
        """Returns the section for a line in which a timer names the command that it timed."""
        typed = section.command
        if typed and typed.is_piped and milestone == "zsh" and typed.words != command.words:
            # zsh times each member of a pipeline. The other members' lines are thrown away.
            return PasteSection(first_line=self.line_count)
        if section.is_timed:
            return self._begin_section(command)
        section.command = replace(typed, text=command.text) if typed else command
        return section

    def _begin_section(self, command: PastedCommand | None) -> PasteSection:
        section = PasteSection(
            first_line=self.line_count or 1, last_line=self.line_count, command=command
        )
        enclosing = self._section_by_service.get(_NO_SERVICE)
        if self._service and enclosing:
            enclosing.service_sections.append(section)
        self._section_by_service[self._service] = section
        self.sections.append(section)
        if len(self.sections) > _MAX_SECTIONS:
            raise SgxprofError(f"{self._name} has over {_MAX_SECTIONS:,} commands. Import fewer.")
        return section


def _only_looks_like_comment(line: str) -> bool:
    """Says whether a line that begins with # is really a tool's output, or root's prompt."""
    if not line.lstrip().startswith("#"):
        return False
    return bool(_TOOL_LINE_WITH_HASH.match(line) or prompts.command_at_prompt(line))


def _side_in_heading(line: str) -> Side | None:
    heading = _HEADING.fullmatch(line)
    if not heading:
        return None
    words = heading[1] or heading[2] or heading[3]
    if words.startswith("Gramine detected"):  # This is Gramine's warning of insecure settings.
        return None
    return side_named(words)


def _milestone_in(line: str, section: PasteSection) -> str | None:
    if match := _TIMER_RESULT.search(line):
        return match.lastgroup
    # Occlum's tables, which have the column "us/call", resemble strace's, but each thread has one.
    if "us/call" not in line and strace.titles_of(line):
        # strace adds a table to the same run if the program also made calls in 32-bit mode.
        if section.lines and "usage summary for" in section.lines[-1]:
            return None
        return _STRACE_TABLE
    if "Gramine is starting" in line:
        return _GRAMINE_START
    return None
